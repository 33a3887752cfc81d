"""The syntax of statements: runs the body of one function."""

import ast
import functools
import itertools
from collections.abc import Sequence

import numpy as np
from xdsl.dialects import scf
from xdsl.dialects.builtin import UnitAttr

from kdsl.dialects import kd
from kdsl.frontend import objects
from kdsl.frontend.expressions import OPERATOR_NAMES, Expressions
from kdsl.frontend.frames import Frame
from kdsl.frontend.liveness import always_jumps, may_jump, names_to_carry, read_by_closures, read_in
from kdsl.frontend.loops import LoopTracer
from kdsl.frontend.merging import UNBOUND
from kdsl.frontend.operators import operate_in_place
from kdsl.frontend.paths import JUMPED, LEFT, NO_JUMP, RESULT, RETURNED, Paths
from kdsl.frontend.printing import message_of
from kdsl.frontend.source import Definition
from kdsl.frontend.values import INT, Array, Scalar, Unusable, Value, describe, number_type
from kdsl.language.errors import CompileError

_KEYWORDS = {ast.ClassDef: "class", ast.ImportFrom: "import", ast.TryStar: "try", ast.AsyncFunctionDef: "async"}
_MOST_NESTED_JUMPS = 12
_carried_names = functools.lru_cache(maxsize=512)(names_to_carry)
_closure_names = functools.lru_cache(maxsize=512)(read_by_closures)


def run_function(frame: Frame, definition: Definition) -> Value:
    """Trace the body with the parameters bound in `frame`, and give what it returns."""
    if isinstance(definition, ast.Lambda):
        return Expressions(frame).evaluate(definition.body)
    frame.variables.update(NO_JUMP)
    end = ast.copy_location(ast.Return(None), definition)
    _Statements(frame, definition).run([*definition.body, end])
    result = frame.variables[RESULT]
    if isinstance(result, Unusable):
        frame.move_to(definition)
        raise CompileError(f"`{definition.name}` returns {result.reason}. Only the types of numbers may differ.")
    return result


class _Statements:
    def __init__(self, frame: Frame, definition: ast.FunctionDef) -> None:
        self._frame, self._t = frame, frame.t
        self._expressions = Expressions(frame)
        self._paths = Paths(frame, _closure_names(definition))
        self._carried = _carried_names(definition)
        self._loops: list[ast.stmt] = []

    def run(self, body: Sequence[ast.stmt]) -> None:
        """What follows a jump nests under it, so a body with many jumps is run in stretches."""
        jumps = [at for at, node in enumerate(body) if may_jump(node)]
        cuts = [0, *jumps[_MOST_NESTED_JUMPS::_MOST_NESTED_JUMPS], len(body)]
        for start, end in itertools.pairwise(cuts):
            self._paths.unless(JUMPED, functools.partial(self._run_stretch, body[start:end]))

    def _run_stretch(self, body: Sequence[ast.stmt]) -> None:
        for at, node in enumerate(body):
            self._frame.move_to(node)
            if isinstance(node, ast.If) and always_jumps(node.body) != always_jumps(node.orelse):
                # Only one arm goes on, so what follows belongs to it and needs no flag.
                arms = [arm if always_jumps(arm) else [*arm, *body[at + 1 :]] for arm in (node.body, node.orelse)]
                return self._if(node, *arms)
            self._statement(node)
            if self._frame.variables[JUMPED] is not False:
                if rest := body[at + 1 :]:
                    self._paths.unless(JUMPED, lambda: self._run_stretch(rest))  # called at once
                return

    def _statement(self, node: ast.stmt) -> None:
        expressions, variables = self._expressions, self._frame.variables
        match node:
            case ast.Pass() | ast.AnnAssign(value=None):
                pass
            case ast.Expr(value):
                expressions.evaluate(value)
            case ast.Assign(targets, value):
                self._assign(node, targets, expressions.evaluate(value))
            case ast.AnnAssign(target, _, ast.expr() as value):
                self._assign(node, [target], expressions.evaluate(value))
            case ast.AugAssign():
                self._augment(node)
            case ast.If(_, then, otherwise):
                self._if(node, then, otherwise)
            case ast.For() | ast.While():
                self._loops.append(node)
                try:
                    LoopTracer(node, self._carried[node], expressions, self._paths, self.run).trace()
                finally:
                    self._loops.pop()
            case ast.Continue():
                variables[JUMPED] = True
            case ast.Break():
                variables.update({JUMPED: True, LEFT: True})
            case ast.Return(value):
                result = None if value is None else expressions.evaluate(value)
                self._frame.variables.update({JUMPED: True, LEFT: True, RETURNED: True, RESULT: result})
            case ast.With(items, body) if all(map(self._only_silences_warnings, items)):
                self._run_stretch(body)
            case ast.Assert(test, message):
                self._assert(node, test, message)
            case ast.Raise(ast.expr() as exception, None | ast.Constant(None)):
                self._raise(node, exception)
            case ast.FunctionDef(name, decorator_list=decorators):
                function = expressions.closure(node)
                for decorator in reversed(decorators):
                    function = self._t.call(expressions.evaluate(decorator), function)
                variables[name] = function
            case ast.Delete(targets) if all(isinstance(target, ast.Name) for target in targets):
                for name in read_in(node):
                    self._frame.read(name)
                    variables[name] = UNBOUND
            case _:
                keyword = _KEYWORDS.get(type(node), "del" if isinstance(node, ast.Delete) else type(node).__name__)
                raise CompileError(f"This `{keyword.lower()}` statement is not supported in a kernel.")

    def _only_silences_warnings(self, item: ast.withitem) -> bool:
        """`np.errstate(divide="ignore")` changes nothing, since a kernel issues none."""
        call, evaluate = item.context_expr, self._expressions.evaluate
        if not isinstance(call, ast.Call) or item.optional_vars or evaluate(call.func) is not np.errstate:
            return False
        return all(evaluate(keyword.value) in ("ignore", "warn", None) for keyword in call.keywords)

    def _if(self, node: ast.If, then: Sequence[ast.stmt], otherwise: Sequence[ast.stmt]) -> None:
        condition = self._expressions.condition(node.test)
        self._frame.move_to(node)
        self._paths.fork(condition, lambda: self.run(then), lambda: self.run(otherwise))
        if isinstance(condition, Scalar) and condition.value in self._t.rare:
            for use in condition.value.uses:
                if isinstance(use.operation, scf.IfOp):
                    use.operation.attributes[kd.RARELY] = UnitAttr()

    def _assign(self, node: ast.Assign | ast.AnnAssign, targets: Sequence[ast.expr], value: Value) -> None:
        for target in targets:
            if isinstance(node.value, ast.BinOp) and isinstance(target, ast.Name) and target.id in read_in(node.value):
                self._check_counter(node, node.value.op, target.id, value)
            self._expressions.assign(target, value)

    def _augment(self, node: ast.AugAssign) -> None:
        t, evaluate, target = self._t, self._expressions.evaluate, node.target

        def updated(current: Value) -> Value:
            operand = evaluate(node.value)
            self._frame.move_to(node)
            return t.written(operate_in_place, OPERATOR_NAMES[type(node.op)], current, operand)

        def still_holds(record: Value, current: Value) -> bool:
            """An array is updated in place, so a record that cannot have changed needs no assignment."""
            return isinstance(current, Array) and not t.may_change(record)

        if isinstance(target, ast.Name):
            value = updated(evaluate(target))
            self._check_counter(node, node.op, target.id, value)
            self._expressions.assign(target, value)
        elif isinstance(target, ast.Attribute):
            owner = evaluate(target.value)
            value = updated(current := objects.get_attribute(t, owner, target.attr))
            if not (still_holds(owner, current) and objects.is_plain_field(t, owner, target.attr)):
                objects.set_attribute(t, owner, target.attr, value)
        else:
            container, key = evaluate(target.value), evaluate(target.slice)
            self._frame.move_to(target)
            value = updated(current := t.written(objects.get_item, container, key))
            is_view = isinstance(container, Array) and type(current) is Array and current.base is container.base
            if not (is_view or (still_holds(container, current) and type(container) in (list, dict))):
                objects.set_item(t, container, key, value)  # else the update in place was all

    def _check_counter(self, node: ast.stmt, operator: ast.operator, name: str, value: Value) -> None:
        old, new = self._frame.variables.get(name), number_type(value)
        counts = isinstance(operator, ast.Add | ast.Sub | ast.Mult) and isinstance(old, Scalar) and old.type == INT
        narrows = new is not None and new.dtype.kind in "iu" and new.dtype.itemsize < 8
        if new and counts and narrows and any(name in self._carried[loop] for loop in self._loops):
            self._frame.move_to(node)
            message = (
                f"`{name}` starts as a Python int, but NumPy makes it {new.dtype} here, so it can wrap. "
                f"Write `int(...)` around what is added to keep it wide, or start from `np.{new.dtype}(...)` to wrap."
            )
            if new.dtype.itemsize < 4:
                raise CompileError(message)
            self._t.wrapping.note_counter(message, self._t.positions)

    def _assert(self, node: ast.Assert, test: ast.expr, message: ast.expr | None) -> None:
        if not __debug__:
            return

        def fail() -> None:
            text, values = message_of(self._t, self._expressions.evaluate(message) if message else "")
            self._frame.move_to(node)
            self._t.fail(AssertionError, text, *values)

        self._paths.fork(self._expressions.condition(test), lambda: None, fail)

    def _raise(self, node: ast.Raise, exception: ast.expr) -> None:
        call = exception if isinstance(exception, ast.Call) else ast.Call(exception, [], [])
        kind = self._expressions.evaluate(call.func)
        self._frame.move_to(node)
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise CompileError(f"`raise` takes an exception class or a call of one, not {describe(kind)}.")
        if len(call.args) > 1 or call.keywords:
            raise CompileError("An exception in a kernel takes one argument at most: its message.")
        text, values = message_of(self._t, self._expressions.evaluate(call.args[0]) if call.args else "")
        self._frame.move_to(node)
        self._t.fail(kind, text, *values)
