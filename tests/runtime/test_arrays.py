"""Any array that users bring, through real kernels."""

import ctypes
import functools

import ml_dtypes
import numpy as np
import pytest

import kdsl
from kdsl.interface.abi import DLPACK_BFLOAT, DLTensor
from kdsl.interface.dtypes import dtype_named

on_both = pytest.mark.parametrize("target", ["cpu", "sim"])


def double(source, out):
    for i in range(len(out)):
        out[i] = source[i] + source[i]
    return out


def add_rows(source, out):
    for i in kdsl.parallel(out.shape[0]):
        for j in range(out.shape[1]):
            out[i, j] += source[i, j]


@functools.cache
def compiled(function, target):
    return kdsl.kernel(function, target=target)


class Foreign:
    """Another library's array."""

    def __init__(self, array, device=(1, 0)):
        self.array, self.device = array, device

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device


class ForeignBfloat16(Foreign):
    def __dlpack__(self, **options):
        capsule = self.array.view(np.uint16).__dlpack__(max_version=(1, 0))
        prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        managed = prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor_versioned")
        DLTensor.from_address(managed + 32).type_code = DLPACK_BFLOAT
        return capsule


def assert_as_in_python(function, target, views):
    """`views` makes the arguments from bytes. No byte may differ afterwards, also outside the arguments."""
    memory = np.random.default_rng(0).integers(1, 60, 1024, np.uint8)  # finite, whatever float they are read as
    expected = memory.copy()
    with np.errstate(over="ignore"):
        function(*views(expected))
    compiled(function, target)(*views(memory))
    np.testing.assert_array_equal(memory, expected)


def view(memory, offset, dtype="f8", stride=None, length=12):
    return np.ndarray(length, dtype, memory, offset, stride and (stride,))


MATRICES = {
    "transposed": lambda a, b: (a.T, b.T),
    "reversed and strided": lambda a, b: (a[::-1, ::2], b[:, ::-2]),
    "broadcast": lambda a, b: (np.broadcast_to(a[0], a.shape), b),
    "empty": lambda a, b: (a[:0], b[:0]),
    "the same": lambda a, b: (a, a),
}


@on_both
@pytest.mark.parametrize("offset", [0, 3], ids=["aligned", "misaligned"])
@pytest.mark.parametrize("layout", MATRICES)
def test_layouts(target, layout, offset):
    assert_as_in_python(add_rows, target, lambda m: MATRICES[layout](*np.ndarray((2, 6, 10), "f8", m, offset)))


VECTORS = {
    "shifted": lambda m: (view(m, 0), view(m, 8)),
    "shifted, with another dtype": lambda m: (view(m, 4, "i4"), view(m, 8, "i8")),
    "misaligned": lambda m: (view(m, 1), view(m, 203)),
    "misaligned and the same": lambda m: (view(m, 1), view(m, 1)),
    "misaligned and shifted": lambda m: (view(m, 1), view(m, 9)),
    "misaligned and reversed": lambda m: (view(m, 1)[::-1], view(m, 1)),
    "misaligned, with another dtype": lambda m: (view(m, 1, "i4"), view(m, 5, "i8")),
    "misaligned beside an aligned one": lambda m: (view(m, 0, "i4"), view(m, 4, "i8")),
    "misaligned onto one element": lambda m: (view(m, 1), np.ndarray(12, "f8", m, 9, (0,))),
    "two fields of packed records": lambda m: (view(m, 0, stride=17), view(m, 8, stride=17)),
    "one field of packed records, shifted": lambda m: (view(m, 0, stride=17), view(m, 17, stride=17)),
    "complex, aligned to its parts": lambda m: (view(m, 8, "c16"), view(m, 408, "c16")),
    "complex, shifted by one part": lambda m: (view(m, 0, "c16"), view(m, 8, "c16")),
    "complex, three parts apart": lambda m: (view(m, 0, "c16", 24), view(m, 24, "c16", 24)),
}


@on_both
@pytest.mark.parametrize("case", VECTORS)
def test_overlap_and_alignment(target, case):
    assert_as_in_python(double, target, VECTORS[case])


def test_an_overlap_that_no_aligned_copies_can_have():
    memory = np.zeros(200, np.uint8)
    with pytest.raises(ValueError, match=r"'out' is not aligned.*overlaps argument 'source'.*a copy of one"):
        compiled(double, "cpu")(view(memory, 0), view(memory, 4))


def test_a_misaligned_array_is_returned_as_it_came_and_stays_read_only():
    out = view(np.zeros(200, np.uint8), 1)
    assert compiled(double, "cpu")(np.ones(12), out) is out
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        compiled(double, "cpu")(np.ones(12), out)


@on_both
@pytest.mark.parametrize("name", ["float16", "bfloat16", "complex64"])
def test_the_rarer_dtypes(target, name):
    source = (np.arange(40) / 7).astype(dtype_named(name))
    for _ in range(2):
        assert compiled(double, target)(source, np.zeros_like(source)).tobytes() == (source + source).tobytes()


@on_both
def test_no_dimensions(target):
    @kdsl.kernel(target=target)
    def bump(x):
        x[()] += 1

    bump(x := np.array(4.0))
    assert x == 5


@on_both
def test_memory_maps_and_harmless_subclasses(target, tmp_path):
    mapped = np.memmap(tmp_path / "data", float, "w+", shape=3)
    assert compiled(double, target)(np.arange(3.0).view(type("Tagged", (np.ndarray,), {})), mapped) is mapped
    mapped.flush()
    read_only = np.memmap(tmp_path / "data", float, "r")
    assert list(compiled(double, target)(read_only, np.zeros(3))) == [0, 4, 8]
    with pytest.raises(ValueError, match="read-only"):
        compiled(double, target)(np.ones(3), read_only)


def test_offsets_beyond_32_bits(tmp_path):
    sparse = np.memmap(tmp_path / "data", np.int32, "w+", shape=2**32 + 8)
    thin = sparse[3 :: 2**29]
    for target, value in (("cpu", 1), ("sim", 2)):
        compiled(double, target)(np.full(9, value, np.int32), thin)
        assert list(thin) == [2 * value] * 9


def test_more_than_two_billion_elements():
    @kdsl.kernel
    def last_of_many(a):
        count = 0
        for i in kdsl.parallel(len(a) - 100, len(a)):
            count += int(a[i]) * (i >> 31)
        return len(a), count

    assert last_of_many(np.broadcast_to(np.uint8(3), 2**31 + 8)) == (2**31 + 8, 24)


@on_both
def test_dlpack_arrays_are_viewed_and_returned_as_they_came(target):
    kernel, source, out = compiled(double, target), np.arange(6.0)[::-2], Foreign(np.zeros(3))
    assert kernel(Foreign(source), out) is out
    assert list(out.array) == [10, 6, 2]
    with pytest.raises(TypeError, match=r"'source'.*DLPack"):
        kernel(Foreign(source.astype(">f8")), out)


def test_bfloat16_through_dlpack():
    source, out = np.arange(3).astype(ml_dtypes.bfloat16), np.zeros(3, ml_dtypes.bfloat16)
    compiled(double, "cpu")(ForeignBfloat16(source), ForeignBfloat16(out))
    assert out.tolist() == [0, 2, 4]


def test_mixed_devices():
    on_gpu, on_host = Foreign(np.zeros(3), device=(2, 0)), np.zeros(3)
    with pytest.raises(TypeError, match=r"'source' is on a GPU and argument 'out' is in host memory"):
        compiled(double, None)(on_gpu, on_host)
    for target in ("cpu", "sim"):
        with pytest.raises(TypeError, match=f"'out' is on a GPU.*{target}"):
            compiled(double, target)(on_host, on_gpu)
