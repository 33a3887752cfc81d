"""Stand-ins for CuPy, PyTorch and a library with only DLPack, whose arrays lie on `fake_cuda`'s devices."""

import ctypes
import math
import weakref
from contextlib import contextmanager
from ctypes import c_char_p, c_int, c_void_p, py_object
from types import ModuleType, SimpleNamespace

import numpy as np

from kdsl.interface.abi import DLTensor
from kdsl.interface.dtypes import NAMES
from kdsl.runtime.dlpack import ArrayView, ndarray_over, type_code

_EXCHANGE_NAME = b"dlpack_exchange_api"
_new_capsule = ctypes.PYFUNCTYPE(py_object, c_void_p, c_char_p, c_void_p)(("PyCapsule_New", ctypes.pythonapi))


class _Memory:
    """As from either library's pool: once dropped, it goes to the next user of the stream that allocated it."""

    def __init__(self, gpu, size, device, stream, error, knows_graphs=False):
        if size > 1 << 30:
            raise error
        self.ptr, self.device_id = gpu.allocate(size, device).ctypes.data, device
        if not (knows_graphs and stream in gpu.graphs):
            queue = gpu.queue(stream, captured=False)
            weakref.finalize(self, queue.append, lambda address=self.ptr: gpu.blocks.pop(address))


class _MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr, self.device_id = mem, mem.ptr + offset, mem.device_id


def _elements(address, shape, dtype, strides, owner):
    strides = strides or tuple(dtype.itemsize * math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    return ndarray_over(ArrayView(dtype, shape, strides, address, False, owner))


class CupyArray:
    def __init__(self, elements, device=0, data=None):
        self.elements = elements
        self.dtype, self.shape, self.strides = elements.dtype, elements.shape, elements.strides
        self.data = data or _MemoryPointer(SimpleNamespace(ptr=elements.ctypes.data, device_id=device), 0)

    def __dlpack_device__(self):
        return 2, self.data.device_id

    def __dlpack__(self, **options):
        return self.elements.__dlpack__(max_version=options.get("max_version"))


def fake_cupy(gpu):
    class Constructor(type):
        def __instancecheck__(cls, value):
            return isinstance(value, CupyArray)

        def __call__(cls, shape, dtype, memptr=None, strides=None):
            size, stream = math.prod(shape) * dtype.itemsize, gpu.thread.cupy_streams[gpu.device]
            data = memptr or _MemoryPointer(_Memory(gpu, size, gpu.device, stream, MemoryError), 0)
            return CupyArray(_elements(data.ptr, shape, dtype, strides, data), data=data)

    module = ModuleType("cupy")
    module.ndarray = Constructor("ndarray", (), {})
    module.cuda = SimpleNamespace(
        MemoryPointer=_MemoryPointer,
        UnownedMemory=lambda ptr, size, owner, device_id: SimpleNamespace(ptr=ptr, owner=owner, device_id=device_id),
        get_current_stream=lambda device_id: SimpleNamespace(ptr=gpu.thread.cupy_streams[device_id]),
    )
    return module


class DLPackArray:
    """An array of a library that has only DLPack, and works on `own_stream`. Its capsules are NumPy's."""

    def __init__(self, gpu, elements, device=0, own_stream=1):
        self.gpu, self.elements, self.device, self.own_stream = gpu, elements, device, own_stream

    def __dlpack_device__(self):
        return 2, self.device

    def __dlpack__(self, *, stream=None, **options):
        assert stream != 0, "DLPack does not allow stream 0"
        if stream != -1:
            self.gpu.queue(stream).append(self.gpu.record(self.own_stream))
        return self.elements.__dlpack__(**options)

    def __array_namespace__(self):
        return SimpleNamespace(from_dlpack=lambda array: DLPackArray(self.gpu, array.elements, self.device))


class TorchTensor(DLPackArray):
    is_cuda, requires_grad, negated, version = True, False, False, 0
    is_meta, is_nested, layout, __torch_dispatch__ = False, False, "strided", None
    shape = property(lambda self: self.elements.shape)
    dtype = property(lambda self: f"torch.{self.elements.dtype}")

    def is_neg(self):
        return self.negated

    def is_conj(self):
        return False

    def is_complex(self):
        return self.elements.dtype.kind == "c"

    def untyped_storage(self):
        return self

    def increment_version(self):
        self.version += 1

    def get_device(self):
        return self.device

    def data_ptr(self):
        return self.elements.ctypes.data

    def stride(self):
        return tuple(stride // self.elements.itemsize for stride in self.elements.strides)

    def __dlpack__(self, **options):
        if self.device != self.gpu.device:
            raise BufferError("the tensor is not on the current device")
        return super().__dlpack__(**options)


@ctypes.PYFUNCTYPE(c_int, py_object, c_void_p)
def _read_tensor(tensor, address):
    dtype, ndim = tensor.elements.dtype, tensor.elements.ndim
    axes = tensor.axes = (ctypes.c_int64 * (2 * ndim))(*tensor.shape, *tensor.stride())
    layout = ctypes.addressof(axes), ctypes.addressof(axes) + 8 * ndim
    filled = DLTensor(tensor.data_ptr(), 2, tensor.device, ndim, type_code(dtype), 8 * dtype.itemsize, 1, *layout)
    ctypes.memmove(address, ctypes.addressof(filled), ctypes.sizeof(filled))
    return 0


_EXCHANGE_TABLE = (ctypes.c_uint64 * 7)(3 << 32 | 1, 0, 0, 0, 0, ctypes.cast(_read_tensor, c_void_p).value)
EXCHANGE_API = _new_capsule(_EXCHANGE_TABLE, _EXCHANGE_NAME, None)
"""What PyTorch's class has as `__dlpack_c_exchange_api__`, from 2.10 on."""


def fake_torch(gpu):
    class OutOfMemoryError(RuntimeError):
        pass

    def empty(shape, dtype, device):
        dtype = np.dtype(dtype.removeprefix("torch."))
        size, stream = math.prod(shape) * dtype.itemsize, gpu.thread.torch_streams[device]
        memory = _Memory(gpu, size, device, stream, OutOfMemoryError, knows_graphs=True)
        return TorchTensor(gpu, _elements(memory.ptr, shape, dtype, None, memory), device)

    @contextmanager
    def on_device(index):
        gpu.thread.contexts.append(index)
        try:
            yield
        finally:
            gpu.thread.contexts.pop()

    module = ModuleType("torch")
    vars(module).update({name: f"torch.{name}" for name in NAMES}, Tensor=TorchTensor, empty=empty, _C=None)
    module.strided, module.is_grad_enabled = "strided", lambda: True
    module.autograd = SimpleNamespace(graph=TorchTensor, forward_ad=SimpleNamespace(_current_level=-1))
    module.device = lambda kind, index: index
    module.cuda = SimpleNamespace(
        device=on_device,
        current_stream=lambda index: SimpleNamespace(cuda_stream=gpu.thread.torch_streams[index]),
        OutOfMemoryError=OutOfMemoryError,
    )
    return module
