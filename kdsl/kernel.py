"""The `kernel` decorator. It imports the compiler only when there is something to compile."""

import functools
import os
from collections.abc import Callable, Iterable
from types import CodeType, FunctionType, MethodType
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, overload

from kdsl import pickling
from kdsl.cache.edits import Edits
from kdsl.cache.program import CachedProgram
from kdsl.compiler.depth import deep_recursion
from kdsl.interface.options import NO_SIGNATURES, Options, check_target
from kdsl.interface.program import Program, Target, holds
from kdsl.interface.registry import registered_rewrites
from kdsl.interface.signature import Signature
from kdsl.language.sources import Source, receive, source_of
from kdsl.runtime.dispatch import Dispatcher
from kdsl.runtime.entry import direct_entry
from kdsl.runtime.errors import OwnFramesHidden
from kdsl.runtime.vectorcall import Direct, called_directly

if TYPE_CHECKING:
    from xdsl.dialects.builtin import ModuleOp

    from kdsl.compiler.lowered import Lowered
    from kdsl.compiler.program import TracedProgram


class _Keywords(TypedDict, total=False):
    target: Target | None
    rewrites: Iterable[object]
    schedule: Callable[[Any], object] | None
    strict: bool
    checks: bool
    optimise: bool
    cache: bool


@called_directly
class Kernel[**P, R](Direct):
    """A function that is compiled when it is first called with each kind of arguments."""

    # As a slot, `__call__` is the instance's own native entry, with no Python frame in between.
    # The others are slots so that `functools.wraps` does not copy them, which would pass a wrapper off as the kernel.
    __slots__ = ("__call__", "__dict__", "__weakref__", "_dispatcher", "_function", "_options", "_renamed", "py_func")
    __call__: Callable[P, R]

    def __init__(self, function: Callable[P, R], options: Options) -> None:
        if not isinstance(function, FunctionType):
            hint = ": pass its `py_func`" if hasattr(function, "py_func") else ""
            raise TypeError(f"kdsl.kernel takes a Python function, not {function!r}{hint}")
        source_of(function)
        functools.update_wrapper(self, function)
        self.py_func: Callable[P, R] = function
        """The function itself, which CPython runs as it is."""
        self._function, self._options = function, options
        self._dispatcher = Dispatcher(function, functools.partial(_program, function, options), options.target)
        self._renamed: FunctionType | None = None
        self.__call__ = self._first_call

    def _first_call(self, /, *args: P.args, **kwargs: P.kwargs) -> R:
        self.__call__ = self._dispatcher.entry
        self._direct_to(direct_entry(), self._dispatcher.table)
        with OwnFramesHidden():
            return self.__call__(*args, **kwargs)

    @property
    def strict(self) -> bool:
        """A kernel that calls this one becomes strict too."""
        return self._options.strict

    @property
    def __code__(self) -> CodeType:
        """By which caches of results, such as `joblib.Memory`, see that the function has been edited."""
        return self._function.__code__

    def with_options(self, **changes: Unpack[_Keywords]) -> "Kernel[P, R]":
        """A copy with some options changed."""
        return Kernel(self.py_func, self._options.changed(changes))

    def lower(self, /, *args: Any, target: Target | None = None, arch: str | None = None, **kwargs: Any) -> "Lowered":
        """Compile for these arguments and run nothing. `kdsl.spec(dtype, ndim)` may stand for an array."""
        from kdsl.compiler.lowered import Lowered
        from kdsl.compiler.program import TracedProgram

        check_target(target)
        with OwnFramesHidden():
            found = self._dispatcher.specialise(args, kwargs, target)
            program = found.program.traced() if isinstance(found.program, CachedProgram) else found.program
        assert isinstance(program, TracedProgram)
        return Lowered(self._function, program, found, arch)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<kdsl.kernel {self.py_func.__qualname__}>"

    def __copy__(self) -> "Kernel[P, R]":
        return self  # as for a function

    def __deepcopy__(self, memo: object) -> "Kernel[P, R]":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        sources = pickling.sources_to_send(self._function, self._options.rewrites)
        if (found := _named_kernel(self._function)) is None:
            return _restore, (self._function, vars(self._options), sources)
        _, named = found
        changes = {key: value for key, value in vars(self._options).items() if value != getattr(named._options, key)}
        return _restore, (named._stand_in, changes, sources)

    @property
    def _stand_in(self) -> FunctionType:
        """The function's own name leads to the kernel, so pickle cannot refer to it. This copy has a name that works.

        Each pickler then treats it like any function: pickle by reference, cloudpickle by value if it is in `__main__`.
        """
        if self._renamed is None:
            found = _named_kernel(self._function)
            assert found is not None
            stand_in = pickling.renamed(self._function, f"{found[0]}._stand_in")
            vars(stand_in).update(qualified_name=self._function.__qualname__, options=self._options)
            self._renamed = stand_in
        return self._renamed


def _named_kernel(function: FunctionType) -> tuple[str, Kernel[..., Any]] | None:
    """The first kernel of this function that its module has a name for."""
    for name in (function.__qualname__, *function.__globals__):
        found = pickling.look_up(function.__module__, name)
        if type(found) is Kernel and found.py_func is function:
            return name, found
    return None


def _restore(function: FunctionType, changes: dict[str, Any], sources: dict[str, Source]) -> Kernel[..., Any]:
    receive(sources)
    path, _, last = function.__qualname__.rpartition(".")
    if last != "_stand_in":
        return Kernel(function, Options(**changes))
    named = pickling.look_up(function.__module__, path)
    if type(named) is Kernel and named._renamed is function:
        return named.with_options(**changes) if changes else named
    sent = vars(function)
    return Kernel(pickling.renamed(function, sent["qualified_name"]), sent["options"].changed(changes))


def _program(function: FunctionType, options: Options, signature: Signature) -> Program:
    rewrites = {id(each): each for each in (*options.rewrites, *registered_rewrites())}
    options = options.changed({"rewrites": rewrites.values()})
    edits = Edits([*options.rewrites, *filter(None, [options.schedule])])

    def trace() -> "TracedProgram":
        with deep_recursion():  # also while the compiler is imported
            from kdsl.compiler.program import TracedProgram

            return TracedProgram(function, options, signature, edits)

    uses_cache = options.cache and not os.environ.get("KDSL_PRINT_IR")
    program = CachedProgram(function, options, signature, trace) if uses_cache else trace()
    program.reads += tuple(filter(holds, edits.reads))
    return program


@overload
def kernel[**P, R](function: Callable[P, R], /, **options: Unpack[_Keywords]) -> Kernel[P, R]: ...
@overload
def kernel[**P, R](**options: Unpack[_Keywords]) -> Callable[[Callable[P, R]], Kernel[P, R]]: ...
def kernel(function: Any = None, /, **options: Unpack[_Keywords]) -> Any:
    """Compile a function of loops and array expressions. Use it bare, or with options.

    target:   "cpu", "cuda" or "sim"; by default it follows the arguments.
    rewrites: rules, `@kdsl.rewrite` functions, and xDSL's patterns and passes.
    schedule: a function that moves the loops by hand, as docs/schedules.md describes.
    strict:   keep floating-point operations in their order, and unfused.
    checks:   False removes the checks of indices, divisions and conversions.
    optimise: False compiles the code as it is written, on one thread, to tell a fault of the optimiser from others.
    cache:    False neither looks for this kernel on disk nor keeps it there.

    Given a kernel, it is `with_options`.
    """
    chosen = Options().changed(options)
    changes: Any = {name: value for name, value in vars(chosen).items() if name in options}

    def decorate(function: Any) -> Kernel[..., Any]:
        if isinstance(function, Kernel):
            return function.with_options(**changes)
        if isinstance(function, str | list | tuple) or type(function).__module__.startswith("numba.core.typ"):
            raise TypeError(f"kdsl.kernel takes no signature: write `@kdsl.kernel` alone. {NO_SIGNATURES}")
        return Kernel(function, chosen)

    return decorate if function is None else decorate(function)


def parse(text: str) -> "ModuleOp":
    """The module that `lowered.ir(level)` printed."""
    from kdsl.compiler.depth import deep_recursion
    from kdsl.dialects import text as syntax

    with deep_recursion():
        return syntax.parse(text)


def from_ir(text: str, *, target: Target | None = None) -> Callable[..., Any]:
    """A callable from the text of any level, which is called as its kernel was. No rewrite runs on it.

    `target` follows the arguments, or is "cuda" if the text is scheduled for a GPU.
    """
    if not isinstance(text, str):
        raise TypeError(f"kdsl.from_ir takes the text that `lowered.ir(level)` gives, not a {type(text).__name__}")
    check_target(target)
    from kdsl.compiler.from_text import callable_from

    with OwnFramesHidden():
        return _TextKernel(text, target, callable_from(text, target))


class _TextKernel:
    """It travels as its text."""

    __slots__ = ("__call__", "__weakref__", "_target", "_text")
    __call__: Callable[..., Any]

    def __init__(self, text: str, target: Target | None, entry: Callable[..., Any]) -> None:
        self._text, self._target, self.__call__ = text, target, entry

    def __repr__(self) -> str:
        return "<kdsl.from_ir kernel>"

    def __reduce__(self) -> tuple[Any, ...]:
        return functools.partial(from_ir, target=self._target), (self._text,)
