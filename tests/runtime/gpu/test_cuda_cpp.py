"""The CUDA C++ means what the PTX means. It runs on the host's compiler with the simulator, and on a GPU with nvcc."""

import itertools
import re

import ml_dtypes
import numpy as np
import pytest
from agreement import assert_agrees, whole
from cuda_cpp import to_ptx, use_cuda_cpp
from xdsl.dialects.builtin import IntegerType, bf16, f16, f32, f64, i1, i8, i16, i32, i64

import kdsl
from kdsl.codegen import arithmetic
from kdsl.codegen.cuda.device import DeviceWriter
from kdsl.codegen.cuda.helpers import helpers
from kdsl.codegen.device import DeviceEmitter
from kdsl.codegen.emitter import methods_of
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import FLOAT_COMPARISONS, INT_COMPARISONS
from kdsl.dialects.structure import replace
from kdsl.dialects.types import bit_width, is_float
from kdsl.lowering import pipeline
from kdsl.rewrites.gpu.grids import lanes_in, launch_grid, load_vector, shuffle, store_vector, vector_of


@pytest.fixture(params=["sim", "cuda"])
def target(request):
    if request.param == "cuda":
        request.getfixturevalue("cupy")
    return request.param


def test_it_knows_every_op_that_the_llvm_emitter_knows():
    assert methods_of(DeviceEmitter).keys() <= methods_of(DeviceWriter).keys()


def test_each_paragraph_of_the_helpers_is_found_by_its_name():
    assert len(helpers()) == len(set(helpers().values())) and all(name in helpers() for name in ("Int", "Aligned"))


def awkward(max, threadIdx, größe, INT_MAX, lane, x, x_data):
    for int in kdsl.parallel(len(max)):
        float, error, i64 = max[int] * 2, lane[int], x[int]
        for fmaf in range(INT_MAX):
            float, error, i64 = error, float + größe * fmaf, i64 + x_data[int]  # a comment that ends in \
        threadIdx[int] = float - error * i64


def control_flow(x, keys, out, flags):
    for i, j in kdsl.parallel(out.shape):
        n, steps = keys[i] + j, 0
        while n > 1:
            n = n // 2 if n % 2 == 0 else 3 * n + 1
            steps += 1
            if steps > 9 and flags[j]:
                break
        before = out[i, j]
        out[i, j] = x[keys[i] - 9, ::-1][j] + (2, 3, 5)[steps % 3]
        out[i, j] += before * steps


def updates(keys, x, sums, counts, small, lowest, seen, halves):
    for i in kdsl.parallel(len(keys)):
        key = keys[i]
        sums[key] += x[i]
        counts[key] += key
        small[key] ^= np.int8(i & 127)
        lowest[key] = min(lowest[key], x[i])
        seen[key] |= x[i] > 7
        halves[i] = halves[i] * x[i]


def tickets(count, peak, halves, owner, x, out):
    for i in kdsl.parallel(len(x)):
        out[kdsl.atomic_add(count, 0, 1)] = True
        kdsl.atomic_max(peak, 0, x[i])
        kdsl.atomic_add(halves, i % 3, 1)
        if kdsl.atomic_cas(owner, i % 5, 0, 1.5) == 0:
            kdsl.atomic_add(count, 1, 1)


def reductions(x, z):
    total, largest = 0.0, -np.inf
    for i in kdsl.parallel(len(x)):
        total += x[i]
        largest = max(largest, x[i])
        z[i] *= 1j + x[i]
    return total, largest


def rows(x, out):
    for i in kdsl.parallel(len(x)):
        total = 0.0
        for j in range(x.shape[1]):
            total += x[i, j]
        for j in range(x.shape[1]):
            out[j, i] = x[i, j] - total


def product(a, b, out):
    for i, j in kdsl.parallel(out.shape):
        total = out.dtype.type(0)
        for k in range(len(b)):
            total += out.dtype.type(a[i, k]) * out.dtype.type(b[k, j])
        out[i, j] = total


def _factors(dtype, total):
    return whole(144, 128, dtype=dtype), whole(128, 160, dtype=dtype), np.zeros((144, 160), total)


KEYS = whole(300, dtype=np.int64, low=0)
_TALLIES = [np.zeros(9, dtype) for dtype in (np.float32, np.int64, np.int8, np.float32, bool)]
CASES = {
    "awkward": (awkward, whole(40), whole(40), 3.0, 5, whole(40, seed=1), whole(40, seed=2), whole(40, seed=3)),
    "control_flow": (control_flow, whole(9, 7), KEYS, whole(300, 7), whole(7) > 0),
    "updates": (updates, KEYS, whole(300, dtype=np.float32), *_TALLIES, whole(300, dtype=ml_dtypes.bfloat16)),
    "tickets": (tickets, *(np.zeros(5, type) for type in "ihef"), whole(99, dtype="h"), np.zeros(120, bool)),
    "reductions": (reductions, whole(3001, dtype=np.float32), whole(3001, dtype=np.complex64)),
    "rows": (rows, whole(70, 300, dtype=np.float32), np.zeros((300, 70), np.float32)),
}
PRODUCTS = [(np.float32, np.float32), (np.float16, np.float32), (np.int8, np.int32)]


@pytest.mark.parametrize("case", CASES)
def test_kernels_do_as_python_does(case, target, monkeypatch, tmp_path):
    function, *arguments = CASES[case]
    sources = use_cuda_cpp(monkeypatch, tmp_path)
    assert_agrees(kdsl.kernel(function, target=target), tuple(arguments))
    assert sources


@pytest.mark.parametrize("dtypes", PRODUCTS, ids=lambda dtypes: dtypes[0].__name__)
def test_matrix_products(dtypes, target, monkeypatch, tmp_path):
    (a, b, out), sources = _factors(*dtypes), use_cuda_cpp(monkeypatch, tmp_path)
    kdsl.kernel(product, target=target)(a, b, out)
    assert sources and (out == a.astype(float) @ b.astype(float)).all()


def test_checks_raise_with_their_values(target, monkeypatch, tmp_path):
    @kdsl.kernel(target=target)
    def gather(x, keys, out):
        for i in kdsl.parallel(len(keys)):
            out[i] = x[keys[i]]
            assert out[i] < 5, f"{out[i]} at {i}"

    use_cuda_cpp(monkeypatch, tmp_path)
    with pytest.raises(IndexError, match="index -8 is out of bounds for axis 0 with size 7"):
        gather(np.arange(7.0), np.array([1, -8, -7]), np.zeros(3))
    with pytest.raises(AssertionError, match=r"6(\.0)? at 2"):
        gather(np.arange(7.0), np.array([1, -7, -1]), np.zeros(3))


INTEGERS = [0, 1, -1, 2, 7, -7, 8, 31, 32, 64, 127, -128, 2**15, 2**31 - 1, -(2**31), 2**63 - 1, -(2**63), 3**39]
FLOATS = [0.0, -0.0, 1.0, 2.5, -2.5, 0.5, 0.1, 100.9, 1e-40, 5e-324, 3e38, 1e300, np.inf, -np.inf, np.nan]
FLOATS += [1 + 2.0**-11 + 2.0**-40, 1 + 2.0**-8 + 2.0**-40, 65520.0]  # that two roundings would get wrong
_OPCODES = {*arithmetic._INSTRUCTIONS, *arithmetic._INTRINSICS, *arithmetic._INTRINSICS_WITH_FLAG}
_OPCODES |= {*arithmetic._COMPOSITE, *INT_COMPARISONS, *FLOAT_COMPARISONS[1:-1]}
_OPCODES -= {"select", "index_cast"}
_UNARY = {
    "negf",
    "absf",
    "absi",
    "sqrt",
    "rsqrt",
    "floor",
    "ceil",
    "trunc",
    "round",
    "roundeven",
    "ctpop",
    "ctlz",
    "cttz",
}
_ON_FLOATS = {name for name in _OPCODES if re.search(r"f$|^f\.|sqrt|^(fma|floor|ceil|trunc|max|min)$|round|copy", name)}
_ON_BOOLS = {"addi", "muli", "andi", "ori", "xori", "minui", "maxsi", *INT_COMPARISONS}


def _every_operation(b, whole_pair, float_pair):
    for type in (i1, i8, i16, i32, i64, f32, f64):
        pair = float_pair if is_float(type) else whole_pair
        x, y = (
            value if value.type == type else b.op("truncf" if is_float(type) else "trunci", value, to=type)
            for value in pair
        )
        for opcode in sorted(_ON_BOOLS if type == i1 else _ON_FLOATS if is_float(type) else _OPCODES - _ON_FLOATS):
            yield b.op(opcode, *([x] if opcode in _UNARY else [x, y, x] if opcode == "fma" else [x, y]))
        if is_float(type):
            yield b.op("addf", b.op("mulf", x, y), y)
            yield b.op("subf", b.op("divf", x, 2.0), x)
            yield from (b.op("extf", b.op("truncf", x, to=half), to=type) for half in (f16, bf16))
            small = b.op("minnumf", b.op("absf", x), 120.0)
            yield from (b.op(cast, small, to=to) for cast in ("fptosi", "fptoui") for to in (i8, i64))
        else:
            yield from (b.op(cast, x, to=to) for cast in ("sitofp", "uitofp") for to in (f32, f64))
            yield from (b.op("addi", x, b.constant(number, type)) for number in (-1, 1 << bit_width(type) - 1))
            yield b.op("muli", b.select(b.op("eq", x, y), b.constant(2**31 - 1, type), b.constant(3, type)), 3)
            wide = [b.op(cast, value, to=IntegerType(128)) for cast, value in (("extsi", x), ("extui", y))]
            yield b.op("trunci", b.op("shrui", b.add(b.mul(*wide), 3**70), 64), to=i64)


def _vectors_and_warps(b, grid, integers):
    """Each thread of the one block has two of the `integers`."""
    vector = vector_of(b, [*load_vector(b, integers, [grid.thread, 0], 2), grid.thread, b.constant(7)])
    ramp, lane = b.arithmetic(simd.RampOp, (), vector.type), b.op("andi", grid.thread, 3)
    mask = b.op("slt", ramp, b.broadcast(lane, 4))

    def step(index, values):
        first, second = values
        return [
            b.add(second, b.broadcast(lanes_in(b, first)[1], 4)),
            b.arithmetic(simd.InsertOp, [index, first, lane], first.type),
        ]

    for value in b.loop(0, 3, [vector, ramp], step):
        yield from lanes_in(b, b.select(mask, value, b.mul(value, value)))
    yield b.arithmetic(simd.AnyOp, [mask], i1)
    shared = grid.shared(np.dtype(np.int64), [grid.block_size, 2])
    store_vector(b, lanes_in(b, vector)[1:3], shared, [grid.thread, 0])
    grid.barrier()
    yield b.load(shared, [b.op("xori", grid.thread, 37), 0])
    yield from (shuffle(b, mode, lanes_in(b, vector)[0], 5) for mode in ("idx", "bfly", "up"))


def operations(integers, floats, out):
    for i in kdsl.parallel(len(out)):
        out[i, 0] = integers[i, 0] + int(floats[i, 0] > 0)


def _lower_operations(function, *_):
    integers, floats, out = function.args
    (loop,) = [op for op in function.walk() if isinstance(op, kd.ParallelOp)]

    def body(grid):
        b = grid.b
        pairs = ([b.load(array, [grid.thread, side]) for side in (0, 1)] for array in (integers, floats))
        for column, value in enumerate(
            itertools.chain(_every_operation(b, *pairs), _vectors_and_warps(b, grid, integers))
        ):
            if is_float(value.type):
                value = value if value.type == f64 else b.op("extf", value, to=f64)
                value = b.select(b.op("f.uno", value, value), -1, b.op("bitcast", value, to=i64))
            b.store(value if value.type == i64 else b.op("extui", value, to=i64), out, [grid.thread, column])

    launch_grid(Builder.before(loop), 1, 384, body)
    replace(loop)


def _operands():
    pairs = (np.resize(list(itertools.product(numbers, repeat=2)), (384, 2)) for numbers in (INTEGERS, FLOATS))
    return *pairs, np.zeros((384, 400), np.int64)


def test_every_operation_gives_the_bits_that_llvm_gives(target, monkeypatch, tmp_path):
    monkeypatch.setattr(pipeline, "map_to_grids", _lower_operations)
    kdsl.kernel(operations, target=target, cache=False)(*(expected := _operands()))
    sources = use_cuda_cpp(monkeypatch, tmp_path)
    kdsl.kernel(operations, target=target, cache=False)(*(got := _operands()))
    assert sources and np.count_nonzero(got[2].any(axis=0)) > 280
    np.testing.assert_array_equal(got[2], expected[2])


def _parameters(ptx):
    """The size of each, by function."""

    def size(bits, count):
        return int(bits) // 8 * int(count or 1)

    entries = re.findall(r"\.entry (\w+)\(([^)]*)\)", ptx)
    pattern = r"\.param (?:\.align \d+ )?\.[a-z](\d+) [^,\[]*(?:\[(\d+)\])?"
    return {name: list(itertools.starmap(size, re.findall(pattern, listed))) for name, listed in entries}


def test_nvcc_compiles_it_to_functions_with_the_parameters_of_the_ptx():
    def lower(function, *arguments):
        return kdsl.kernel(function).lower(*arguments, target="cuda", arch="sm_90")

    everything = [lower(*CASES[name]) for name in ("awkward", "updates", "tickets")]
    sources, ptx = ([getattr(lowered, form)() for lowered in everything] for form in ("cuda", "ptx"))
    # All helpers, and uses of the templates that those kernels may lack.
    extra = """__global__ void uses(Lanes<i32, 4>* out) {
        copy_async(shared_memory, out, true); wait_copies<1>();
        *out = load_matrices<true>(shared_memory); out[1] = load_matrices<false>(shared_memory);
        out[2] = mma_s8_u8(*out, 1, 2, 3, 4, 5, 6); }"""
    sources.append("namespace kd {\n" + "\n".join([*helpers().values(), extra]) + "}")
    whole_text = "".join(source.replace("namespace kd", f"namespace kd{at}") for at, source in enumerate(sources))
    assert _parameters("".join(ptx)).items() <= _parameters(to_ptx(whole_text, "sm_90")).items()


def test_nvcc_fuses_nothing_in_a_strict_kernel():
    def mix(x):
        for i in kdsl.parallel(len(x)):
            x[i, 0] = x[i, 1] * x[i, 2] + x[i, 3] / 2

    source = kdsl.kernel(mix, strict=True).lower(kdsl.spec(np.float32, 2), target="cuda").cuda()
    assert re.search(r"x\(i, 0\) = __fmul_rn\(x\(i, 1\), x\(i, 2\)\) \+ ", source)
    assert re.search(r"__launch_bounds__\(\d+", source)
    ptx = to_ptx(source, "sm_80")
    assert "mul.rn.f32" in ptx and not re.search(r"fma|mul\.f32", ptx)
