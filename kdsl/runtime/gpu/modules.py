"""Has the driver compile PTX for a GPU."""

import ctypes
from ctypes import c_int, c_void_p

from kdsl.interface.program import Binary
from kdsl.runtime.gpu.driver import Constant, Driver

_LOG_BYTES = 4096


def load_functions(driver: Driver, binary: Binary, shared_bytes: int) -> list[int]:
    """In the current context. Each may be launched with up to `shared_bytes`."""
    module = _load(driver, binary.device_code)
    functions = [driver.ask(c_void_p, "cuModuleGetFunction", module, name.encode()) for name in binary.device_functions]
    for function in functions:
        fixed = driver.ask(c_int, "cuFuncGetAttribute", Constant.FUNC_ATTRIBUTE_SHARED_SIZE_BYTES, function)
        most = Constant.FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        driver.call("cuFuncSetAttribute", function, most, shared_bytes - fixed)
    return functions


def _load(driver: Driver, ptx: str) -> int:
    log = ctypes.create_string_buffer(_LOG_BYTES)
    options = (c_int * 2)(Constant.JIT_ERROR_LOG_BUFFER, Constant.JIT_ERROR_LOG_BUFFER_SIZE_BYTES)
    values = (c_void_p * 2)(ctypes.addressof(log), _LOG_BYTES)
    try:
        return driver.ask(c_void_p, "cuModuleLoadDataEx", ptx.encode(), len(options), options, values)
    except RuntimeError as error:
        if log.value:
            error.add_note(log.value.decode(errors="replace"))
        raise
