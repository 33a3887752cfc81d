"""Runs kernels from their CUDA C++ in place of kdsl's own device code.

On `cuda`, nvcc makes the PTX. On `sim`, the host's compiler builds it, and the simulator runs its threads.
"""

import ctypes
import dataclasses
import functools
import importlib.metadata
import shutil
import subprocess
import tempfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from kdsl.codegen.cuda import emit_cuda
from kdsl.codegen.cuda.helpers import helpers
from kdsl.compiler import program
from kdsl.lowering import pipeline
from kdsl.runtime.gpu.simulator import kernels
from kdsl.runtime.gpu.simulator.native.library import host_version
from kdsl.runtime.gpu.simulator.processor import the_processor
from kdsl.runtime.gpu.simulator.retarget import retarget

_INTRINSICS = {
    **{name.upper(): f"read.ptx.sreg.{name}.x" for name in ("tid", "ctaid", "ntid", "nctaid")},
    **{mode.upper(): f"shfl.sync.{mode}.i32" for mode in ("idx", "bfly", "up")},
    "BARRIER": "barrier.cta.sync.all",
    "COUNT": "barrier.cta.red.popc.all",
    "WARP_BARRIER": "bar.warp.sync",
    "BALLOT": "vote.ballot.sync",
}
_PRODUCTS = {"f16_f16": "k16.row.col.f32.f32", "bf16_bf16": "k16.row.col.bf16", "s8_s8": "k32.row.col.s8"}
_PRODUCTS |= {"u8_u8": "k32.row.col.u8", "s8_u8": "k32.row.col.s8.u8", "u8_s8": "k32.row.col.u8.s8"}


@functools.cache
def nvcc():
    try:
        return next(path.locate() for path in importlib.metadata.files("nvidia-cuda-nvcc") if path.name == "nvcc")
    except importlib.metadata.PackageNotFoundError:
        return shutil.which("nvcc") or pytest.skip("nvcc is not installed")


def to_ptx(source, arch, *options):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cu").write_text(source)
        subprocess.run([nvcc(), f"-arch={arch}", "-ptx", *options, "k.cu"], cwd=folder, check=True)
        return Path(folder, "k.ptx").read_text()


def _host_version(name):
    symbol, variant = host_version(f"llvm.nvvm.{name}")
    return f"{the_processor().address(symbol)}, {variant}"


def _stand_ins():
    """For the helpers that are written in PTX."""
    matrices = [_host_version(f"ldmatrix.sync.aligned.m8n8.x4{suffix}.b16.p3") for suffix in (".trans", "")]
    four = "Lanes<T, 4> out; memcpy(&out, frame.results, 16); return out; }"
    return {
        "shared_memory": f"char* const shared_memory = (char*){the_processor().shared_memory};",
        "from_f16": "inline float from_f16(f16 a) { return __builtin_bit_cast(_Float16, a.value); }",
        "to_f16": "inline f16 to_f16(float a) { return __builtin_bit_cast(short, _Float16(a)); }",
        **{
            f"mma_{types}": f"template <typename T, typename... A> Lanes<T, 4> mma_{types}(Lanes<T, 4> sums, A... a) {{"
            f"int s[4]; memcpy(s, &sums, 16); Frame frame = intrinsic({_host_version(f'mma.m16n8{name}')},"
            f"i32(a).value..., s[0], s[1], s[2], s[3]); {four}"
            for types, name in _PRODUCTS.items()
        },
        "load_matrices": "template <bool transposed, typename T = i32> Lanes<T, 4> load_matrices(void* row) {"
        f"Frame frame = transposed ? intrinsic({matrices[0]}, row) : intrinsic({matrices[1]}, row); {four}",
        "copy_async": "inline void copy_async(void* to, void* from, bool present) {"
        f"intrinsic({_host_version('cp.async.cg.shared.global.16.s')}, to, from, 16 * present); }}",
        "commit_copies": f"inline void commit_copies() {{ intrinsic({_host_version('cp.async.commit.group')}); }}",
        "wait_copies": "template <int n> void wait_copies() "
        f"{{ intrinsic({_host_version('cp.async.wait.group')}, n); }}",
    }


def _simulate(source, binary):
    for name, stand_in in _stand_ins().items():
        source = source.replace(helpers()[name], stand_in)
    names = binary.device_functions
    lines = [f"#define {macro} {_host_version(name)}" for macro, name in _INTRINSICS.items()]
    lines += [Path(__file__).with_name("cuda_on_host.h").read_text(), source]
    lines += [f'extern "C" void run_{name}(void** slots) {{ unpack(kd::{name}, slots); }}' for name in names]
    # Any arithmetic that C++ leaves undefined stops the process.
    options = ["-fsanitize=signed-integer-overflow,shift,integer-divide-by-zero", "-fsanitize-undefined-trap-on-error"]
    options += ["-std=c++17", "-ffp-contract=off", "-fno-strict-aliasing", "-w", "-shared", "-fPIC"]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "k.cpp").write_text("\n".join(lines))
        subprocess.run(["g++", *options, "k.cpp", "-o", "k.so"], cwd=folder, check=True)
        code = ctypes.CDLL(f"{folder}/k.so")
    library = SimpleNamespace(address=lambda symbol: ctypes.cast(code[symbol], ctypes.c_void_p).value)
    kernels._compiled[binary] = [
        kernels.SimulatedKernel(name, entry._replace(symbol=f"run_{name}"), library, None)
        for name, entry in zip(names, retarget(binary.device_code, names).entries, strict=True)
    ]


def use_cuda_cpp(monkeypatch, cache_folder):
    """Until the patches are undone. Returns a list, to which the source of each version is added as it is built."""
    own_build, own_emit, modules, sources = program.TracedProgram.build, program.emit_module, [], []

    def emit(module, **options):
        modules.append(module)
        return own_emit(module, **options)

    def build(self, target, arch, *more):
        binary = own_build(self, target, arch, *more)
        module = modules.pop()
        if not binary.device_functions:
            return binary
        sources.append(emit_cuda(module))
        if target == "cuda":
            return dataclasses.replace(binary, device_code=to_ptx(sources[-1], arch))
        _simulate(sources[-1], binary)
        return binary

    monkeypatch.setenv("KDSL_CACHE_DIR", str(cache_folder))
    monkeypatch.setattr(pipeline, "claim_doubtful_accesses", lambda *_: None)
    monkeypatch.setattr(program, "emit_module", emit)
    monkeypatch.setattr(program.TracedProgram, "build", build)
    return sources
