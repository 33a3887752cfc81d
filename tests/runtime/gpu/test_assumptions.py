"""What the runtime and its stand-ins assume, against NVIDIA's header and the real CuPy. Needs no GPU."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest

from kdsl.interface.abi import OUT_OF_MEMORY, DLTensor
from kdsl.runtime import dlpack, launching, pytorch
from kdsl.runtime.gpu import describe, driver
from kdsl.runtime.gpu.libraries import library_of, view_on_device
from kdsl.runtime.placement import Placement

C_TYPES = {
    "CUresult": ctypes.c_int,
    "CUdeviceptr": ctypes.c_uint64,
    "CUcontext": ctypes.c_void_p,
    "CUfunction": ctypes.c_void_p,
    "CUmodule": ctypes.c_void_p,
    "CUstream": ctypes.c_void_p,
    "CUdevice": ctypes.c_int,
    "CUdevice_attribute": ctypes.c_int,
    "CUevent": ctypes.c_void_p,
    "CUfunction_attribute": ctypes.c_int,
    "CUgraph": ctypes.c_void_p,
    "CUhostFn": ctypes.c_void_p,
    "CUuserObject": ctypes.c_void_p,
    "CUmemoryPool": ctypes.c_void_p,
    "CUmemPool_attribute": ctypes.c_int,
    "int": ctypes.c_int,
    "size_t": ctypes.c_size_t,
    "unsigned char": ctypes.c_ubyte,
    "unsigned int": ctypes.c_uint,
}


@pytest.fixture(scope="module")
def header():
    roots = pytest.importorskip("nvidia").__path__
    paths = [path for root in roots for path in Path(root).glob("*/include/cuda.h")]
    if not paths:
        pytest.skip("no wheel holds cuda.h")
    return paths[0].read_text()


@pytest.mark.parametrize("symbol", driver.PROTOTYPES)
def test_prototypes_are_the_headers(header, symbol):
    name = symbol.removesuffix("_v2")
    renamed = re.search(rf"#define {name} +(?:__CUDA_API_PTSZ\()?(\w+)", header)
    if renamed and renamed[1].endswith("_v3"):  # which drivers for CUDA 12.0 lack
        name = symbol
    else:
        assert symbol == (renamed[1] if renamed else name)
    parameters = re.search(rf"CUresult CUDAAPI {name}\(([^)]*)\);", header)[1].split(",")
    declared = [
        ctypes.c_void_p if "*" in parameter else C_TYPES[parameter.strip().rpartition(" ")[0]]
        for parameter in parameters
        if parameter != "void"
    ]
    ours = driver.PROTOTYPES[symbol]._argtypes_
    assert [ctypes.c_void_p if kind is ctypes.c_char_p else kind for kind in ours] == declared


def test_constants_are_the_headers(header):
    constants = {f"CUDA_ERROR_{result.name}": result.value for result in driver.Result if result}
    constants |= {f"CU_{name}": constant.value for name, constant in driver.Constant.__members__.items()}
    constants["CUDA_ERROR_OUT_OF_MEMORY"] = OUT_OF_MEMORY
    constants["CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED"] = launching.NOT_CAPTURABLE
    constants |= {"CU_STREAM_LEGACY": driver.STREAM_LEGACY, "CU_STREAM_PER_THREAD": driver.STREAM_PER_THREAD}
    pool_attributes = re.findall(r"^ *(CU_MEMPOOL_ATTR_\w+)(?: = 1)?,", header, re.MULTILINE)  # numbered from 1
    numbered = "".join(f"{name} = {number}\n" for number, name in enumerate(pool_attributes, 1)) + header
    found = {name: re.search(rf"{name} +(?:= |\(\(CUstream\))?(0x\w+|\d+)", numbered)[1] for name in constants}
    assert {name: int(text, 0) for name, text in found.items()} == constants


def test_a_real_tensor_is_read_and_viewed_as_its_stand_in_is():
    torch = pytest.importorskip("torch")
    tensor = torch.arange(24.0).reshape(4, 6)[1:, ::2]
    library, address = library_of(tensor), tensor.data_ptr()
    assert library.describe(tensor) == (address, -1, (3, 3), (24, 8), np.float32)
    assert [test(tensor) for test in pytorch.objections(tensor)] == [False] * 2
    if hasattr(tensor, "__dlpack_c_exchange_api__"):
        read, filled = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_void_p)(library.reader), DLTensor()
        assert read(tensor, ctypes.addressof(filled)) == 0
        assert (filled.data + filled.byte_offset, dlpack._integers(filled.strides, 2)) == (address, (6, 2))
    for first, stride, expected in [(8, 24, [8, 14]), (32, -24, [14, 8])]:
        view = view_on_device(tensor, Placement(address + first, (2,), (stride,), 4), np.dtype(np.float32))
        assert view.tolist() == expected and (stride < 0 or view.data_ptr() == address + first)


def test_a_real_cupy_array_over_unowned_memory():
    cupy = pytest.importorskip("cupy")
    memory = cupy.cuda.MemoryPointer(cupy.cuda.UnownedMemory(4096, 96, None, device_id=0), 0)
    view = describe(cupy.ndarray((4, 6), np.float32, memory)[::-1, 1::2])
    assert (view.dtype, view.shape, view.strides, view.address) == (np.float32, (4, 3), (-24, 8), 4096 + 76)
    array = cupy.ndarray((4, 6), np.float32, memory)
    assert library_of(array).describe(array[1:]) == (4096 + 24, 0, (3, 6), (24, 4), np.float32)
    column = view_on_device(array[1:], Placement(4096 + 76, (3,), (-24,), 4), np.dtype(np.int32))
    assert (column.data.ptr, column.strides, column.data.mem) == (4096 + 76, (-24,), memory.mem)
