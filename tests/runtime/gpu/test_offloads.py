"""A third party's back end, on the stand-in driver. Its device memory is the host's, so plain C++ can do the work."""

import subprocess

import numpy as np
import pytest
from cuda_cpp import nvcc
from fake_libraries import CupyArray

import kdsl
from kdsl import ir
from kdsl.runtime.gpu import nvcc as building

SOURCE = """
#include "mark.h"
template <typename X> int fill(cudaStream_t stream, X x, float value) {
    if (x.shape[0] != 2) return x.shape[0] == 3 ? kdsl::DECLINED : 700;
    x.data[0] = value + MARK, x.data[x.strides[0]] = reinterpret_cast<uintptr_t>(stream);
    return kdsl::DONE;
}
"""


@kdsl.primitive
def fill(x, value):
    x[:] = value


def with_back_end(source, folder, **options):
    @kdsl.rewrite
    def by_cpp(op: fill):
        b, (x, value) = ir.Builder.before(op), op.operands
        done = b.offload("fill", x, value, writes=[x], sources=source, includes=[folder])
        b.if_(b.not_(done), lambda: b.nest([b.dim(x, 0)], lambda i: b.store(value, x, [i]), "parallel"))
        return []

    return kdsl.kernel(lambda x: fill(x, np.float32(5)), rewrites=[by_cpp], **options)


def test_it_is_compiled_once_called_on_the_stream_and_may_decline(gpu, tmp_path, monkeypatch):
    nvcc()
    (tmp_path / "mark.h").write_text("#define MARK 100")
    stream = gpu.thread.cupy_streams[0] = gpu.new_stream()

    def run(kernel, length):
        kernel(array := CupyArray(gpu.array(np.zeros(length, np.float32))))
        gpu.drain(stream)
        return list(array.elements)

    kernel = with_back_end(SOURCE, str(tmp_path))
    assert run(kernel, 2) == [105, stream]
    assert run(kernel, 3) == [5, 5, 5]
    with pytest.raises(RuntimeError, match="fill failed with CUDA error 700"):
        run(kernel, 4)
    with_back_end(SOURCE, str(tmp_path), target="sim")(on_host := np.zeros(2, np.float32))
    assert list(on_host) == [5, 5]

    monkeypatch.setattr(building, "_ENTRIES", {})
    monkeypatch.setattr(subprocess, "run", lambda *_, **__: pytest.fail("it was not on disk"))
    assert run(with_back_end(SOURCE, str(tmp_path)), 2) == [105, stream]
    lowered = kernel.lower(kdsl.spec(np.float32, 1), target="cuda")
    assert run(kdsl.from_ir(lowered.ir("traced")), 2) == [105, stream]
    (tmp_path / "mark.h").write_text("#define MARK 2000")
    with pytest.raises(pytest.fail.Exception, match="not on disk"):
        run(with_back_end(SOURCE, str(tmp_path)), 2)


def test_what_cannot_be_built_says_why(gpu, tmp_path):
    nvcc()
    array = CupyArray(gpu.array(np.zeros(2, np.float32)))
    with pytest.raises(kdsl.CompileError, match=r"`fill` needs the headers in absent/include"):
        with_back_end(SOURCE, "absent/include")(array)
    with pytest.raises(kdsl.CompileError, match=r"(?s)nvcc cannot compile `fill`.*mark\.h"):
        with_back_end(SOURCE, str(tmp_path))(array)
