import ctypes

from kdsl.runtime import spares
from kdsl.runtime.entry import runtime_symbols


def drop_spares():
    """So that what `malloc` then counts as in use is in use, or leaked."""
    ctypes.CFUNCTYPE(None, ctypes.c_int64)(runtime_symbols()[spares.DROP])(True)
