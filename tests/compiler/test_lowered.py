"""Every level can be seen, and the GPU's code assembles."""

import importlib.metadata
import re
import subprocess

import numpy as np
import pytest
from agreement import marked_line, whole

import kdsl
from kdsl.dialects.locations import positions_of
from kdsl.dialects.text import print_ir


def everything(x, halves, z, keys, bins, limit):
    total, found = 0.0, False
    for _ in range(limit):
        for i in kdsl.parallel(len(x)):
            v = np.exp(x[i]) + np.sin(x[i])  # <-
            while v > limit:
                v /= 2
            halves[i] = v * halves[i] + (2, 3, 5, 7, 11)[keys[i]]
            z[i] *= 1j
            bins[keys[i]] += v
            total += v
            if v < 0:
                found = True
        assert total < 1e30, f'"{total}" is 100% too größe'
    return total, found


ARGUMENTS = (*(kdsl.spec(dtype, 1) for dtype in (np.float32, np.float16, np.complex64, np.int32, np.float32)), 3)


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_every_level_parses_back_to_the_same_text(target):
    lowered = kdsl.kernel(everything).lower(*ARGUMENTS, target=target)
    for level in lowered.levels:
        module = kdsl.parse(lowered.ir(level))
        module.verify()
        assert print_ir(module) == lowered.ir(level)
        lines = {position.line for op in module.walk() for position in positions_of(op.location)}
        assert marked_line(everything)[0] in lines


def test_a_module_is_the_callers_own():
    lowered = kdsl.kernel(everything).lower(*ARGUMENTS)
    text = lowered.ir("traced")
    lowered.module("traced").body.block.first_op.detach()
    assert lowered.ir("traced") == text


def test_the_cpu_code_calls_no_math_library():
    lowered = kdsl.kernel(everything).lower(*ARGUMENTS, arch="x86-64-v3")
    assert re.search(r"<\d+ x float>", lowered.llvm())
    assert not re.search(r"call.*\b(exp|sin|fma|__trunc\w+|__extend\w+)f?\b", lowered.asm())


def assemble(ptx, arch, folder):
    ptxas = next(path.locate() for path in importlib.metadata.files("nvidia-cuda-nvcc") if path.name == "ptxas")
    (folder / "k.ptx").write_text(ptx)
    subprocess.run([ptxas, f"-arch={arch}", "k.ptx"], cwd=folder, check=True)


@pytest.mark.parametrize("arch", ["sm_75", "sm_90"])
def test_ptxas_assembles_the_ptx(arch, tmp_path):
    ptx = kdsl.kernel(everything).lower(*ARGUMENTS, target="cuda", arch=arch).ptx()
    assemble(ptx, arch, tmp_path)
    assert "atom.global" in ptx.replace(".relaxed", "").replace(".sys", "") and ".extern .func" not in ptx


def ptx_with_arrays(count, arch):
    def clear(out, others):
        out[:] = 0

    others = (kdsl.spec(np.float32, 8),) * count  # 136 bytes each
    return kdsl.kernel(clear).lower(kdsl.spec(np.float32, 1), others, target="cuda", arch=arch).ptx()


@pytest.mark.parametrize("arch", ["sm_75", "sm_90", "sm_120"])
def test_a_launch_has_room_for_many_arrays(arch, tmp_path):
    assemble(ptx_with_arrays(40, arch), arch, tmp_path)


@pytest.mark.parametrize(("count", "arch", "most"), [(40, "sm_61", 4096), (241, "sm_90", 32764)])
def test_more_arrays_than_a_launch_has_room_for(count, arch, most):
    with pytest.raises(kdsl.CompileError, match=rf"needs \d+ bytes of parameters, and this GPU takes {most}"):
        ptx_with_arrays(count, arch)


def test_strict_ptx_leaves_ptxas_no_room_to_fuse():
    def mix(x):
        x[0] = x[0] * x[1] + x[2] / x[3]

    ptx = kdsl.kernel(mix, strict=True).lower(whole(4), target="cuda").ptx()
    assert all(f"{name}.rn.f64" in ptx for name in ("mul", "add", "div")) and "fma" not in ptx


def test_print_ir(monkeypatch, capsys):
    monkeypatch.setenv("KDSL_PRINT_IR", "traced,split")
    kdsl.kernel(lambda x: x * 2.5)(1.0)
    text = capsys.readouterr().err
    assert re.findall(r"^// (\w+)$", text, re.MULTILINE) == ["traced", "split"] and "packed.put" in text


@pytest.mark.parametrize(
    "ask, saying",
    [
        (lambda kernel: kernel.lower(1.0).ir("fast"), "traced, loops"),
        (lambda kernel: kernel.lower(1.0).ptx(), 'target="cuda"'),
        (lambda kernel: kernel.lower(1.0, target="gpu"), '"cpu", "cuda", "sim"'),
        (lambda kernel: kernel.lower(1.0, target="cuda", arch="sm_1"), "sm_90"),
        (lambda kernel: kernel.lower(1.0, arch="sm_90"), "aarch64"),
    ],
)
def test_wrong_requests_say_what_there_is(ask, saying):
    with pytest.raises(ValueError, match=saying):
        ask(kdsl.kernel(lambda x: x))
