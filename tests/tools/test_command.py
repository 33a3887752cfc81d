"""The `kdsl` command."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from fake_cuda import FakeCuda

import kdsl
from kdsl.runtime.gpu import driver
from kdsl.tools.command import main

KERNELS = """
from typing import NamedTuple
import numpy as np
import kdsl

class Step(NamedTuple):
    dt: float

print("loading")

@kdsl.kernel
def scale(x, out, by=2.0):
    for i in kdsl.parallel(len(x)):
        out[i] = by * x[i]

def plain(a, step, mode, n: kdsl.Static[int], pair):
    return a.sum() * step.dt * n * pair[0] if mode == "sum" else open(mode)

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""
VECTORS = ("float32[:]", "float32[:]")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    Path("größe.py").write_text(KERNELS, encoding="utf-8")
    Path("broken.py").write_text("import kdsl\n1 / 0\n")

    def command(*words, status=0):
        assert main(words) == status
        out, err = capsys.readouterr()
        return err if status else out

    return command


@pytest.mark.parametrize(
    "words, expected",
    [
        ((), "größe.py:13: for i in kdsl.parallel(len(x)):\n    loop i: threaded"),
        (("--level", "traced", "float32"), "%by: f32"),
        (("-e", "split", "by=int"), "%by: i64"),
        (("-e", "asm", "--arch", "x86-64-v4"), "zmm"),
        (("-e", "llvm"), "x float>"),
        (("-e", "ptx", "-a", "sm_90"), ".target sm_90"),
        (("-e", "cuda"), "__global__"),
        (("-e", "scheduled", "-t", "cuda"), "launch.grid"),
    ],
)
def test_show(run, words, expected):
    text = run("show", "größe.py", *VECTORS, *words)
    assert expected in text and "loading" not in text


def test_show_takes_layouts_records_and_constants(run):
    arguments = "float16[:, :].T", "Step(0.5)", "'sum'", "n=3", "pair=(int, bool)"
    assert "!kd.array<f16, 2, unit 0>" in run("show", "größe.py:plain", *arguments, "-e", "scheduled")


def test_show_writes_a_page(run):
    assert run("show", "größe.py:scale", *VECTORS, "-e", "html", "-o", "page.html") == ""
    assert "größe.py" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize(
    "words, saying",
    [
        (("absent.py",), "there is no file absent.py"),
        (("broken.py",), "line 2, in <module>\n    1 / 0"),
        (("größe.py:other",), "has no kernel or function 'other'. Its kernels: scale"),
        (("größe.py", "float32[:]"), "missing 1 required positional argument: 'out'"),
        (("größe.py", "float33[:]"), "cannot read the argument 'float33[:]': name 'float33' is not defined"),
        (("größe.py", "float32[:"), "an array in C order"),
        (("größe.py", "float32[::2]"), "each axis is a `:` or an extent"),
        (("größe.py", *VECTORS, "-a", "z80"), "x86-64-v4, aarch64"),
        (("größe.py", *VECTORS, "-e", "ptx", "-t", "cpu"), "lowered for the CPU"),
        (("größe.py", *VECTORS, "-o", "absent/text"), "No such file or directory"),
        (("größe.py:plain", "float32[:]", "Step(1.0)", "'x'", "1", "(1,)"), "line 17"),
    ],
)
def test_bad_input_is_explained(run, words, saying):
    assert saying in run("show", *words, status=1)


def test_doctor_lists_the_gpus(run, monkeypatch):
    (fake := FakeCuda()).install(monkeypatch)
    text = run("doctor")
    assert "GPU 1: capability 8.6" in text and "the driver runs CUDA 12.4" in text and fake.misuses == []
    assert "vector registers" in text and os.environ["KDSL_CACHE_DIR"] in text


def test_doctor_reports_what_is_wrong(run, monkeypatch):
    monkeypatch.setenv("KDSL_CACHE_DIR", os.devnull)
    monkeypatch.setattr(driver, "LIBRARY", "libabsent.so")
    monkeypatch.setattr("kdsl.tools.doctor.connect", driver.connect.__wrapped__)
    text = run("doctor")
    assert "driver is not installed" in text and "cannot be written" in text


def test_cache_clear_removes_only_entries(run, tmp_path, monkeypatch):
    monkeypatch.setenv("KDSL_CACHE_DIR", str(folder := tmp_path / "cache"))
    assert run("cache", "clear").startswith("Removed 0 files")
    kdsl.kernel(lambda x: x + 1)(np.float32(1))
    entries = list(folder.rglob("*.kdsl"))
    (notes := entries[0].with_name("notes.kdsl")).write_text("mine")
    assert run("cache", "clear").startswith(f"Removed {len(entries)} files")
    assert list(folder.rglob("*.kdsl")) == [notes]


def test_the_installed_script_needs_no_xdsl_to_help():
    script = Path(sys.executable).with_name("kdsl")
    environment = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = subprocess.run([script, "show", "-h"], env=environment, capture_output=True, text=True, check=True)
    assert "float32[:, :]" in done.stdout and "xdsl" not in done.stderr
