"""ctypes functions in kernels mean what they mean in CPython."""

import ctypes
import pickle
from ctypes import CFUNCTYPE, POINTER, byref, c_char_p, c_double, c_int, c_long, c_void_p

import c_library
import cloudpickle
import numpy as np
import pytest
from agreement import assert_agrees, whole
from numpy.ctypeslib import ndpointer
from processes import run_python

import kdsl


@pytest.fixture(scope="module")
def lib(tmp_path_factory):
    return c_library.load(c_library.build(tmp_path_factory.mktemp("c") / "library.so"))


def declared(name, restype, *argtypes, library=None):
    function = (library or ctypes.CDLL("libm.so.6"))[name]
    function.restype, function.argtypes = restype, argtypes
    return function


def agrees(function, *cases, **options):
    kernel = kdsl.kernel(function, **options)
    for arguments in cases:
        assert_agrees(kernel, arguments)
    return kernel


def read_only(array):
    array.flags.writeable = False
    return array


def test_numbers_are_converted_as_ctypes_does(lib):
    def integers(n):
        return lib.small(n), lib.wide(n), lib.single(n), lib.shifted(n), lib.negate(n), lib.wide(2**70 + 3)

    agrees(integers, (-128,), (65535,), (2**62 + 2**38 + 1,), (0,), (True,), (np.uint64(2**64 - 1),), (np.int8(-3),))
    agrees(lambda x: (lib.single(x), lib.shifted(x), lib.negate(x)), (0.1,), (1e300,), (np.float16(0.1),), (np.nan,))
    agrees(lambda: (lib.letters(b"N", b"four"), lib.letters(b"\xff", None)), ())


def test_a_variadic_function_gets_its_floats():
    write = declared("snprintf", c_int, c_void_p, c_long, c_char_p, c_double, c_int, library=ctypes.CDLL(None))
    agrees(lambda text, x: write(text.ctypes.data, len(text), b"%g %d", x, 7), (np.zeros(20, np.uint8), 2.5))


def test_ctypes_own_numbers_carry_results():
    frexp = declared("frexp", c_double, c_double, POINTER(c_int))

    def split(x):
        first, second = c_int(), c_int(5)
        before = second.value
        fraction = frexp(c_double(x), byref(first)) + frexp(2 * x, second)
        first.value += ctypes.sizeof(c_int)
        return fraction, first.value, before, second.value

    agrees(split, (40.0,))


def test_a_null_result_is_none(lib):
    def look(x, use):
        found = lib.same(x.ctypes.data if use else 0)
        return found is None, found != None, lib.total(found, 2) if found else -1.0  # noqa: E711

    agrees(look, (whole(3), True), (whole(3), False))


@pytest.mark.parametrize("optimise", [True, False])
def test_the_callee_sees_and_changes_arrays(lib, optimise):
    def mix(x, y):
        doubled, ones = 2 * x, np.ones(4)
        later, first = x + 1, x[1]
        ones[2] = first
        lib.add(x[1:].ctypes.data_as(POINTER(c_double)), ones.ctypes, 4)
        address = doubled.ctypes.data
        doubled[0] = 100
        lib.add(ctypes.cast(ones.ctypes.data, POINTER(c_double)), address + 8, 3)
        y[:] = later + x
        return first, x[1], ones[2], lib.total(address, len(x))

    agrees(mix, (whole(9), whole(9, seed=1)), lambda: (x := whole(9), x), optimise=optimise)


def test_an_address_that_the_library_keeps_stays_good(lib):
    def own(n):
        state = np.zeros(n)
        lib.keep(state.ctypes.data)
        seen = 0.0
        for i in range(3):
            state[0] += i
            seen += lib.bump() + state[0]
        return seen + np.ones(n).sum() + lib.bump()

    def from_outside(x, address):
        lib.keep(address)
        x[0] = 5
        before = x * 2
        return lib.bump(), x[0], before + 1

    agrees(own, (1,), (1 << 20,))
    kernel, x = kdsl.kernel(from_outside), np.ones(1)
    assert kernel(x, x.ctypes.data) == (6, 6, 11)
    assert list(kernel.lower(x, 0)._program.written) == [0]


def test_addresses_pass_through_branches_and_memory(lib):
    def choose(x, first):
        a, b = x + 1, x * 3
        table = np.array([a.ctypes.data, b.ctypes.data])
        address = a.ctypes.data if first else int(table[1])
        for _ in range(2):
            x = x + lib.total(address, len(x)) + lib.total(x.ctypes.data, 2)
        return x

    agrees(choose, (whole(1 << 10), True), (whole(1 << 10), False))


def test_an_address_cannot_outlive_its_array(lib):
    @kdsl.kernel
    def dangle(n):
        address = 0
        if n > 0:
            array = np.ones(n)
            address = array.ctypes.data + 8
        return lib.total(address, n - 1)

    with pytest.raises(kdsl.CompileError, match="take its address afterwards"):
        dangle(3)


def test_new_arrays_lie_as_in_numpy(lib):
    def orders(x):
        arrays = np.asfortranarray(x * 2), np.ascontiguousarray(x + 1), x.copy(), np.ones(x.shape, order="F")
        arrays[3][0, 1] = 7
        return tuple([lib.total(each.ctypes.data, each.size) for each in arrays])

    def by_strides(x):
        y = x * 2
        return lib.total(y.ctypes.data + y.strides[0], 1)

    for function in (orders, by_strides):
        agrees(function, lambda: (whole(3, 5),), lambda: (whole(3, 5).T,))


def in_a_loop(x):
    for _ in range(len(x)):
        x = x + 1
    return x


def in_a_branch(x):
    return (negated(x) if len(x) else x)[:]


negated = kdsl.primitive(lambda x: -x)


@pytest.mark.parametrize(
    "make",
    [
        *(in_a_loop, in_a_branch, lambda x: x * 2 + 1, np.copy, np.array, np.ones_like, lambda x: x.astype(np.float64)),
        *(lambda x: x.cumsum(axis=0), lambda x: np.concatenate([x, x]) + 1, lambda x: np.roll(x, 1, 0)),
    ],
)
def test_an_order_that_would_differ_from_numpys_raises(lib, make):
    def weigh(x):
        y = make(x)
        return lib.total(y.ctypes.data, y.size)

    kernel = agrees(weigh, lambda: (whole(3, 5),), lambda: (whole(3, 10)[:, ::2],), lambda: (whole(1, 5).T,))
    with pytest.raises(ValueError, match="ascontiguousarray"):
        kernel(whole(3, 5).T)


@pytest.mark.parametrize("make", [lambda x: np.argwhere(x) * 1.0, lambda x: np.delete(x, np.arange(2), axis=1)])
def test_some_results_do_not_lie_as_in_numpy_whatever_the_input(lib, make):
    def weigh(y):
        return lib.total(y.ctypes.data, y.size)

    agrees(lambda x: weigh(np.ascontiguousarray(make(x))), lambda: (whole(3, 5),))
    with pytest.raises(ValueError, match="ascontiguousarray"):
        kdsl.kernel(lambda x: weigh(make(x)))(whole(3, 5))


def test_picked_columns_do_not_lie_as_in_numpy(lib):
    def weigh(y):
        return lib.total(y.ctypes.data, y.size)

    def in_c_order(x, at):
        return weigh(x.T[at]), weigh(np.ascontiguousarray(x[:, at])), weigh(np.take(x, at, axis=1)), weigh(x.T @ x)

    agrees(in_c_order, lambda: (whole(3, 5), np.array([2, 0])))
    with pytest.raises(ValueError, match="ascontiguousarray"):
        kdsl.kernel(lambda x, at: weigh(x[:, at]))(whole(3, 5), np.array([2, 0]))


@pytest.mark.parametrize(
    "options", [{"flags": "C"}, {"flags": "F,A"}, {"flags": "W,C"}, {"shape": (2, 3)}, {"shape": 6}, {"ndim": 2}]
)
def test_ndpointer_makes_its_checks(lib, options):
    total = declared("total", c_double, ndpointer(np.float64, **options), c_long, library=lib)
    layouts = [lambda: whole(2, 3), lambda: whole(2, 3).T, lambda: whole(2, 6)[:, ::2], lambda: read_only(whole(2, 3))]
    agrees(lambda x: total(x[:], 2), *(lambda make=make: (make(),) for make in layouts))


def test_read_only_and_misaligned_arrays_can_be_read(lib):
    def misaligned():
        x = np.zeros(41, np.uint8)[1:].view(np.float64)
        x[:] = whole(5)
        return x

    cases = [lambda: (read_only(whole(5)),), lambda: (misaligned(),), lambda: (read_only(misaligned()),)]
    agrees(lambda x: lib.total(x.ctypes.data, len(x)), *cases)


def test_each_call_runs_once_and_in_order(lib):
    def tally(x, picks):
        lib.reset()
        lib.count()
        unused = kdsl.compute(3, lambda i: lib.count())  # noqa: F841
        grid = kdsl.compute(x.shape, lambda i, j: x[i, j] + lib.count())
        out = np.zeros(len(picks))
        for i in range(len(picks)):
            out[i] = x[picks[i], 0] + lib.count()
        return grid + grid.T.sum(), out, sum(lib.count() for _ in range(len(x))), lib.count()

    kernel = agrees(tally, lambda: (whole(3, 20).T, np.array([0, -1])))
    with pytest.raises(IndexError):
        kernel(whole(2, 2), np.array([0, 1, 5, 0]))
    assert lib.reset() == 1 + 3 + 4 + 2


def test_a_parallel_loop_calls_from_threads(lib):
    @kdsl.kernel
    def visit(threads):
        for i in kdsl.parallel(len(threads)):
            threads[i] = lib.thread()

    before = kdsl.get_num_threads()
    kdsl.set_num_threads(4)
    try:
        visit(threads := np.zeros(200, np.int64))
    finally:
        kdsl.set_num_threads(before)
    assert threads.all() and len(set(threads)) > 1


def test_lanes_take_turns_at_a_lone_call(lib):
    def lone(x, out):
        for i in kdsl.parallel(len(x)):
            if x[i] > 0:
                out[i] = np.exp(np.sin(x[i])) + np.tanh(x[i]) + np.cos(x[i]) + (lib.count() > 0)

    def locked(x, out):
        for i in kdsl.parallel(len(x)):
            lib.lock()
            out[i] = np.exp(np.sin(x[i])) + np.tanh(x[i]) + np.cos(x[i]) + np.log(abs(x[i]) + 1)
            lib.unlock()

    arguments = whole(1003, dtype=np.float32), np.zeros(1003, np.float32)
    for function in (locked, lone):
        assert_agrees(kernel := kdsl.kernel(function), arguments, ulps=4)
        assert ("simd." in kernel.lower(*arguments).ir("scheduled")) == (function is lone)
    lib.reset()
    kernel(*arguments)
    assert lib.reset() == (arguments[0] > 0).sum()


def test_the_promise_does_not_cover_overlap_or_private_copies(lib):
    def add_rows(x, y):
        for i in kdsl.parallel(len(x)):
            lib.add(x[i].ctypes.data_as(POINTER(c_double)), y[i].ctypes.data, x.shape[1])

    def watch(x, places, seen):
        for i in kdsl.parallel(len(places)):
            x[places[i]] += 1
            seen[i] = lib.total(x.ctypes.data + 8 * int(places[i]), 1)

    kernel = agrees(add_rows, (whole(900, 40), whole(900, 40, seed=1)), lambda: ((x := whole(900, 40))[1:], x[:-1]))
    text = kernel.lower(whole(2, 2), whole(2, 2))
    assert "threaded, if" in text.explain() and "threaded, if" not in text.explain("general")
    agrees(watch, (whole(5000), np.arange(5000)[::-1].copy(), np.zeros(5000)))


def test_a_schedule_shares_out_only_promised_calls(lib):
    def shift(loop: kdsl.Static[object], x):
        for i in loop(len(x)):
            x[i] = lib.shifted(x[i])

    kernel = agrees(shift, (kdsl.parallel, whole(100)), schedule=lambda s: s.parallelize(s.split("i", 8)[0]))
    with pytest.raises(kdsl.ScheduleError, match="must keep its order"):
        kernel(range, whole(100))


def test_expressions_make_as_many_calls_as_in_python(lib):
    def tally(x):
        lib.reset()
        x[lib.count() % 3] += lib.count()
        x[x > 0] = lib.count()
        while lib.count() < 8 < lib.count() + 9:
            x += lib.count()
        rows = np.array([x[i : i + 2] * lib.count() for i in range(len(x) - 1)])
        return rows, sum(lib.count() for _ in x if lib.count() % 3), any(lib.count() > 3 for _ in x), lib.count()

    agrees(tally, (whole(10),))


def test_callbacks_and_functions_as_arguments(lib):
    def apply(function, x):
        for i in kdsl.parallel(len(x)):
            x[i] = function(x[i])

    kind = CFUNCTYPE(c_double, c_double)
    functions = lib.shifted, kind(lambda v: 3 * v), kind(ctypes.cast(declared("fabs", None), c_void_p).value)
    agrees(apply, *(lambda function=function: (function, whole(500)) for function in functions))
    agrees(lambda v: (functions[1](v), functions[2](v)), (-2.0,))


def test_a_change_of_the_declaration_or_the_function_is_seen(lib):
    function = declared("small", ctypes.c_int8, c_int, library=lib)
    kernel = kdsl.kernel(lambda n: function(n))
    assert kernel(0) == -1
    function.restype = ctypes.c_uint8
    assert kernel(0) == 255
    function = declared("wide", ctypes.c_uint8, c_int, library=lib)
    assert kernel(0) == 1
    function.errcheck = lambda *_: 0
    with pytest.raises(kdsl.CompileError, match="errcheck"):
        kernel(0)


class Pair(ctypes.Structure):
    _fields_ = (("first", c_int), ("second", c_int))


class Own(c_double):
    pass


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (ctypes.CDLL("libm.so.6").j0, "no `argtypes`"),
        (declared("j0", c_double, Pair), "Pair"),
        (declared("j0", Own, c_double), "Own"),
        (declared("j0", c_char_p, c_double), "c_char_p"),
        (declared("j0", ctypes.c_longdouble, c_double), "c_longdouble"),
        (declared("j0", c_double, c_double, library=ctypes.PyDLL("libm.so.6")), "GIL"),
        (declared("j0", c_double, c_double, library=ctypes.CDLL("libm.so.6", use_errno=True)), "errno"),
        (CFUNCTYPE(c_double, c_double)(("j0", ctypes.CDLL("libm.so.6")), ((1, "x"),)), "paramflags"),
        (CFUNCTYPE(c_double, c_double)(), "null"),
        (declared("j0", c_double, c_int), "Argument 1 of `j0`: TypeError: a run-time float64 cannot be .* c_int"),
        (declared("j0", c_double, c_void_p), "cannot be converted to c_void_p"),
        (declared("j0", c_double, ndpointer()), "must be an ndarray"),
        (declared("j0", c_double), r"takes the 0 argument\(s\)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_refused(function, reason):
    with pytest.raises(kdsl.CompileError, match=reason):
        kdsl.kernel(lambda x: function(x[0]))(np.ones(1))


def test_pointers_of_the_wrong_type_are_refused(lib):
    singles = declared("total", c_double, ndpointer(np.float32), c_long, library=lib)
    for function, reason in [
        (lambda x: singles(x, 1), "data type float32"),
        (lambda x: lib.total(x, 1), r"\.ctypes\.data"),
        (lambda x: lib.add(x.ctypes.data_as(POINTER(c_int)), None, 0), r"POINTER\(c_int\)"),
    ]:
        with pytest.raises(kdsl.CompileError, match=reason):
            kdsl.kernel(function)(np.ones(1))


@pytest.mark.parametrize("target", ["sim", "cuda"])
def test_a_gpu_is_refused(lib, target):
    with pytest.raises(kdsl.CompileError, match="GPU cannot call `shifted`") as raised:
        kdsl.kernel(lambda x: lib.shifted(x[0])).lower(np.ones(1), target=target).ir("scheduled")
    assert "lib.shifted(x[0])" in str(raised.value)


def test_every_level_runs_from_its_text(lib):
    lowered = kdsl.kernel(lambda x: lib.total((x + 0).ctypes.data, 2) + lib.count() * 0).lower(np.ones(2))
    assert [kdsl.from_ir(lowered.ir(level))(np.ones(2)) for level in lowered.levels] == [3] * 4


def test_a_rewrite_can_call_out(lib):
    from xdsl.dialects import math

    for level in ("traced", "loops"):

        @kdsl.rewrite(level=level)
        def swap(op: math.SinOp, x):
            return abs(lib.shifted(float(x)))

        np.testing.assert_array_equal(kdsl.kernel(lambda x: np.sin(x), rewrites=[swap])(np.arange(9.0)), range(1, 10))


SCRIPT = """
    import sys, ctypes, c_library, kdsl, numpy as np
    lib = c_library.load({path!r})
    total = lib["total"]
    total.restype, total.argtypes = ctypes.c_double, [np.ctypeslib.ndpointer(float, flags="C"), ctypes.c_long]
    twice = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_double)(lambda v: 2 * v)

    def function(x):
        lib.add(x.ctypes.data_as(ctypes.POINTER(ctypes.c_double)), x.ctypes.data, 1)
        return twice(lib.shifted(total(x, len(x))))

    by_rule = kdsl.kernel(lambda v: np.sin(v), rewrites=[kdsl.rule(lambda v: np.sin(v), lambda v: lib.shifted(v))])
"""


def test_the_cache_holds_no_addresses(tmp_path):
    (tmp_path / "kept.py").write_text(SCRIPT.replace("\n    ", "\n").format(path=str(tmp_path / "changing.so")))
    script = f"""
        import sys; sys.path.append({str(tmp_path)!r})
        import kdsl, kept, numpy as np
        print(kdsl.kernel(kept.function)(np.ones(2)), kept.by_rule(1.0), "xdsl" in sys.modules)
    """
    printed = []
    for shift in (1, 100):
        c_library.build(tmp_path / "changing.so", shift)
        printed.append(run_python(script))
    assert printed == ["10.0 2.0 True", "208.0 101.0 False"]


def test_a_pickled_kernel_finds_its_library_again(lib, tmp_path):
    total = declared("total", c_double, ndpointer(np.float64, flags="C"), c_long, library=lib)

    @kdsl.kernel
    def function(x):
        lib.add(x.ctypes.data_as(POINTER(c_double)), x.ctypes.data, 1)
        return lib.shifted(total(x, len(x)))

    assert function(np.ones(2)) == 5
    sent_on = cloudpickle.loads(cloudpickle.dumps(function))  # as by Dask's scheduler
    (tmp_path / "sent").write_bytes(cloudpickle.dumps(sent_on))
    assert (
        run_python(f"import pickle, numpy; print(pickle.load(open('{tmp_path}/sent', 'rb'))(numpy.ones(2)))") == "5.0"
    )
    callback = CFUNCTYPE(c_int)(lambda: 1)
    with pytest.raises(pickle.PicklingError, match="address"):
        cloudpickle.dumps(kdsl.kernel(lambda: callback()))
