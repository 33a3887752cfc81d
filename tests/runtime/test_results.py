"""Arrays that a kernel returns, and the memory that it allocates."""

import ctypes
import functools
import gc
import pickle
import resource
import tracemalloc
import weakref
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest
from agreement import TARGETS
from memory import drop_spares

import kdsl
from kdsl.runtime.placement import Placement, translate

WEIGHTS = np.arange(3.0)


def steps(x, count, fail=False):
    for _ in range(count):
        x = x[::-1] + 1
    assert not fail
    return x[1::2], x, x


def noisy(x):
    new = x + 1
    print("made")
    return new


def sized(rows, columns):
    return np.empty((rows, columns))


def rows_with_temporaries(x, picks, out):
    for i in kdsl.parallel(len(out)):
        row = x[::-1] * i
        row[0] = 1
        out[i] = row[picks[i]]


@functools.cache
def compiled(function, target):
    return kdsl.kernel(function, target=target)


@pytest.fixture(params=[(target, calls) for target in TARGETS for calls in (1, 2)], ids=str)
def run(request):
    """A first call takes the Python path, and a second the native one where there is one."""
    target, calls = request.param

    def call(function, *args):
        kernel = compiled(function, target)
        if calls == 1:
            for trace in kernel._dispatcher._traces.values():
                trace.rows.clear()
            kernel._dispatcher._publish_rows()
        return [kernel(*args) for _ in range(calls)][-1]

    return call


def allocated_bytes():
    class Info(ctypes.Structure):
        _fields_ = (("counts", ctypes.c_size_t * 10),)

    gc.collect()
    drop_spares()
    if not hasattr(ctypes.CDLL(None), "mallinfo2"):
        pytest.skip("needs glibc 2.33")
    counts = ctypes.CFUNCTYPE(Info)(("mallinfo2", ctypes.CDLL(None)))().counts
    return counts[4] + counts[7]  # mapped, and in the heap


def test_results_that_share_a_block_alias_and_keep_it(run):
    odd, last, again = run(steps, np.arange(6.0), 2)
    assert last.tolist() == [2, 3, 4, 5, 6, 7] and again is last
    last[1] = -1
    del last, again
    run(steps, np.zeros(6), 2)
    assert odd.tolist() == [-1, 5, 7]


def views_twice(x):
    given, new = x[1:], (x + 1)[::2]
    return given, new, x[1:], (given, new)


def test_a_view_that_is_returned_twice_is_one_object(run):
    from_text = kdsl.from_ir(kdsl.kernel(views_twice).lower(np.zeros(6)).ir("traced"))
    for given, new, equal, again in (run(views_twice, np.zeros(6)), from_text(np.zeros(6))):
        assert again[0] is given and again[1] is new and equal is not given and new.tolist() == [1, 1, 1]


def test_a_new_array_owns_its_data(run):
    array = run(sized, 2, 3)
    assert array.flags.owndata and array.flags.writeable and array.base is None
    array[:] = 7
    array.resize(100_000)
    assert array[:8].tolist() == [7] * 6 + [0, 0]
    array.__setstate__(pickle.loads(pickle.dumps(np.arange(3).__reduce__()[2])))
    assert array.tolist() == [0, 1, 2]


def test_on_the_cpu_it_is_aligned_and_traced_and_the_base_of_its_views():
    tracemalloc.start()
    try:
        odd, last, _ = compiled(steps, "cpu")(np.zeros(1 << 14), 1)
        traces = tracemalloc.take_snapshot().filter_traces([tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)])
    finally:
        tracemalloc.stop()
    assert odd.base is last and last.ctypes.data % 64 == 0
    assert last.nbytes in [trace.size for trace in traces.traces]


def misaligned(values):
    records = np.zeros(len(values), "u1,f8")
    records["f1"] = values
    return records["f1"]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.arange(6.0),
        lambda: np.arange(18.0)[::-3],
        lambda: misaligned(np.arange(6.0))[::-1],
        lambda: np.zeros((6, 100_000))[:, 5],
    ],
)
def test_an_argument_comes_back_as_itself_and_its_view_aliases_it(run, make):
    for writable in (True, False):
        x = make()
        x.flags.writeable = writable
        odd, last, _ = run(steps, x, 0)
        assert last is x and odd.base is x[1:].base
        assert odd.__array_interface__ == x[1::2].__array_interface__
    memory = weakref.ref(x if x.base is None else x.base)
    del x, last, _
    assert memory() is not None
    del odd
    assert memory() is None


def test_a_view_of_a_subclass_is_of_that_class(tmp_path):
    x = np.memmap(tmp_path / "x", float, "w+", shape=6)
    assert [type(compiled(steps, "cpu")(x, 0)[0]) for _ in range(2)] == [np.memmap] * 2


def test_views_of_a_packed_copy_are_found_in_the_original():
    base = np.zeros((4, 5, 6))[::-1, :4, ::2]
    copy = base.copy("F")

    def moved(view):
        return translate(Placement.of(view), Placement.of(copy), Placement.of(base))

    for index in [np.s_[1:, ::-2], np.s_[2, :, 1], np.s_[..., 1:], np.s_[3, 3, 2, ...]]:
        assert moved(copy[index].T) == Placement.of(base[index].T)
    assert moved(copy.T.reshape(-1)) is None


def test_empty_results(run):
    assert [array.shape for array in run(steps, np.zeros(0), 2)] == [(0,)] * 3
    assert run(sized, 3, 0).shape == (3, 0)


@pytest.mark.parametrize("shape", [(2**48, 1), (2**48 + 1, 0), (2**32, 2**32), (2**31, 2**30), (2**63 - 1, 2)])
def test_an_impossible_size_is_a_memory_error(run, shape):
    with pytest.raises(MemoryError, match=rf"allocate .*{shape[0]}"):
        run(sized, *shape)


def test_nothing_leaks_on_any_path(run):
    x = np.zeros(1 << 13)

    def calls():
        run(steps, x, 3, False)
        with pytest.raises(AssertionError):
            run(steps, x, 3, True)

    calls()
    before = allocated_bytes()
    for _ in range(10):
        calls()
    assert allocated_bytes() - before < 5 * x.nbytes


def test_an_exception_from_python_passes_through_the_frees(run, monkeypatch):
    def write(text):
        raise KeyboardInterrupt

    monkeypatch.setattr("sys.stdout", SimpleNamespace(write=write))
    with pytest.raises(KeyboardInterrupt):
        run(noisy, np.zeros(3))


def test_a_task_that_fails_frees_its_arrays(four_threads):
    kernel, x, picks, out = compiled(rows_with_temporaries, "cpu"), np.ones(1 << 15), np.arange(64), np.zeros(64)
    kernel(x, picks, out)
    assert out.tolist() == [1, *range(1, 64)]
    picks[7::8], sizes = len(x), []
    for _ in range(12):
        with pytest.raises(IndexError):
            kernel(x, picks, out)
        sizes.append(allocated_bytes())
    assert sizes[-1] - sizes[1] < 4 * x.nbytes


def test_repeated_calls_reuse_their_pages():
    kernel, x = compiled(steps, "cpu"), np.zeros(1 << 18)
    faults = []
    for _ in range(12):
        kernel(x, 1)
        faults.append(resource.getrusage(resource.RUSAGE_SELF).ru_minflt)
    assert faults[-1] - faults[3] < 2 * x.nbytes // resource.getpagesize()


def test_tensors_give_tensors(run):
    torch = pytest.importorskip("torch")
    x = torch.arange(6.0, dtype=torch.float64)
    odd, last, again = run(steps, x, 1)
    last[1] = -1
    assert type(odd) is torch.Tensor and odd.tolist() == [-1, 3, 1] and again is last
    odd, last, _ = run(steps, x, 0)
    assert last is x and odd.data_ptr() == x[1:].data_ptr() and odd.tolist() == [1, 3, 5]


def test_what_pytorch_cannot_view_is_copied():
    torch = pytest.importorskip("torch")
    backward, spread = kdsl.kernel(lambda x: (x[::-1], np.broadcast_to(x, (2, 3))))(torch.arange(3).bfloat16())
    assert (backward.dtype, backward.tolist(), spread.tolist()) == (torch.bfloat16, [2, 1, 0], [[0, 1, 2]] * 2)


def test_another_library_gets_its_own_kind_back():
    class Wrapped:
        def __init__(self, array):
            self.array = array

        def __dlpack__(self, **options):
            return self.array.__dlpack__(**options)

        def __dlpack_device__(self):
            return 1, 0

        def __array_namespace__(self):
            return type("Namespace", (), {"from_dlpack": Wrapped})

    odd, last, _ = compiled(steps, "cpu")(Wrapped(np.arange(4.0)), 1)
    assert (odd.array.tolist(), last.array.tolist()) == ([3, 1], [4, 3, 2, 1])


def test_a_captured_array_does_not_decide_the_kind(monkeypatch):
    monkeypatch.setitem(globals(), "WEIGHTS", pytest.importorskip("torch").arange(3.0))
    assert type(kdsl.kernel(lambda a: a * WEIGHTS)(2.0)) is np.ndarray


def test_bfloat16_and_no_dimensions(run):
    x = np.ones((), ml_dtypes.bfloat16)
    result = run(np_copy, x)
    assert (result.dtype, result.shape, result) == (x.dtype, (), 1) and not np.shares_memory(result, x)


def np_copy(x):
    return x.copy()
