"""What a PyTorch tensor means beyond its memory, and tensors over a kernel's results. PyTorch is never imported."""

import sys
from collections.abc import Callable
from operator import attrgetter
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kdsl.interface.dtypes import is_bfloat16
from kdsl.interface.program import Read, holds
from kdsl.runtime.objects import view_of
from kdsl.runtime.placement import Placement

_USE_AN_OP = "make the kernel an operator with kdsl.contrib.torch.custom_op"


def is_torch(array: object) -> bool:
    return isinstance(array, getattr(sys.modules.get("torch"), "Tensor", ()))


def exportable(tensor: Any) -> Any:
    """The tensor as DLPack takes it. Raises TypeError unless its memory holds all that it means."""
    torch = sys.modules["torch"]
    if type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
        raise TypeError(f"a {type(tensor).__name__} defines its own operations: pass a plain tensor, or {_USE_AN_OP}")
    if tensor.requires_grad and torch.is_grad_enabled():
        raise TypeError(
            "kernels do not record gradients, and this tensor requires grad: pass tensor.detach(), "
            f"call under torch.no_grad(), or {_USE_AN_OP}"
        )
    if tensor.is_nested or tensor.layout != torch.strided:
        way_out = "its parts one by one" if tensor.is_nested else "tensor.to_dense()"
        raise TypeError(f"this tensor is not one strided block of memory: pass {way_out}")
    if not holds(outside_forward_mode()) and torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None:
        raise TypeError("kernels do not carry forward gradients, and this tensor has a tangent: pass its primal")
    if tensor.is_neg():
        raise TypeError("this tensor is negated lazily, so its memory has the wrong sign: pass tensor.resolve_neg()")
    if tensor.is_conj():
        raise TypeError("this tensor is conjugated lazily: pass tensor.resolve_conj()")
    if not _has_memory(tensor):
        raise TypeError(f"this tensor has no memory, as on the meta device or under torch.func: {_USE_AN_OP}")
    return tensor.detach() if tensor.requires_grad else tensor


def _has_memory(tensor: Any) -> bool:
    """DLPack would give a null address, for which NumPy makes up an uninitialised array."""
    try:
        return not tensor.is_meta and (0 in tensor.shape or tensor.untyped_storage().data_ptr() != 0)
    except RuntimeError:
        return False


def objections(example: Any) -> tuple[Callable[[Any], bool], ...]:
    """What the native entry asks of a tensor like this one in place of `exportable`. Each must give False.

    The entry itself tests the class and the address, and PyTorch's reader fails on any other layout.
    """
    torch = sys.modules["torch"]
    is_recorded = (lambda _: torch.is_grad_enabled()) if example.requires_grad else attrgetter("requires_grad")
    return is_recorded, torch.Tensor.is_neg, *[torch.Tensor.is_conj] * example.is_complex()


def outside_forward_mode() -> Read:
    """While this holds, no tensor has a tangent."""
    return Read(vars(sys.modules["torch"].autograd.forward_ad), "_current_level", -1)


def write_noter() -> Callable[[Any], None]:
    """What tells autograd that a tensor changes, so that it refuses a backward pass which needs the old values."""
    note: Callable[[Any], None] = sys.modules["torch"].autograd.graph.increment_version
    return note


def tensor_over(array: NDArray[Any]) -> Any:
    """The same memory, or a copy if a stride is negative, which PyTorch does not allow."""
    torch = sys.modules["torch"]
    if is_bfloat16(array.dtype):
        return tensor_over(array.view(np.int16)).view(torch.bfloat16)
    if not array.flags.writeable:  # there are no read-only tensors
        array = view_of(array, Placement.of(array), array.dtype, read_only=False)
    try:
        return torch.from_numpy(array)
    except ValueError:
        return torch.from_numpy(array.copy())


def view(owner: Any, placement: Placement, dtype: np.dtype[Any]) -> Any:
    """Part of a tensor's storage. It shares the tensor's version counter, as PyTorch's own views do."""
    storage, kind = owner.untyped_storage(), getattr(sys.modules["torch"], dtype.name)
    if not all(placement.shape):
        return owner.new_empty(placement.shape, dtype=kind)
    offset, misfit = divmod(placement.start - storage.data_ptr(), dtype.itemsize)
    if misfit:
        raise ValueError(f"PyTorch has no {dtype} view that starts {misfit} bytes into an element: return a copy")
    base = owner if owner.dtype == kind else owner.as_strided((0,), (1,), 0).view(kind)
    part = base.as_strided(placement.shape, [abs(stride) // dtype.itemsize for stride in placement.strides], offset)
    backward = [axis for axis, stride in enumerate(placement.strides) if stride < 0 and placement.shape[axis] > 1]
    if not backward:
        return part
    flippable = getattr(sys.modules["torch"], dtype.name.removeprefix("u"))  # PyTorch 2.10 cannot flip uint16
    return part.view(flippable).flip(backward).view(kind)
