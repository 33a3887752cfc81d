"""The syntax of expressions. What each operation means is decided elsewhere."""

import ast
import inspect
from collections.abc import Iterator, Sequence
from dataclasses import replace
from operator import contains as contains_known

import numpy as np

from kdsl.dialects.locations import suggest_name
from kdsl.frontend import objects
from kdsl.frontend.collecting import Collector, as_array, collector_for
from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import truth
from kdsl.frontend.evaluation import evaluate_known, refuse_own_methods, run_python, special_method
from kdsl.frontend.frames import Closure, Frame
from kdsl.frontend.liveness import bound_in
from kdsl.frontend.merging import Variables, choose
from kdsl.frontend.operators import is_same, negation, operate
from kdsl.frontend.source import Definition
from kdsl.frontend.streams import Filtered, Stream, items_of, stream_of, unrolled_indices
from kdsl.frontend.text import Text, formatted
from kdsl.frontend.values import Array, Pointer, Scalar, Value, describe, is_known
from kdsl.language.errors import CompileError
from kdsl.library.builtins import contains

OPERATOR_NAMES: dict[type[ast.AST], str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.Pow: "pow",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.MatMult: "matmul",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
}
_Comprehension = ast.ListComp | ast.SetComp | ast.DictComp | ast.GeneratorExp


def _beside_none(x: Value, y: Value) -> Pointer | None:
    """The result of a C function that is None if it is null, where it is compared with None."""
    other = y if x is None else x if y is None else None
    return other if isinstance(other, Pointer) and other.role == "int or None" else None


class Expressions:
    def __init__(self, frame: Frame) -> None:
        self.frame, self.t = frame, frame.t

    def evaluate(self, node: ast.expr) -> Value:
        t, at = self.t, self.frame.move_to
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                at(node)
                return self.frame.read(name)
            case ast.BinOp(left, operator, right):
                return t.written(operate, OPERATOR_NAMES[type(operator)], *self._operands(node, left, right))
            case ast.UnaryOp(ast.Not(), operand):
                return negation(t, self.condition(operand))
            case ast.UnaryOp(operator, operand):
                return t.written(operate, OPERATOR_NAMES[type(operator)], *self._operands(node, operand))
            case ast.BoolOp(operator, operands):
                return self._short_circuit(node, isinstance(operator, ast.And), operands, as_condition=False)
            case ast.Compare(left, operators, rights):
                return self._comparison(node, self.evaluate(left), list(zip(operators, rights, strict=True)))
            case ast.IfExp(test, yes, no):
                return self._choose(node, self.condition(test), lambda: self.evaluate(yes), lambda: self.evaluate(no))
            case ast.Attribute(owner, name):
                return t.written(objects.get_attribute, *self._operands(node, owner), self.frame.mangled(name))
            case ast.Subscript(container, key):
                return t.written(objects.get_item, *self._operands(node, container, key))
            case ast.Slice():
                return slice(*(part and self.evaluate(part) for part in (node.lower, node.upper, node.step)))
            case ast.Call():
                return self._call(node)
            case ast.Tuple(items):
                return tuple(self._spread(items))
            case ast.List(items):
                return t.fresh(self._spread(items))
            case ast.Set(items):
                return frozenset(self._known(node, self._spread(items), "The items of a set"))
            case ast.Dict(keys, values):
                return t.fresh(self._dictionary(node, keys, values))
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                return self._comprehension(node)
            case ast.Lambda():
                return self.closure(node)
            case ast.NamedExpr(target, value) if target.id in self.frame.names:
                self.assign(target, result := self.evaluate(value))
                return result
            case ast.JoinedStr(parts):
                return Text.join(map(self.evaluate, parts))
            case ast.FormattedValue(value, conversion, specification):
                shown, how = self._operands(node, value, specification or ast.Constant(""))
                return formatted(t, shown, "" if conversion < 0 else chr(conversion), how)
        at(node)
        raise CompileError(f"This kind of expression ({type(node).__name__}) is not supported in a kernel.")

    def condition(self, node: ast.expr) -> bool | Scalar:
        """Where only the truth counts, the operands of `and` and `or` need no common type."""
        if isinstance(node, ast.BoolOp):
            return truth(
                self.t, self._short_circuit(node, isinstance(node.op, ast.And), node.values, as_condition=True)
            )
        return truth(self.t, *self._operands(node, node))

    def assign(self, target: ast.expr, value: Value) -> None:
        match target:
            case ast.Name(name):
                if isinstance(value, Scalar) and not self.frame.is_library:
                    suggest_name(value.value, name)
                elif type(value) is Array and value.view is None and not self.frame.is_library:
                    suggest_name(value.base, name)
                self.frame.variables[name] = value
            case ast.Subscript(container, key):
                objects.set_item(self.t, *self._operands(target, container, key), value)  # type: ignore[call-arg]
            case ast.Attribute(owner, name):
                objects.set_attribute(self.t, *self._operands(target, owner), self.frame.mangled(name), value)  # type: ignore[call-arg]
            case ast.Tuple(targets) | ast.List(targets):
                self.frame.move_to(target)
                for inner, item in zip(targets, self._unpack(targets, value), strict=True):
                    self.assign(inner.value if isinstance(inner, ast.Starred) else inner, item)

    def closure(self, node: Definition) -> Closure:
        arguments, kinds = node.args, inspect.Parameter
        positional = [(arg, kinds.POSITIONAL_ONLY) for arg in arguments.posonlyargs]
        declared = [*positional, *((arg, kinds.POSITIONAL_OR_KEYWORD) for arg in arguments.args)]
        defaults = [*[None] * (len(declared) - len(arguments.defaults)), *arguments.defaults, None]
        declared += [(arguments.vararg, kinds.VAR_POSITIONAL), *((a, kinds.KEYWORD_ONLY) for a in arguments.kwonlyargs)]  # type: ignore[list-item]
        declared.append((arguments.kwarg, kinds.VAR_KEYWORD))  # type: ignore[arg-type]
        parameters = [
            kinds(arg.arg, kind, default=kinds.empty if default is None else self.evaluate(default))
            for (arg, kind), default in zip(declared, [*defaults, *arguments.kw_defaults, None], strict=True)
            if arg
        ]
        return Closure(node, self.frame, inspect.Signature(parameters))

    def _operands(self, node: ast.expr, *operands: ast.expr) -> list[Value]:
        values = [self.evaluate(operand) for operand in operands]
        self.frame.move_to(node)
        return values

    def _known(self, node: ast.expr, values: list[Value], what: str) -> list[Value]:
        self.frame.move_to(node)
        if not is_known(values):
            raise NeedsConstant(f"{what} must be known at compile time.")
        refuse_own_methods(values)
        return values

    def _spread(self, nodes: Sequence[ast.expr]) -> list[Value]:
        values = []
        for node in nodes:
            starred = isinstance(node, ast.Starred)
            values += items_of(self.t, *self._operands(node, node.value)) if starred else [self.evaluate(node)]  # type: ignore[attr-defined]
        return values

    def _dictionary(self, node: ast.expr, keys: Sequence[ast.expr | None], values: Sequence[ast.expr]) -> Variables:
        result: Variables = {}
        for key, value in zip(keys, values, strict=True):
            if key is None:
                run_python(self.t, result.update, self.evaluate(value))
            else:
                (known,) = self._known(node, [self.evaluate(key)], "The keys of a dict")
                result[known] = self.evaluate(value)
        return result

    def _unpack(self, targets: Sequence[ast.expr], value: Value) -> list[Value]:
        t = self.t
        star = next((at for at, target in enumerate(targets) if isinstance(target, ast.Starred)), None)
        stream = stream_of(t, value)
        if star is None and isinstance(stream.upper, Scalar) and stream.lower == 0:
            fits = t.b.op("eq", stream.upper.value, len(targets))
            t.check(fits, ValueError, f"cannot unpack {{}} values into {len(targets)} names", stream.upper.value)
            stream = replace(stream, upper=len(targets))
        items = items_of(t, stream)
        if star is not None and len(items) >= len(targets) - 1:
            end = len(items) - (len(targets) - 1 - star)
            items[star:end] = [t.fresh(items[star:end])]
        if len(items) != len(targets):
            t.fail(ValueError, f"cannot unpack {len(items)} values into {len(targets)} names")
        return items

    def _call(self, node: ast.Call) -> Value:
        function, first = self.evaluate(node.func), node.args[0] if node.args else None
        if isinstance(first, ast.ListComp) and (collect := collector_for(function)):
            args = [self._comprehension(first, collect), *self._spread(node.args[1:])]
        else:
            args = self._spread(node.args)
        keys = [keyword.arg and ast.Constant(keyword.arg) for keyword in node.keywords]
        kwargs = self._dictionary(node, keys, [keyword.value for keyword in node.keywords])  # type: ignore[arg-type]
        self.frame.move_to(node)
        return self.t.written(Trace.call, function, *args, **kwargs)

    def _choose(self, node: ast.expr, condition: bool | Scalar, *arms: Value) -> Value:
        self.frame.move_to(node)
        before = dict(self.frame.variables)
        result = choose(self.t, condition, *arms)
        if isinstance(condition, Scalar) and any(before.get(n) is not v for n, v in self.frame.variables.items()):
            raise CompileError("A `:=` that only some runs reach is not supported. Use an `if` statement.")
        return result

    def _short_circuit(self, node: ast.expr, is_and: bool, operands: Sequence[ast.expr], as_condition: bool) -> Value:
        first = self.condition(operands[0]) if as_condition else self.evaluate(operands[0])
        if len(operands) == 1:
            return first
        settled = (not is_and) if as_condition else first
        arms = (lambda: self._short_circuit(node, is_and, operands[1:], as_condition), lambda: settled)
        return self._choose(node, truth(self.t, first), *(arms if is_and else arms[::-1]))

    def _comparison(self, node: ast.expr, left: Value, rest: list[tuple[ast.cmpop, ast.expr]]) -> Value:
        operator, (right,) = rest[0][0], self._operands(node, rest[0][1])
        if isinstance(operator, ast.Is | ast.IsNot | ast.Eq | ast.NotEq) and (pointer := _beside_none(left, right)):
            result: Value = (
                negation(self.t, pointer) if isinstance(operator, ast.Is | ast.Eq) else truth(self.t, pointer)
            )
        elif isinstance(operator, ast.Is | ast.IsNot):
            result = is_same(left, right) == isinstance(operator, ast.Is)
        elif isinstance(operator, ast.In | ast.NotIn):
            if method := special_method(self.t, right, "contains"):
                found = truth(self.t, self.t.call(method, right, left))
            elif isinstance(right, Array):
                found = truth(self.t, self.t.call(np.any, operate(self.t, "eq", right, left)))
            elif is_known(left) and (isinstance(right, dict) or is_known(right)):
                found = evaluate_known(self.t, contains_known, [*right] if isinstance(right, dict) else right, left)
            else:
                found = self.t.call(contains, right, left)
            result = found if isinstance(operator, ast.In) else negation(self.t, found)
        else:
            result = self.t.written(operate, OPERATOR_NAMES[type(operator)], left, right)
        if len(rest) == 1:
            return result
        holds = truth(self.t, result)
        return self._choose(node, holds, lambda: self._comparison(node, right, rest[1:]), lambda: result)

    def _comprehension(self, node: _Comprehension, collect: Collector | None = None) -> Value:
        t, first = self.t, node.generators[0]
        inner = Expressions(self.frame.nested(bound_in(generator.target for generator in node.generators)))
        stream = stream_of(t, *self._operands(first.iter, first.iter))
        collect = None if first.ifs or is_known((stream.lower, stream.upper)) else collect
        is_lazy = len(node.generators) == 1 and (collect or isinstance(node, ast.GeneratorExp))
        if is_lazy and isinstance(node, ast.GeneratorExp | ast.ListComp):

            def item(k: Value) -> Value:
                inner.assign(first.target, stream.item(k))
                nests = collect is as_array and isinstance(node.elt, ast.ListComp)
                return inner._comprehension(node.elt, collect) if nests else inner.evaluate(node.elt)  # type: ignore[arg-type]

            def keeps(k: Value) -> bool | Scalar:
                inner.assign(first.target, stream.item(k))
                return inner.condition(ast.copy_location(ast.BoolOp(ast.And(), first.ifs), first.ifs[0]))

            if collect:
                return collect(t, replace(stream, item=item, is_range=False))
            if first.ifs:
                return Filtered(replace(stream, item=keeps, once=t.path), lambda: inner.evaluate(node.elt), item)
            return replace(stream, item=item, once=t.path, is_range=False)
        bindings = inner._bindings(node.generators, stream)
        if isinstance(node, ast.GeneratorExp):
            states = [dict(inner.frame.variables) for _ in bindings]

            def nth(k: int) -> Value:
                inner.frame.variables = states[k]
                return inner.evaluate(node.elt)

            return Stream(0, len(states), nth, unrolled=True, once=t.path)
        if isinstance(node, ast.DictComp):
            key, value = (None, node.key) if node.value is None else (node.key, node.value)  # `{**each for ...}`
            entries = [inner._dictionary(node, [key], [value]) for _ in bindings]
            return t.fresh({key: value for entry in entries for key, value in entry.items()})
        items = [item for _ in bindings for item in inner._spread([node.elt])]
        return t.fresh(items) if isinstance(node, ast.ListComp) else frozenset(self._known(node, items, "The items"))

    def _bindings(self, generators: Sequence[ast.comprehension], stream: Stream) -> Iterator[None]:
        """Yields once for each element, with the comprehension's variables set."""
        for k in unrolled_indices(self.t, stream):
            self.assign(generators[0].target, stream.item(k))
            if not all(map(self._filter, generators[0].ifs)):
                continue
            if len(generators) == 1:
                yield
            else:
                yield from self._bindings(generators[1:], stream_of(self.t, self.evaluate(generators[1].iter)))

    def _filter(self, test: ast.expr) -> bool:
        holds = self.condition(test)
        if isinstance(holds, Scalar):
            raise NeedsConstant(f"A comprehension cannot filter on {describe(holds)}. Write a `for` loop.")
        return holds
