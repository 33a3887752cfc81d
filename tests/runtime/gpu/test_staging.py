import numpy as np
import pytest
from device_programs import Host, binary, double, shape_of, steps_of
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.lib.stride_tricks import as_strided

import kdsl
from kdsl.interface.abi import DeviceType
from kdsl.interface.program import Binary
from kdsl.runtime import placement
from kdsl.runtime.gpu import session
from kdsl.runtime.gpu.simulator.device import SimulatedDevice
from kdsl.runtime.gpu.simulator.memory import Memory

NO_CODE = Binary(b"", "")


@pytest.fixture
def allocated(monkeypatch):
    """The sizes of the simulator's allocations."""
    sizes, allocate = [], Memory.allocate
    monkeypatch.setattr(Memory, "allocate", lambda memory, size: sizes.append(size) or allocate(memory, size))
    return sizes


@pytest.mark.parametrize("part", [np.s_[:], np.s_[::-1], np.s_[1::3], np.s_[-2::-7]])
def test_strides_and_alignment_are_kept(device_target, part):
    x, out = np.arange(101.0), np.full(101, -1.0)
    expected = out.copy()
    expected[part] = 2 * x[part]
    with session(device_target, {0: x[part], 1: out[part]}, frozenset({1})) as call:
        tensor = call.tensors[1]
        assert (tensor.device_type, tensor.type_code, tensor.bits, tensor.lanes) == (DeviceType.CUDA, 2, 64, 1)
        assert (shape_of(tensor), steps_of(tensor)) == (out[part].shape, (part.step or 1,))
        assert tensor.data != out[part].ctypes.data
        assert tensor.data % 256 == out[part].ctypes.data % 256
        double(call, binary(device_target, arch=call.arch))
    np.testing.assert_array_equal(out, expected)


def test_overlapping_arguments_keep_their_distance(device_target):
    x = np.arange(10.0)
    with session(device_target, {0: x[2:], 3: x[:-2], 4: x[2:], 5: x[2:][:0]}, frozenset()) as call:
        assert [call.tensors[position].data - call.tensors[3].data for position in (0, 4, 5)] == [16, 16, 16]


def test_only_the_written_arrays_own_elements_come_back(device_target):
    base = np.zeros(9, np.uint8)
    with session(device_target, {0: base, 1: base[::2]}, frozenset({1})) as call:
        assert Host(call.handle(NO_CODE)).memset(call.tensors[0].data, 1, 9) == 0
        base[1] = 5
    assert base.tolist() == [1, 5, 1, 0, 1, 0, 1, 0, 1]


def test_writes_before_an_error_arrive(device_target):
    x, out = np.ones(3), np.zeros(3)
    with pytest.raises(IndexError), session(device_target, {0: x, 1: out}, frozenset({1})) as call:
        double(call, binary(device_target, arch=call.arch))
        raise IndexError
    assert out.tolist() == [2, 2, 2]


def assigned(x, out):
    out[:] = x


def accumulated(x, out):
    for i, j in kdsl.parallel(x.shape):
        out[j, i] = 0
        for _ in range(len(x)):
            out[j, i] += x[i, j]
    out[0, 0] += out[1, 1]


def measured(x, out):
    out[:] = len(x)


def sometimes(x, out):
    for i, j in kdsl.parallel(out.shape):
        if x[i, j] > 1:
            out[i, j] = 0


def diagonal(x, out):
    for i in range(len(out)):
        for j in range(len(out)):
            out[i, i] = x[i, j]


def looking_ahead(x, out):
    for i in range(len(out)):
        for j in range(out.shape[1]):
            out[i, j] = x[i, j]
            out[i, j] += out[-1, -1]


def from_one(x, out):
    for i in range(1, len(out)):
        for j in range(out.shape[1]):
            out[i, j] = x[i, j]


@pytest.mark.parametrize(
    ("function", "side", "copied"),
    [
        *[(assigned, 3, "x"), (accumulated, 3, "x"), (measured, 3, ""), (accumulated, 4, "x out")],
        *[(function, 3, "x out") for function in (sometimes, diagonal, looking_ahead, from_one)],
    ],
)
def test_old_values_go_to_the_device_only_if_they_matter(monkeypatch, function, side, copied):
    sources, upload = [], SimulatedDevice.upload
    monkeypatch.setattr(SimulatedDevice, "upload", lambda *call: sources.append(call[2]) or upload(*call))
    arrays = {"x": np.arange(9.0).reshape(3, 3), "out": np.ones((side, side))}
    function(arrays["x"], expected := arrays["out"].copy())
    kdsl.kernel(function, target="sim")(**arrays)
    np.testing.assert_array_equal(arrays["out"], expected)
    assert sources == [arrays[name].ctypes.data for name in copied.split()]


def test_an_array_that_was_not_copied_in_never_comes_back_with_garbage():
    kernel, x = kdsl.kernel(assigned, target="sim"), np.arange(4.0)
    with pytest.raises(ValueError, match="broadcast"):
        kernel(np.ones(3), x)
    kernel(x[::-1], x)
    assert x.tolist() == [3, 2, 1, 0]


def test_a_read_only_array_is_never_written():
    x = np.frombuffer(bytes(4), np.uint8)
    with session("sim", {0: x}, frozenset({0})) as call:
        assert Host(call.handle(NO_CODE)).memset(call.tensors[0].data, 1, 4) == 0
    assert not x.any()


def test_a_vast_broadcast_costs_one_element(allocated):
    one = np.zeros(1, np.uint8)
    with session("sim", {0: as_strided(one, (2**40, 2**8), (0, 0))}, frozenset({0})) as call:
        assert (shape_of(call.tensors[0]), steps_of(call.tensors[0])) == ((2**40, 2**8), (0, 0))
        assert Host(call.handle(NO_CODE)).memset(call.tensors[0].data, 9, 1) == 0
    assert one[0] == 9
    assert sum(allocated) < 1024


@pytest.mark.parametrize(
    "views",
    [
        lambda a: [a[:, 3]],
        lambda a: [a[::-1, 3:6]],
        lambda a: [a[:, 0], a[:, 500], a[:, 999]],
        lambda a: [a[1:, 7], a[:-1, 7], a[::-2, 6:8]],
        lambda a: [a.T[2:4]],
        lambda a: [a[::500]],
        lambda a: [a.diagonal()],
        lambda a: [a.reshape(100, 100, 100)[:, :5, ::50]],
    ],
)
def test_thin_views_do_not_cost_their_base(views, allocated):
    base = np.zeros((1000, 1000))
    arrays = dict(enumerate(views(base)))
    with session("sim", arrays, frozenset()) as call:
        for position, array in arrays.items():
            steps = steps_of(call.tensors[position])
            assert all(step == 1 for step, stride in zip(steps, array.strides, strict=True) if stride == 8)
    assert sum(allocated) < base.nbytes / 40


def test_packed_rows_keep_the_widest_element_aligned():
    base = np.zeros((1000, 1000))
    with session("sim", {0: base[:, 0], 1: base.view(np.uint8)[:, :9]}, frozenset()) as call:
        assert (steps_of(call.tensors[0]), steps_of(call.tensors[1])) == ((2,), (16, 1))


def test_columns_of_a_large_matrix(device_target):
    matrix = np.arange(400_000.0).reshape(400, 1000)
    expected = matrix.copy()
    expected[::-1, 900] = 2 * matrix[:, 1]
    with session(device_target, {0: matrix[:, 1], 1: matrix[::-1, 900]}, frozenset({1})) as call:
        double(call, binary(device_target, arch=call.arch))
    np.testing.assert_array_equal(matrix, expected)


def byte_addresses(first, shape, strides, itemsize):
    offsets = np.tensordot(np.array(strides, np.int64), np.indices(shape), 1).reshape(-1, 1)
    return (first + offsets + np.arange(itemsize)).ravel()


@st.composite
def views_of(draw, base):
    view = base.view(draw(st.sampled_from([np.uint8, np.uint16, np.uint64])))
    index = []
    for extent in view.shape:
        start, step = draw(st.integers(0, min(extent - 1, 9))), draw(st.sampled_from([1, 1, 2, -1, -3]))
        window = slice(start, start + draw(st.sampled_from([0, 1, 2, 3, 3, 99, 99])))
        view = view[(*index, window)][(*index, slice(None, None, step))]
        index.append(slice(None))
    view = view.transpose(draw(st.permutations(range(3))))
    return view[(*[0] * draw(st.integers(0, 3)), ...)] if view.size else view


@settings(max_examples=300, deadline=None, derandomize=True, database=None)
@given(st.data())
def test_any_views_have_their_values_and_alias_as_on_the_host(data):
    base = np.random.default_rng(0).integers(0, 2**63, (3, 5, 12))
    memory, before = base.view(np.uint8).reshape(-1), base.view(np.uint8).flatten()
    arrays = dict(enumerate(data.draw(st.lists(views_of(base), min_size=1, max_size=4))))
    written = frozenset(data.draw(st.sets(st.sampled_from(list(arrays)))))
    pairs, expected = set(), before.copy()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(placement, "_SMALL_BYTES", 0)
        patch.setattr(placement, "_WORTHWHILE_SAVING", 1.1)
        with session("sim", arrays, written) as call:
            host = Host(call.handle(NO_CODE))
            for position, array in arrays.items():
                tensor, size = call.tensors[position], array.itemsize
                assert tensor.data % size == 0
                for other in range(position):
                    if arrays[other].ctypes.data == array.ctypes.data:
                        assert call.tensors[other].data == tensor.data
                here = byte_addresses(array.ctypes.data - base.ctypes.data, array.shape, array.strides, size)
                there = byte_addresses(tensor.data, shape_of(tensor), [s * size for s in steps_of(tensor)], size)
                pairs |= set(zip(here.tolist(), there.tolist(), strict=True))
                if position in written:
                    expected[here] = ~before[here]
            assert len(pairs) == len({here for here, _ in pairs}) == len({there for _, there in pairs})
            for here, there in pairs:
                assert host.read(there, 1)[0] == before[here]
                host.memset(there, int(~before[here]), 1)
    np.testing.assert_array_equal(memory, expected)
