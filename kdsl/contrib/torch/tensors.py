"""Between a kernel's values and an operator's tensors."""

import importlib
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch

import kdsl

_ALIGNMENT = 16  # in bytes, which Inductor's code takes for granted
_PLAIN = {torch.SymBool: False, torch.SymInt: 0, torch.SymFloat: 0.0}


def tensors_in(values: Any) -> Iterator[Any]:
    if isinstance(values, torch.Tensor):
        yield values
    elif isinstance(values, tuple | list):
        for value in values:
            yield from tensors_in(value)


def as_example(value: Any) -> Any:
    """What `kernel.lower` takes for it. Only its type counts for a number that can be symbolic."""
    if type(value) is tuple or isinstance(value, list):
        return tuple(map(as_example, value))
    if not isinstance(value, torch.Tensor):
        return _PLAIN.get(type(value), value)
    name = str(value.dtype).removeprefix("torch.")
    return kdsl.spec(importlib.import_module("ml_dtypes").bfloat16 if name == "bfloat16" else name, value.ndim)


def as_argument(value: Any) -> Any:
    """Autograd has seen the call by now."""
    if isinstance(value, tuple | list):
        return tuple(map(as_argument, value))
    return value.detach() if isinstance(value, torch.Tensor) and value.requires_grad else value


def with_shape(result: Any) -> Any:
    """A result that is known at compile time is a plain number."""
    if hasattr(result, "shape"):
        return result
    if not isinstance(result, int | float | complex):
        raise TypeError(
            f"an operator returns arrays, numbers and None, alone or in one tuple, and not a {type(result).__name__}: "
            "register a kernel that calls this one and returns those"
        )
    return np.asarray(result)


def as_outputs(results: Sequence[Any], inputs: Sequence[Any]) -> list[Any]:
    """PyTorch wants tensors that share no memory and are laid out as was foretold. Only others are copied."""
    taken, outputs = list(map(_memory, inputs)), list[Any]()
    for result in results:
        if isinstance(result, torch.Tensor):
            if not _is_whole(result) or _overlaps(_memory(result), taken):
                result = result.clone(memory_format=torch.contiguous_format)
            taken.append(_memory(result))
        elif result is not None:
            array = np.asarray(result)
            wide = array.astype(np.float32 if array.dtype.name == "bfloat16" else array.dtype, order="C")
            result = torch.tensor(wide, dtype=getattr(torch, array.dtype.name), device=inputs[0].device)
        outputs.append(result)
    return outputs


def _is_whole(tensor: Any) -> bool:
    is_placed = tensor.storage_offset() == 0 and tensor.data_ptr() % _ALIGNMENT == 0
    return bool(is_placed and tensor.numel() and tensor.is_contiguous() and tensor._base is None)


def _memory(tensor: Any) -> range:
    storage = tensor.untyped_storage()
    return range(storage.data_ptr(), storage.data_ptr() + storage.nbytes())


def _overlaps(own: range, others: Sequence[range]) -> bool:
    return any(own.start < other.stop and other.start < own.stop for other in others)
