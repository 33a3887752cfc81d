"""The variables of one call, and where names are found beyond them."""

import ast
import builtins
import inspect
import itertools
from dataclasses import dataclass
from types import FunctionType

from kdsl.frontend.context import Trace
from kdsl.frontend.merging import UNBOUND, Variables
from kdsl.frontend.outside import is_fixed
from kdsl.frontend.source import Definition, position_of
from kdsl.frontend.values import MaybeUnbound, Symbolic, Unusable, Value
from kdsl.interface.program import ABSENT
from kdsl.language.errors import CompileError


class Frame:
    def __init__(self, t: Trace, function: FunctionType, names: set[str], parent: "Frame | None" = None) -> None:
        """`function` is the real function around this scope, and `parent` the scope that it is nested in."""
        self.t, self.function, self.names, self.parent = t, function, names, parent
        self.variables: Variables = {}
        self._callers = t.positions
        self.is_library = function.__globals__.get("__name__", "").startswith(("kdsl.library", "kdsl.random"))

    def nested(self, names: set[str]) -> "Frame":
        """The scope of a comprehension, which is no call of its own."""
        frame = Frame(self.t, self.function, names, self)
        frame._callers = self._callers
        return frame

    def move_to(self, node: ast.stmt | ast.expr) -> None:
        """Errors and ops belong to `node` from here on. In the library, they stay with the user's call."""
        self.t.in_library = self.is_library
        if not self.is_library:
            self.t.move_to((*self._callers, position_of(self.function.__code__.co_filename, node)))

    def mangled(self, attribute: str) -> str:
        """Inside a class, `__name` stands for `_Class__name`."""
        scopes = self.function.__qualname__.split(".")
        classes = [name for name, inner in itertools.pairwise(scopes) if "<locals>" not in (name, inner)]
        is_private = attribute.startswith("__") and not attribute.endswith("__")
        return f"_{classes[-1].lstrip('_')}{attribute}" if is_private and classes else attribute

    def read(self, name: str) -> Value:
        if name not in self.names:
            return self.parent.read(name) if self.parent else self._read_outside(name)
        value = self.variables.get(name, UNBOUND)
        unbound = f"cannot access local variable '{name}' where it is not associated with a value"
        if value is UNBOUND:
            self.t.fail(UnboundLocalError, unbound)
        if isinstance(value, MaybeUnbound):
            self.t.check(value.is_bound, UnboundLocalError, unbound)
            value = value.value
        if isinstance(value, Unusable):
            raise CompileError(f"`{name}` cannot be read here: it is {value.reason}.")
        return value

    def _read_outside(self, name: str) -> Value:
        function, outside = self.function, self.t.outside
        fixed = is_fixed(function.__globals__.get("__name__", ""))
        if name in function.__code__.co_freevars:
            assert function.__closure__ is not None
            cell = function.__closure__[function.__code__.co_freevars.index(name)]
            try:
                return cell.cell_contents if fixed else outside.adopt(outside.watch(cell, "cell_contents"), name)
            except ValueError:
                raise CompileError(f"NameError: `{name}` has no value yet") from None
        value = function.__globals__.get(name, ABSENT) if fixed else outside.read(function.__globals__, name)
        if value is ABSENT and (value := getattr(builtins, name, ABSENT)) is ABSENT:
            raise CompileError(f"NameError: name '{name}' is not defined")
        return value


@dataclass(frozen=True, eq=False)
class Closure(Symbolic):
    """A `def` or `lambda` inside a kernel."""

    definition: Definition
    frame: Frame
    signature: inspect.Signature
