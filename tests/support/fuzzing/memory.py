"""Builds arguments from their description, between guard pages and with canaries in every gap.

Reproductions include this text, so it imports nothing of the fuzzer.
"""

import builtins
import ctypes
import mmap

import ml_dtypes
import numpy as np

CANARY = 0xA5
_protect = ctypes.CDLL(None).mprotect


def make_arguments(described):
    """The arguments, and the buffers that hold them. An array is a dict, and a scalar its type's name and value."""
    views = [each for each in described.values() if isinstance(each, dict)]
    buffers = {}
    for name in dict.fromkeys(view["buffer"] for view in views):
        sharing = [view for view in views if view["buffer"] == name]
        size = max(view["start"] + sum(_reach(view)) for view in sharing)
        alignment = max(np.dtype(view["dtype"]).itemsize for view in sharing)
        buffers[name] = guarded(size + -size % alignment, sharing[0]["at_end"])
    arguments = []
    for each in described.values():
        if isinstance(each, dict):
            arguments.append(array := array_in(buffers, each))
            array[...] = _values(array, each["values"], each["limit"], np.random.default_rng(each["seed"]))
            array.flags.writeable = not each["read_only"]
        else:
            home = next(module for module in (builtins, np, ml_dtypes) if hasattr(module, each[0]))
            arguments.append(getattr(home, each[0])(each[1]))
    return arguments, buffers


def array_in(buffers, view):
    offset = view["start"] + _reach(view)[0]
    return np.ndarray(view["shape"], view["dtype"], buffers[view["buffer"]], offset, view["strides"])


def _reach(view):
    """The bytes that a view covers before its first element, and from there on."""
    spans = [(extent - 1) * stride for extent, stride in zip(view["shape"], view["strides"], strict=True)]
    if 0 in view["shape"]:
        return 0, 1
    return -sum(min(span, 0) for span in spans), sum(max(span, 0) for span in spans) + np.dtype(view["dtype"]).itemsize


def guarded(size, at_end):
    """Bytes that touch an unreadable page, after their end or before their start."""
    page = mmap.PAGESIZE
    inner = size + -size % page
    whole = np.frombuffer(mmap.mmap(-1, inner + 2 * page, flags=mmap.MAP_PRIVATE), np.uint8)
    whole[page:-page] = CANARY
    for guard in (0, page + inner):
        if _protect(ctypes.c_void_p(whole.ctypes.data + guard), ctypes.c_size_t(page), 0):
            raise OSError("mprotect failed")
    return whole[page + (inner - size) * at_end :][:size]


def _values(array, kind, limit, random):
    dtype, shape = array.dtype, array.shape
    if kind == "permutation":
        return random.permutation(array.size)
    if kind in ("indices", "bounds"):
        wraps = kind == "indices" and dtype.kind == "i" and random.random() < 0.3
        return random.integers(-limit * wraps, max(limit, 1), shape)
    if dtype.kind == "b":
        return random.integers(0, 2, shape)
    if kind.startswith("whole"):
        real, imaginary = random.integers(0 if dtype.kind == "u" else -3, 4, (2, *shape))
        if kind == "whole or NaN" and dtype.kind == "f":
            return np.where(random.random(shape) < 0.02, np.nan, real)
        return real + 1j * imaginary if dtype.kind == "c" else real
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        values = random.integers(max(limits.min, -9), 100 if kind == "random" else 10, shape, dtype)
        rare = np.array([limits.min, limits.max, limits.max // 2 + 1, limits.max - 1, limits.min // 3, 64], dtype)
    else:
        parts = random.normal(0, 3, (2, *shape)) if kind == "random" else random.integers(-12, 13, (2, *shape)) / 4
        values = parts[0] + 1j * parts[1] if dtype.kind == "c" else parts[0]
        rare = np.array(
            [
                np.nan,
                np.inf,
                -np.inf,
                -0.0,
                *[float(ml_dtypes.finfo(dtype).smallest_subnormal)] * (random.random() < 0.2),
            ]
        )
    return np.where(random.random(shape) < 0.1 * (kind == "extreme"), random.choice(rare, shape), values)
