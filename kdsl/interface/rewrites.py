"""How users state rewrites. Stating one imports no xDSL, so a kernel that has rules can still come from the disk."""

import functools
import inspect
import linecache
import os
import re
import sys
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, overload

import numpy as np

from kdsl.language.marks import is_primitive, marked
from kdsl.language.sources import signature_of

LEVELS = ("traced", "loops", "scheduled", "split")
_PLACEMENT = "_kdsl_rewrite"
_STOCK = (("xdsl.pattern_rewriter", "RewritePattern"), ("xdsl.passes", "ModulePass"))


@dataclass(frozen=True, eq=False)
class Rule:
    before: Callable[..., Any]
    after: Callable[..., Any]
    when: Callable[..., Any] | None
    arity: int


@dataclass(frozen=True, eq=False)
class Rewrite:
    """A rule, a function of an op, or a stock pattern or pass, and where it runs."""

    action: Any
    name: str
    level: str = "traced"
    once: bool = False
    kinds: tuple[Any, ...] = ()
    """For a function: the classes of op, and the primitives, that it is called for."""

    def __repr__(self) -> str:
        return f"<kdsl rewrite {self.name} at {self.level}>"


def rule(
    before: Callable[..., Any], after: Callable[..., Any], when: Callable[..., Any] | None = None, *, name: str = ""
) -> Rewrite:
    """A rewrite by example: wherever a kernel computes `before(x, ...)`, it computes `after(x, ...)`.

    `when(x, ...)` may turn a match down. Errors and `explain()` use `name`, which by default is the variable's.
    """
    sides = [before, after, *([] if when is None else [when])]
    if not all(map(callable, sides)):
        raise TypeError("kdsl.rule takes functions, as in `kdsl.rule(lambda x: x * 2, lambda x: x + x)`")
    arity = next((count for count in map(_arity, sides) if count is not None), 1)
    for side in sides:
        if isinstance(side, FunctionType):
            try:
                signature_of(side).bind(*range(arity))
            except TypeError:
                raise TypeError(f"each function of a rule must take the same {arity} argument(s)") from None
    return Rewrite(Rule(before, after, when, arity), name or _name_in_caller())


def _arity(function: Callable[..., Any]) -> int | None:
    if isinstance(function, np.ufunc):
        return function.nin
    try:
        parameters = signature_of(function).parameters.values()
    except ValueError:  # some builtins do not say
        return None
    return sum(each.default is each.empty and each.kind < each.VAR_POSITIONAL for each in parameters)


def _name_in_caller() -> str:
    caller = sys._getframe(2)
    file, line = caller.f_code.co_filename, caller.f_lineno
    assigned = re.match(r"\s*(\w+) *= *[\w.]*rule\(", linecache.getline(file, line))
    return assigned[1] if assigned else f"at {os.path.basename(file)}:{line}"


@overload
def rewrite(*, level: str | None = None, once: bool | None = None) -> Callable[[Any], Any]: ...
@overload
def rewrite(action: object, /, *, level: str | None = None, once: bool | None = None) -> Any: ...
def rewrite(action: object = None, /, *, level: str | None = None, once: bool | None = None) -> Any:
    """Make a function a rewrite, or place a rule, an xDSL pattern or an xDSL pass.

    The function takes an op of the class that its first parameter is annotated with, and then the op's operands as
    traced values. It returns what replaces the op, or None.

    level: whose IR it sees; "traced" by default.
    once:  True keeps it from seeing its own output.
    """
    if level not in (None, *LEVELS):
        raise ValueError(f"a level is one of {', '.join(LEVELS)}; not {level!r}")
    if action is None:
        return functools.partial(rewrite, level=level, once=once)
    if isinstance(action, FunctionType) and _PLACEMENT not in vars(action):
        return marked(action, _PLACEMENT, (level or "traced", bool(once), _kinds_of(action)))
    placed = as_rewrite(action)
    return replace(placed, level=level or placed.level, once=placed.once if once is None else once)


def _kinds_of(function: FunctionType) -> tuple[Any, ...]:
    """Found now, since the disk cache does not look at annotations."""
    first = next(iter(signature_of(function).parameters.values()), None)
    stated = inspect.Parameter.empty if first is None else first.annotation
    stated = getattr(stated, "__forward_arg__", stated)
    if isinstance(stated, str):
        stated = eval(stated, function.__globals__, inspect.getclosurevars(function).nonlocals)
    kinds = typing.get_args(stated := getattr(stated, "__value__", stated)) or (stated,)
    operation = _imported([("xdsl.ir", "Operation")])
    if not all(is_primitive(kind) or (isinstance(kind, type) and issubclass(kind, operation)) for kind in kinds):
        raise TypeError(
            f"annotate the first parameter of `{function.__name__}` with the class of op that it rewrites, "
            "as in `op: arith.DivfOp`, or with a primitive"
        )
    return kinds


def _imported(names: Iterable[tuple[str, str]]) -> tuple[type, ...]:
    """Whoever has an instance of one of xDSL's classes has imported it."""
    return tuple(getattr(sys.modules[module], name) for module, name in names if module in sys.modules)


def is_dialect(value: object) -> bool:
    return isinstance(value, _imported([("xdsl.ir", "Dialect")]))


def as_rewrite(given: object) -> Rewrite:
    if isinstance(given, Rewrite):
        return given
    if isinstance(given, FunctionType) and _PLACEMENT in vars(given):
        return Rewrite(given, given.__name__, *vars(given)[_PLACEMENT])
    if isinstance(given, _imported(_STOCK)):
        return Rewrite(given, type(given).__name__)
    if isinstance(given, type) and issubclass(given, _imported(_STOCK)):
        raise TypeError(f"a rewrite is an instance, not a class: write `{given.__name__}()`")
    raise TypeError(
        "a rewrite is a `kdsl.rule`, a function under `@kdsl.rewrite`, or an instance of xDSL's RewritePattern or "
        f"ModulePass; not {given!r}"
    )
