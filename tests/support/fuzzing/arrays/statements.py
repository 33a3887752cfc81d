"""Writes the statements of an array program, each as a list of lines."""

import re
from collections import Counter

import numpy as np

from fuzzing.arrays.draft import Scope, Value
from fuzzing.arrays.expressions import Expressions
from fuzzing.arrays.extents import ONE, THREE, length_of, spelled
from fuzzing.scalars import kind_of, spelling
from fuzzing.statements import indented

_SHRINKING = ("{0}[1:]", "{0}[1:] + {0}[:-1]", "{0}[::2]", "{0}[:-1][::-1].copy()", "{0}[1::2] - {0}[:-1:2]")


class Statements:
    def __init__(self, draft):
        self._draft, self._choose, self._expressions = draft, draft.choices, Expressions(draft)
        self._views, self._any, self._held = self._expressions.views, self._expressions.any, self._expressions.held
        self._early_returns = {}  # by a placeholder for their results, which are not known yet

    def body(self):
        draft, choose = self._draft, self._choose
        scope, lines = Scope(), []
        while draft.statements_left > 0:
            lines += self._statement(scope)
        mentions = Counter(re.findall(r"\w+", " ".join(lines)))
        results = [each for each in scope.variables[-4:] if choose.chance(25 if mentions[each.text] > 1 else 90)]
        if not (results or draft.written) or choose.chance(55):
            results.append(self._held(scope, draft.shape(scope), self._dtype(scope)))
        for placeholder, inner in self._early_returns.items():
            early = spelled(self._expressions.result(inner, like) for like in results)
            lines = [line.replace(placeholder, early) for line in lines]
        return [*(draft.fix_sizes() if choose.chance(25) else ()), *lines, f"return {spelled(results)}"]

    def _statement(self, scope):
        self._draft.statements_left -= 1
        nests = self._draft.statements_left > 0 and len(scope.repeats) < 2
        usual = {
            self._define: 8 if scope.repeats else 30,
            self._write: 30,
            self._rebind: (30 if scope.repeats else 6) * bool(scope.rebindable),
            self._accumulate: 25 * bool(scope.accumulators),
            self._threads_loop: 15 * scope.in_block,
        }
        others = {
            self._write_some: 6,
            self._element_loop: 6 * (len(scope.repeats) < 2),
            self._loop: 14 * nests,
            self._parallel_loop: 10 * nests,
            self._shrinking_loop: 3 * nests,
            self._branch: 6 * nests,
            self._helper: 3 * nests,
            self._computation: 3 * (nests and not scope.repeats),
            self._jump: (6 if scope.repeats else 2) * bool(scope.jumps),
        }
        return self._draft.form(usual, others)(scope)

    def _block(self, scope):
        lines = self._statement(scope)
        while self._draft.statements_left > 0 and self._choose.chance(55):
            lines += self._statement(scope)
        return indented(lines)

    def _dtype(self, scope):
        known = [each.dtype for each in self._draft.visible(scope) if each.dtype is not np.bool_]
        return self._draft.recent(known) if known and self._choose.chance(75) else self._draft.dtype()

    def _bind(self, scope, value, rebindable, prefix="v"):
        name = self._draft.name(prefix if value.shape else "s")
        same_strides = value.same_strides and not rebindable
        scope.variables.append(value._replace(text=name, owners=value.owners | {name}, same_strides=same_strides))
        scope.rebindable.extend(scope.variables[-1:] * rebindable)
        return [f"{name} = {value}"]

    def _define(self, scope):
        draft, choose = self._draft, self._choose
        shape, dtype = () if choose.chance(10) else draft.shape(scope), self._dtype(scope)
        if shape and choose.chance(8):
            return self._define_shorter(scope, shape, dtype)
        rebindable = choose.chance(65)
        value = self._held(scope, shape, np.bool_ if choose.chance(5) else dtype, writable=rebindable)
        return self._bind(scope, value, rebindable)

    def _define_shorter(self, scope, shape, dtype):
        source = self._held(scope, shape, dtype, 1)
        if self._choose.chance(60):
            value = Value(f"{source}[{self._any(scope, shape[:1], np.bool_, 1)}]", dtype, shape)
        else:
            other = self._held(scope, (self._draft.shorter(scope, shape[0]), *shape[1:]), dtype, 1)
            text = f"{source} if {self._expressions.condition(scope)} else {other}"
            value = Value(text, dtype, shape, source.owners | other.owners, source.writable and other.writable)
        return self._bind_shorter(scope, value)

    def _bind_shorter(self, scope, value):
        lines, bound = self._bind(scope, value, rebindable=False), scope.variables.pop()
        shape = (length_of(bound, bound.shape[0]), *bound.shape[1:])
        scope.variables.append(bound._replace(shape=shape, same_strides=False))
        return lines

    def _rebind(self, scope):
        choose, old = self._choose, self._draft.recent(scope.rebindable)
        alike = [each for each in scope.rebindable if each is not old and each[1:3] == old[1:3]]
        if alike and choose.chance(60):
            other = choose.pick(alike)
            new = self._held(scope, old.shape, old.dtype, writable=True) if choose.chance(30) else old
            return [f"{old}, {other} = {other}, {new}"]
        new = self._held(scope, old.shape, old.dtype, choose.below(2), writable=True)
        if old.text not in new.text and kind_of(old.dtype) != "b" and choose.chance(60):
            return [f"{old} = {new} {choose.pick('+-')} {self._views.of(scope, old, old.shape)}"]
        return [f"{old} = {new}"]

    def _target(self, scope, shape=None):
        """A view to write, and the lines that must come first."""
        draft, choose = self._draft, self._choose
        known = [each for each in draft.visible(scope) if each.writable and each.shape]
        if shape is None and known and (scope.parallel or choose.chance(80)):
            source = draft.recent(known)
            shape = list(source.shape)
            if len(shape) > 1 and choose.chance(50 if scope.counters else 12):
                del shape[choose.below(len(shape))]
            target = self._views.of(
                scope, source, draft.part(scope, shape) if choose.chance(30 if draft.plain else 50) else tuple(shape)
            )
        else:
            target = self._views.any(scope, shape or draft.shape(scope), self._dtype(scope))
        if target.may_be_copy or not (target.writable and target.owners):
            lines = self._bind(scope, Value(f"{target}.copy()", target.dtype, target.shape), rebindable=False)
            return scope.variables[-1], lines
        draft.note_write(target)
        return target, []

    def _operator(self, dtype):
        return self._choose.pick(("=", "|=", "^=") if dtype is np.bool_ else ("=", "=", "=", "+=", "+=", "-=", "*="))

    def _write(self, scope):
        choose, (target, lines) = self._choose, self._target(scope)
        value = self._expressions.operand(scope, target.shape, target.dtype, choose.chance(30))
        if choose.chance(8) and target.dtype is not np.bool_:
            other = self._expressions.operand(scope, target.shape, target.dtype, 1)
            where = f", where={self._any(scope, target.shape, np.bool_, 2)}" if choose.chance(25) else ""
            return [*lines, f"np.{choose.pick(('add', 'subtract', 'multiply'))}({value}, {other}, out={target}{where})"]
        operator = self._operator(target.dtype)
        is_bare = operator != "=" and (target.text.endswith("]") or target in scope.rebindable)
        return [*lines, f"{target}{'' if is_bare else choose.pick(('[:]', '[...]'))} {operator} {value}"]

    def _write_some(self, scope):
        target, lines = self._target(scope)
        return [*lines, *self._write_picked(scope, target, self._operator(target.dtype))]

    def _write_picked(self, scope, target, operator):
        """Through a mask, or an array of indices."""
        choose, shape, dtype, lines = self._choose, target.shape, target.dtype, []
        if shape[0].whole is None and choose.chance(45):
            count = self._draft.extent(scope)
            key = self._expressions.indices(scope, (count,), shape[0], 1)
            value = self._expressions.operand(scope, (count, *shape[1:]), dtype, 1)
            if dtype is not np.bool_ and choose.chance(35):  # `at` does not read its operands first, so they are new
                return [f"np.add.at({target}, ({key}).copy(), {value} + 1)"]
        else:
            lines += self._bind(scope, self._held(scope, shape[: choose.between(1, len(shape))], np.bool_, 1), False)
            key = scope.variables[-1]
            sources = [self._any(scope, shape, dtype, 1) for _ in range(choose.below(3))]
            value = " ^ " if dtype is np.bool_ else " - "
            value = value.join(f"{source}[{key}]" for source in sources) or self._any(scope, (), dtype, 2)
        return [*lines, f"{target}[{key}] {operator} {value}"]

    def _accumulate(self, scope):
        total = self._choose.pick(scope.accumulators)
        if total.shape and self._choose.chance(40):
            return self._write_picked(scope, total, "+=")
        return [f"{total} += {self._expressions.operand(scope, total.shape, total.dtype, 0)}"]

    def _element_loop(self, scope):
        target, lines = self._target(scope)
        key = [self._draft.name("i") for _ in target.shape]
        value = self._any(scope.in_loops(target.shape, key), (), target.dtype, 1)
        nest = [f"{target}[{', '.join(key)}] {self._operator(target.dtype)} {value}"]
        for counter, extent in reversed(list(zip(key, target.shape, strict=True))):
            nest = [f"for {counter} in {self._range(extent)}:", *indented(nest)]
        return [*lines, *nest]

    def _threads_loop(self, scope):
        """It fills a new array, so that it can read any other."""
        shape, dtype = self._draft.shape(scope), self._dtype(scope)
        key = [self._draft.name("i") for _ in shape]
        value = self._any(scope.in_loops(shape, key).in_parallel(), (), dtype, 1)
        new = Value(
            f"{self._choose.pick(('kdsl.shared', 'np.empty'))}({spelled(shape)}, {spelling(dtype)})", dtype, shape
        )
        lines, key = self._bind(scope, new, rebindable=True), spelled(key)
        return [*lines, f"for {key} in kdsl.threads({spelled(shape)}):", f"    {scope.variables[-1]}[{key}] = {value}"]

    def _range(self, extent):
        forms = {"range({})": 12, "range(1, {})": 2, "range({} - 1, -1, -1)": 2, "range(0, {}, 3)": 1}
        return self._choose.weighted(forms).format(extent)

    def _loop(self, scope):
        draft, choose = self._draft, self._choose
        lines, counter = [], draft.name("i")
        if choose.chance(60):  # something to carry, perhaps twice over to be swapped
            shape, dtype = draft.shape(scope), self._dtype(scope)
            for _ in range(choose.between(1, 2)):
                lines += self._bind(scope, self._held(scope, shape, dtype, 2, writable=True), rebindable=True)
        if choose.chance(15):
            inner, test = scope.in_loop(THREE), self._any(scope, (), np.bool_, 1)
            header = [f"{counter} = 0", f"while {counter} < 3 and ({counter} < 1 or {test}):"]
            return [*lines, *header, *indented([f"{counter} += 1"]), *self._block(inner)]
        if choose.chance(50):
            steps = choose.pick((2, 3, draft.integer(), "min(n, 5)"))
            return [*lines, f"for {counter} in range({steps}):", *self._block(scope.in_loop(THREE))]
        extent = draft.extent(scope)
        return [*lines, f"for {counter} in {self._range(extent)}:", *self._block(scope.in_loop(extent, counter))]

    def _parallel_loop(self, scope):
        """Each iteration owns a row, whose name starts with `w`, and may add to one total. The audit relies on that."""
        draft, choose = self._draft, self._choose
        shape, counter = draft.shape(scope), draft.name("i")
        shape = shape if len(shape) > 1 else (draft.extent(scope), *shape)
        target, lines = self._target(scope, shape)
        totals = []
        if choose.chance(40):
            own, dtype = choose.pick(((), shape[1:], shape[1:])), spelling(target.dtype)
            zero = f"np.zeros({spelled(own)}, {dtype})" if own else f"{dtype}(0)"
            lines += self._bind(scope, Value(zero, target.dtype, own), rebindable=False)
            totals = scope.variables[-1:]
        written = target.owners.union(*(total.owners for total in totals))
        in_block = not scope.parallel and choose.chance(35)
        inner = scope.in_loop(shape[0], counter).in_parallel(written)
        inner = inner.inner(accumulators=tuple(totals), in_block=in_block)
        first = self._bind(inner, Value(f"{target}[{counter}]", target.dtype, shape[1:]), False, prefix="w")
        row, block = inner.variables[-1], self._block(inner)
        last = [f"{row}[...] {self._operator(row.dtype)} {self._any(inner, row.shape, row.dtype)}"] * choose.chance(70)
        header = f"for {counter} in kdsl.{'blocks' if in_block else 'parallel'}({shape[0]}):"
        return [*lines, header, *indented(first), *block, *indented(last)]

    def _shrinking_loop(self, scope):
        shape = tuple(extent for extent in self._draft.shape(scope) if extent is not ONE) or (THREE,)
        lines = self._bind_shorter(scope, self._held(scope, shape, self._dtype(scope), 1, writable=True))
        name, inner = scope.variables[-1], scope.in_loop(THREE)
        inner = inner.inner(jumps=tuple(jump for jump in inner.jumps if jump != "continue"))
        step = f"{name} = {self._choose.pick(_SHRINKING).format(name)}"
        return [*lines, f"while len({name}) > max({shape[0]} - 4, 1):", *self._block(inner), *indented([step])]

    def _branch(self, scope):
        lines = [f"if {self._expressions.condition(scope)}:", *self._block(scope.inner())]
        return [*lines, "else:", *self._block(scope.inner())] if self._choose.chance(40) else lines

    def _jump(self, scope):
        jump = self._choose.pick(scope.jumps)
        if jump == "return":
            self._early_returns[placeholder := f"<{self._draft.name('results')}>"] = scope.inner()
            jump = f"return {placeholder}"
        return [f"if {self._expressions.condition(scope)}:", *indented([jump])]

    def _helper(self, scope):
        """It writes only its parameters, and is called at once and perhaps again."""
        draft, choose = self._draft, self._choose
        shape, dtype, inner = draft.shape(scope), self._dtype(scope), scope.in_parallel()
        parameters = [Value(name, dtype, shape, frozenset({name})) for name in (draft.name("x"), draft.name("x"))]
        inner.variables.extend(parameters)
        lines = self._block(inner)
        results = [self._held(inner, shape, dtype, 1) for _ in range(1 + choose.chance(40))]
        for early in results[1:]:
            lines += indented([f"if {self._expressions.condition(inner)}:", *indented([f"return {early}"])])
        owners = frozenset().union(*(result.owners for result in results))
        helper = Value(draft.name("h"), dtype, shape, owners, all(result.writable for result in results))
        lines = [f"def {helper}{spelled(parameters)}:", *lines, *indented([f"return {results[0]}"])]
        scope.helpers.append((helper, parameters))
        return [*lines, *self._bind(scope, self._expressions.call(scope, helper, parameters, 2), rebindable=False)]

    def _computation(self, scope):
        """`kdsl.compute` with a function that has statements, and arrays of its own."""
        draft = self._draft
        shape, dtype, name, counter = (draft.extent(scope),), self._dtype(scope), draft.name("h"), draft.name("j")
        inner = scope.in_loop(shape[0], counter).in_parallel()
        block = indented(self._define(inner)) + self._block(inner)
        lines = [f"def {name}({counter}):", *block, *indented([f"return {self._any(inner, (), dtype)}"])]
        value = Value(f"kdsl.compute({shape[0]}, {name}, {spelling(dtype)})", dtype, shape)
        return [*lines, *self._bind(scope, value, rebindable=False)]
