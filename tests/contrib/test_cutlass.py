"""What `offload` matches and writes. tests/clients has the tests that need CUTLASS itself."""

import re

import layers
import numpy as np
import pytest
from agreement import TARGETS, assert_agrees
from ml_dtypes import bfloat16

import kdsl
from kdsl import ir
from kdsl.contrib import cutlass

ON_HOST = [target for target in TARGETS if target != "cuda"]


def offloaded(function, **options):
    return kdsl.kernel(function, rewrites=[cutlass.offload], **options)


def groups_in(function, *arguments, **options):
    module = offloaded(function, **options).lower(*arguments).module("traced")
    return [op.callee.data for op in module.walk() if isinstance(op, ir.foreign.OffloadOp)]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32])
def test_each_epilogue_is_one_group(dtype):
    functions = layers.product, layers.relu, layers.gelu_by_tanh, layers.gelu_by_erf
    found = [groups_in(function, *layers.operands(dtype, 2, 2, 2)) for function in functions]
    assert found == [[f"cutlass_gemm{suffix}"] for suffix in ("", "_bias_relu", "_bias_gelu", "_bias_gelu")]


def used_twice(x, w, bias):
    h = x @ w + bias
    return np.maximum(h, 0), h


def written_between(x, w, bias):
    h = x @ w
    x[0, 0], bias[0] = 9, 5
    return np.maximum(h + bias, 0)


def in_a_loop(x, w, bias):
    for _ in range(2):
        x = np.maximum(x @ w.T, 0) @ w + bias
    return x


def by_blocks(x, w, bias):
    for i in kdsl.parallel(2):
        x[4 * i : 4 * i + 4] = x[4 * i : 4 * i + 4] @ w


def with_its_first_row(x, w, bias):
    h = x @ w
    return h + h[:1]


CASES = {
    used_twice: ["cutlass_gemm_bias"],
    written_between: ["cutlass_gemm"],
    in_a_loop: ["cutlass_gemm_relu", "cutlass_gemm_bias"],
    by_blocks: [],
    with_its_first_row: ["cutlass_gemm"],
    (lambda x, w, bias: (x @ w).T + bias): ["cutlass_gemm"],
    (lambda x, w, bias: x @ w + bias[:, None]): ["cutlass_gemm"],
    (lambda x, w, bias: (x @ w + bias) * w[0]): ["cutlass_gemm_bias"],
    (lambda x, w, bias: np.floor(np.maximum(x @ w, 0))): ["cutlass_gemm_relu"],
    (lambda x, w, bias: x @ x + x @ x.T): ["cutlass_gemm", "cutlass_gemm_1"],
    (lambda x, w, bias: x @ bias): [],
    (lambda x, w, bias: x.astype(float) @ w): [],
}


@pytest.mark.parametrize("function", CASES)
def test_a_group_ends_where_the_meaning_would_change(function):
    arguments = layers.operands(np.float32, 8, 8, 8)
    assert groups_in(function, *arguments) == CASES[function]
    assert_agrees(offloaded(function), arguments)


@pytest.mark.parametrize("target", ON_HOST)
def test_other_targets_run_the_kernel_as_it_is(target):
    kernel, (x, w, bias) = offloaded(layers.relu, target=target), layers.operands(np.float16, 5, 7, 3)
    for arguments in [(x, w, bias), (x, w, bias[:1]), (x, w, bias[:2])]:
        assert_agrees(kernel, arguments)


def test_a_strict_kernel_is_left_alone():
    assert groups_in(layers.relu, *layers.operands(np.float32, 2, 2, 2), strict=True) == []


def test_parameters_have_fresh_names():
    def clashing(stream, int):
        x = stream @ stream
        x = x @ int
        return x @ x

    matrix = kdsl.spec(np.float16, 2)
    text = offloaded(clashing).lower(matrix, matrix, target="cuda", arch="sm_80").cuda()
    assert re.findall(r"int cutlass_gemm\w*\(cudaStream_t stream, (.*)\)", text) == [
        "A stream_1, B stream_2, Out x",
        "A x, B int_, Out x_1",
        "A x, B x_1, Out out",
    ]
    assert text.count("#include <cutlass/gemm/device/gemm.h>") == 1


def test_the_layouts_reach_the_source_and_only_the_result_is_written():
    kernel, arguments = offloaded(lambda x, w, bias: x @ w.T), layers.operands(np.float16, 8, 8, 8)
    lowered = kernel.lower(*arguments, target="cuda", arch="sm_80")
    assert re.findall(r"in\.array<__half, 2, (-?\d)>", lowered.cuda())[:3] == ["1", "0", "1"]
    assert not lowered._program.written
    with pytest.raises(ValueError, match="hands work to cutlass_gemm"):
        lowered.launches()
