import ctypes
import weakref

import ml_dtypes
import numpy as np
import pytest
from fake_libraries import CupyArray, DLPackArray, TorchTensor

from kdsl.interface.abi import DLTensor
from kdsl.interface.dtypes import NAMES
from kdsl.runtime.gpu import describe

capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Unversioned:
    """An array of a library from before DLPack 1.0, which may change the tensor that NumPy fills in."""

    def __init__(self, elements, **changes):
        self.elements, self.changes = elements, changes

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, stream=None):
        capsule = self.elements.__dlpack__()
        tensor = DLTensor.from_address(capsule_pointer(capsule, b"dltensor"))
        for name, value in self.changes.items():
            setattr(tensor, name, value)
        return capsule


def facts(view):
    return view.dtype, view.shape, view.strides, view.address


@pytest.mark.parametrize("dtype", [name for name in NAMES if name != "bfloat16"])
def test_each_library_and_dtype(gpu, dtype):
    x = np.zeros((4, 6), dtype)[::-1, 1::2]
    for array in (CupyArray(x), TorchTensor(gpu, x, device=1), DLPackArray(gpu, x), Unversioned(x)):
        assert facts(describe(array)) == (x.dtype, x.shape, x.strides, x.ctypes.data)
        assert not describe(array).read_only


def test_bfloat16(gpu):
    x = np.zeros(3, ml_dtypes.bfloat16)
    for array in (CupyArray(x), Unversioned(x.view(np.uint16), type_code=4)):
        assert facts(describe(array)) == (x.dtype, x.shape, x.strides, x.ctypes.data)


def test_no_dimensions():
    x = np.zeros(())
    assert facts(describe(Unversioned(x))) == (x.dtype, (), (), x.ctypes.data)


def test_null_strides_are_row_major_and_the_offset_is_added():
    x = np.zeros((2, 3, 4), np.float32)
    view = describe(Unversioned(x, strides=None, data=x.ctypes.data - 64, byte_offset=64))
    assert facts(view) == (x.dtype, x.shape, x.strides, x.ctypes.data)


def test_the_read_only_flag(gpu):
    assert describe(DLPackArray(gpu, np.broadcast_to(1.0, (3,)))).read_only


def test_a_view_keeps_the_memory_and_then_releases_it():
    x = np.zeros(3)
    memory, view = weakref.ref(x), describe(Unversioned(x))
    del x
    assert memory() is not None
    del view
    assert memory() is None


@pytest.mark.parametrize("changes", [{"type_code": 4, "bits": 8}, {"lanes": 4}, {"type_code": 0, "bits": 4}])
def test_types_that_kernels_lack(changes):
    with pytest.raises(TypeError, match="do not take arrays of this type"):
        describe(Unversioned(np.zeros(3), **changes))


def test_an_array_elsewhere():
    with pytest.raises(TypeError, match="ndarray is not on a CUDA device"):
        describe(np.zeros(3))


def test_a_tensor_never_loses_its_gradient_or_its_sign(gpu):
    tensor = TorchTensor(gpu, np.zeros(3))
    tensor.negated = True
    with pytest.raises(TypeError, match=r"resolve_neg\(\)"):
        describe(tensor)
    tensor.requires_grad = True
    with pytest.raises(TypeError, match=r"requires grad: pass tensor.detach\(\)"):
        describe(tensor)
