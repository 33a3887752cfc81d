"""Makes kdsl known to packages that act on the whole process: threadpoolctl, and the tracer of `torch.compile`."""

import importlib
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType
from typing import Any

from kdsl.language.sources import nested_codes
from kdsl.runtime.imports import after_import
from kdsl.runtime.pool import MAX_THREADS
from kdsl.runtime.threads import get_num_threads, set_num_threads

# The modules through which a call, or native code under it, enters Python.
_WAYS_IN = ("kdsl.kernel", "kdsl.runtime.", "kdsl.interface.")


def introduce() -> None:
    after_import("threadpoolctl", _register_pool)
    after_import("torch._dynamo", _hide_from_dynamo)


def _register_pool(threadpoolctl: Any) -> None:
    if not hasattr(threadpoolctl, "register"):  # before 3.2
        return
    importlib.import_module("llvmlite.binding")

    class Controller(threadpoolctl.LibController):  # type: ignore[misc]
        user_api = internal_api = "kdsl"
        # It knows pools only by a loaded file. Ours has none, so this is the library that loads it.
        filename_prefixes = ("libllvmlite",)

        def get_num_threads(self) -> int:
            return get_num_threads()

        def set_num_threads(self, num_threads: int) -> None:
            set_num_threads(min(max(num_threads, 1), MAX_THREADS))

        def get_version(self) -> None:
            pass

    threadpoolctl.register(Controller)


def _hide_from_dynamo(dynamo: Any) -> None:
    """Dynamo compiles every frame that runs under `torch.compile`, and would turn our NumPy calls into PyTorch's.

    `torch.compiler.disable` does the same with a wrapper, which each call of a kernel would pay for.
    """
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # before 2.7
        return
    importlib.import_module("kdsl.runtime.dispatch")
    with_all_that_it_calls = frames._FrameExecStrategy(frames._FrameAction.SKIP, frames._FrameAction.SKIP)
    for name, module in list(sys.modules.items()):
        if name.startswith(_WAYS_IN):
            for code in _codes_in(module, name):
                frames.set_code_exec_strategy(code, with_all_that_it_calls)
    dynamo.trace_rules.add("kdsl.kernel")  # nor is it inlined


def _codes_in(holder: object, module_name: str) -> Iterator[CodeType]:
    for member in list(vars(holder).values()):
        if isinstance(member, FunctionType) and member.__module__ == module_name:
            yield from nested_codes(member.__code__)
        elif isinstance(member, type) and member.__module__ == module_name and not isinstance(holder, type):
            yield from _codes_in(member, module_name)
