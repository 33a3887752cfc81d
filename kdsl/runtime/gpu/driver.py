"""The part of CUDA's driver API that kdsl uses, as `cuda.h` declares it."""

import functools
from collections.abc import Mapping
from ctypes import CDLL, CFUNCTYPE, Structure, byref, c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p
from enum import IntEnum
from typing import Any

from kdsl.interface.abi import OUT_OF_MEMORY, DeviceContext

LIBRARY = "libcuda.so.1"
STREAM_LEGACY = 1  # names the default stream where 0 is not allowed
STREAM_PER_THREAD = 2


class Constant(IntEnum):
    """Each has `CU_` before it in the header."""

    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR = 75
    DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR = 76
    DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN = 97
    DEVICE_ATTRIBUTE_MEMORY_POOLS_SUPPORTED = 115
    EVENT_DISABLE_TIMING = 2
    FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES = 8
    FUNC_ATTRIBUTE_SHARED_SIZE_BYTES = 1
    GRAPH_USER_OBJECT_MOVE = 1
    JIT_ERROR_LOG_BUFFER = 5
    JIT_ERROR_LOG_BUFFER_SIZE_BYTES = 6
    MEM_ALLOCATION_TYPE_PINNED = 1
    MEM_LOCATION_TYPE_DEVICE = 1
    MEMHOSTALLOC_DEVICEMAP = 2
    MEMPOOL_ATTR_RELEASE_THRESHOLD = 4
    STREAM_CAPTURE_MODE_RELAXED = 2
    USER_OBJECT_NO_DESTRUCTOR_SYNC = 1


class PoolProperties(Structure):
    """`CUmemPoolProps`."""

    _fields_ = (
        *((name, c_int) for name in ("allocation_type", "handle_types", "location_type", "location")),
        ("zeros", c_uint64 * 9),
    )


class Result(IntEnum):
    SUCCESS = 0
    INVALID_VALUE = 1
    INVALID_HANDLE = 400
    ILLEGAL_ADDRESS = 700
    UNKNOWN = 999


# By exported symbol: the names without `_v2` are the API of 32-bit addresses.
_PARAMETERS: dict[str, tuple[Any, ...]] = {
    "cuCtxGetCurrent": (c_void_p,),
    "cuCtxGetDevice": (c_void_p,),
    "cuCtxPopCurrent_v2": (c_void_p,),
    "cuCtxPushCurrent_v2": (c_void_p,),
    "cuCtxSynchronize": (),
    "cuDeviceGet": (c_void_p, c_int),
    "cuDeviceGetAttribute": (c_void_p, c_int, c_int),
    "cuDeviceGetCount": (c_void_p,),
    "cuDevicePrimaryCtxRetain": (c_void_p, c_int),
    "cuDeviceTotalMem_v2": (c_void_p, c_int),
    "cuDriverGetVersion": (c_void_p,),
    "cuEventCreate": (c_void_p, c_uint),
    "cuEventDestroy_v2": (c_void_p,),
    "cuEventRecord": (c_void_p, c_void_p),
    "cuFuncGetAttribute": (c_void_p, c_int, c_void_p),
    "cuFuncSetAttribute": (c_void_p, c_int, c_int),
    "cuGetErrorName": (c_int, c_void_p),
    "cuGraphRetainUserObject": (c_void_p, c_void_p, c_uint, c_uint),
    "cuInit": (c_uint,),
    "cuLaunchKernel": (c_void_p, *[c_uint] * 7, c_void_p, c_void_p, c_void_p),
    "cuMemAllocFromPoolAsync": (c_void_p, c_size_t, c_void_p, c_void_p),
    "cuMemFreeAsync": (c_uint64, c_void_p),
    "cuMemHostAlloc": (c_void_p, c_size_t, c_uint),
    "cuMemPoolCreate": (c_void_p, c_void_p),
    "cuMemPoolSetAttribute": (c_void_p, c_int, c_void_p),
    "cuMemcpyDtoHAsync_v2": (c_void_p, c_uint64, c_size_t, c_void_p),
    "cuMemcpyHtoDAsync_v2": (c_uint64, c_void_p, c_size_t, c_void_p),
    "cuMemsetD8Async": (c_uint64, c_ubyte, c_size_t, c_void_p),
    "cuModuleGetFunction": (c_void_p, c_void_p, c_char_p),
    "cuModuleLoadDataEx": (c_void_p, c_char_p, c_uint, c_void_p, c_void_p),
    "cuStreamGetCaptureInfo_v2": (c_void_p,) * 6,
    "cuStreamIsCapturing": (c_void_p, c_void_p),
    "cuStreamSynchronize": (c_void_p,),
    "cuStreamWaitEvent": (c_void_p, c_void_p, c_uint),
    "cuThreadExchangeStreamCaptureMode": (c_void_p,),
    "cuUserObjectCreate": (c_void_p, c_void_p, c_void_p, c_uint, c_uint),
}
PROTOTYPES = {name: CFUNCTYPE(c_int, *parameters) for name, parameters in _PARAMETERS.items()}


def address_of(function: Any) -> int:
    return c_void_p.from_buffer(function).value or 0


def device_context(functions: Mapping[str, Any], stream: int, handles: int, workspace: int) -> DeviceContext:
    """`functions` are ctypes functions by symbol, NVIDIA's or the simulator's. The caller keeps them alive."""
    return DeviceContext(
        cuLaunchKernel=address_of(functions["cuLaunchKernel"]),
        cuMemsetD8Async=address_of(functions["cuMemsetD8Async"]),
        cuMemcpyDtoHAsync=address_of(functions["cuMemcpyDtoHAsync_v2"]),
        cuStreamSynchronize=address_of(functions["cuStreamSynchronize"]),
        stream=stream,
        functions=handles,
        workspace=workspace,
    )


class Driver:
    """NVIDIA's driver library."""

    def __init__(self) -> None:
        self._library = CDLL(LIBRARY)
        self.functions = {name: prototype(address_of(self._library[name])) for name, prototype in PROTOTYPES.items()}
        self.gpus: dict[int, Any] = {}

    def call(self, name: str, *arguments: object) -> None:
        if status := self.functions[name](*arguments):
            raise self.error(name, status)

    def ask(self, kind: Any, name: str, *arguments: object) -> int:
        """Call a function whose first parameter points to its answer."""
        answer = kind()
        self.call(name, byref(answer), *arguments)
        return int(answer.value or 0)

    def error(self, name: str, status: int) -> Exception:
        text = c_char_p()
        self.functions["cuGetErrorName"](status, byref(text))
        kind = MemoryError if status == OUT_OF_MEMORY else RuntimeError
        return kind(f"{name} failed with CUDA error {status} ({(text.value or b'unknown').decode()})")


@functools.cache
def connect() -> Driver:
    """The driver, or one error that says what is missing."""
    try:
        driver = Driver()
        driver.call("cuInit", 0)
    except OSError as error:
        raise unavailable("NVIDIA's driver is not installed") from error
    except AttributeError as error:
        raise unavailable("NVIDIA's driver is too old") from error
    except RuntimeError as error:
        raise unavailable(f"CUDA finds no GPU that it can use ({error})") from error
    return driver


def unavailable(reason: str) -> RuntimeError:
    return RuntimeError(
        f'target "cuda" is not available: {reason}. It needs an NVIDIA GPU and its driver. To keep arrays on the GPU, '
        "use PyTorch, or CuPy for the CUDA version that nvidia-smi shows: pip install cupy-cuda12x or "
        'pip install cupy-cuda13x. target="sim" runs the same code without them.'
    )
