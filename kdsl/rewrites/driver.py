"""Runs rewrites on the IR of one level: users' under watch, and the compiler's own as they are."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass
from xdsl.pattern_rewriter import RewritePattern

from kdsl.dialects.functions import functions_of, is_kernel, kernel_of
from kdsl.dialects.locations import UNKNOWN, positions_of
from kdsl.dialects.text import context, is_own
from kdsl.dialects.verifier import InvalidIR, verify
from kdsl.interface.rewrites import LEVELS, Rewrite, Rule, as_rewrite
from kdsl.language.errors import CompileError, RewriteError
from kdsl.rewrites.dead_code import erase_unused
from kdsl.rewrites.user.actions import classes_of, is_bookkeeping, try_function, try_pattern, try_rule
from kdsl.rewrites.user.examples import Example
from kdsl.rewrites.user.firings import Fired, Firing, blame, never_settles, raised
from kdsl.rewrites.user.rules import RuleObserver
from kdsl.rewrites.watching import stepping

_EDITS_PER_OP, _SPARE_EDITS, _MOST_SWEEPS, _MOST_ROUNDS = 20, 1000, 250, 25


def apply_once(root: Operation, function: object) -> bool:
    """Offer each op of the right class to one of the compiler's own `@rewrite` functions."""
    rewrite = as_rewrite(function)
    classes = set(classes_of(rewrite))
    return sum(try_function(rewrite, op) for op in [op for op in root.walk() if type(op) in classes]) > 0


class Rewriting:
    """A kernel's rewrites, and what they have done."""

    def __init__(self, rewrites: Sequence[object]) -> None:
        self._rewrites = list(map(as_rewrite, rewrites))
        self._examples = {each: Example(each) for each in self._rewrites if isinstance(each.action, Rule)}
        self.fired: Fired = {}
        self._introduced: dict[str, Rewrite] = {}  # by the name of an op, the first to make one

    def at(self, *levels: str) -> list[Rewrite]:
        return [rewrite for rewrite in self._rewrites if rewrite.level in levels]

    def observer(self) -> RuleObserver | None:
        examples = [example for rewrite, example in self._examples.items() if rewrite.level == "traced"]
        return RuleObserver(examples, self.fired) if examples else None

    @property
    def reads_traced_ir(self) -> bool:
        return any(rewrite not in self._examples for rewrite in self.at("traced"))

    def apply(self, module: ModuleOp, level: str) -> bool:
        """Each pass runs once, in its turn. The rewrites between passes take turns until none changes anything."""
        rewrites = self.at(level)
        if not rewrites or (level == "traced" and not self.reads_traced_ir):
            return False
        run = _Run(module, level, self._examples, self.fired)
        for is_pass, group in itertools.groupby(rewrites, lambda each: isinstance(each.action, ModulePass)):
            (run.run_passes if is_pass else run.settle)(list(group))
        for op, makers in run.makers.items():
            self._introduced.setdefault(op.name, makers[-1])
        for function in functions_of(module) if run.changed else ():
            erase_unused(function)
        return run.changed

    def refuse_leftovers(self, module: ModuleOp) -> None:
        for op in module.walk() if self._rewrites else ():
            if not is_own(op.name) or op.dialect_name() == "array":  # those are lowered up to `loops`
                maker = self._introduced.get(op.name)
                made = f", which the rewrite {maker.name} made" if maker else ""
                message = f"Nothing has lowered `{op.name}`{made}. Add a rewrite that replaces it."
                raise RewriteError(message, positions_of(op.location))

    @contextmanager
    def answerable(self) -> Iterator[None]:
        """Around a step of the compiler, which may fail on valid IR that it would never have made itself."""
        try:
            yield
        except Exception as error:
            names = dict.fromkeys(firing.name for firing in self.fired)
            if isinstance(error, CompileError | MemoryError) or not names:
                raise
            strangers = ", ".join(f"`{name}`" for name in self._introduced if not is_own(name))
            advice = f" Try lowering {strangers} at an earlier level." if strangers else ""
            summary = str(error).strip().partition("\n")[0]
            message = f"kdsl cannot compile what {', '.join(names)} left ({type(error).__name__}: {summary}).{advice}"
            positions = next((firing.positions for firing in reversed(self.fired) if firing.positions), ())
            raise RewriteError(message, positions) from error


class _Run:
    def __init__(self, module: ModuleOp, level: str, examples: dict[Rewrite, Example], fired: Fired) -> None:
        self._module, self._level, self._examples, self._fired = module, level, examples, fired
        self._known = set(module.walk())
        self._edits_left = _SPARE_EDITS + _EDITS_PER_OP * len(self._known)
        self._interface = _interface(module)
        self._start = positions_of(kernel_of(module).location)
        self._done: set[tuple[Rewrite, Operation]] = set()
        self.makers: dict[Operation, tuple[Rewrite, ...]] = {}
        """For each new op, the rewrites that led to it."""
        self.changed = False

    def run_passes(self, passes: Sequence[Rewrite]) -> None:
        for rewrite in passes:
            before = _outline(self._module)
            try:
                with stepping(rewrite.name, self._module):
                    rewrite.action.apply(context(), self._module)
            except Exception as error:
                raise raised(rewrite, error, "", self._start) from error
            self._review(rewrite, before)

    def settle(self, rewrites: Sequence[Rewrite]) -> None:
        last: Rewrite | None = None  # to have changed something
        for turn, rewrite in enumerate(itertools.cycle(rewrites)):
            if rewrite is last or (last is None and turn == len(rewrites)):
                return
            before, sweeps = _outline(self._module), 0
            with stepping(rewrite.name, self._module):
                while matched := self._sweep(rewrite):
                    last, sweeps = rewrite, sweeps + 1
                    if self._edits_left < 0 or sweeps > _MOST_SWEEPS or turn > _MOST_ROUNDS * len(rewrites):
                        raise never_settles(rewrite, matched.name, positions_of(matched.location))
            self._review(rewrite, before, has_fired=bool(sweeps))

    def _sweep(self, rewrite: Rewrite) -> Operation | None:
        """Returns the last op that it changed."""
        classes, matched = classes_of(rewrite), None
        for op in [op for op in self._module.body.walk() if isinstance(op, classes)]:
            if self._edits_left < 0:
                break
            if op.parent is None or op.get_toplevel_object() is not self._module or (rewrite, op) in self._done:
                continue
            block, previous, following = op.parent, op.prev_op, op.next_op
            positions = positions_of(op.location) or self._start
            try:
                if not self._try(rewrite, op):
                    continue
            except Exception as error:
                raise raised(rewrite, error, op.name, positions) from error
            self._fired[Firing(rewrite.name, self._level, op.name, positions)] = None
            matched, self._edits_left, self.changed = op, self._edits_left - 1, True
            if rewrite.once:
                self._done.add((rewrite, op))
            new = previous.next_op if previous is not None and previous.parent is block else block.first_op
            while new is not None and new is not following:
                self._adopt(new, (*self.makers.get(op, ()), rewrite))
                new = new.next_op
        if matched:
            self._adopt(self._module, (rewrite,))  # what it has put elsewhere
        return matched

    def _try(self, rewrite: Rewrite, op: Operation) -> bool:
        def is_own_output(op: Operation) -> bool:
            return rewrite.once and rewrite in self.makers.get(op, ())

        def may_match(ops: Sequence[Operation]) -> bool:
            # What the user wrote has met the rules already, while it was traced.
            is_new = self._level != "traced" or any(each in self.makers for each in ops)
            return is_new and not any(map(is_own_output, ops))

        if is_own_output(op):
            return False
        if isinstance(rewrite.action, RewritePattern):
            return try_pattern(rewrite, op)
        if self._level == "traced" and op not in self.makers and is_bookkeeping(op):
            return False
        if rewrite in self._examples:
            return try_rule(self._examples[rewrite], op, may_match)
        return try_function(rewrite, op)

    def _adopt(self, root: Operation, makers: tuple[Rewrite, ...]) -> list[Operation]:
        """The ops that are new. One without a location takes that of what follows it, or of what holds it."""
        new = [op for op in root.walk() if op not in self._known]
        self._known.update(new)
        self.makers |= dict.fromkeys(new, tuple(dict.fromkeys(makers)))
        for op in new:
            near: Operation | None = op
            while near is not None and near.location == UNKNOWN:
                near = near.next_op or near.parent_op()
            op.location = UNKNOWN if near is None else near.location
        return new

    def _review(self, rewrite: Rewrite, before: list[object], *, has_fired: bool = False) -> None:
        """A pass does not say what it has changed, and a function or a pattern may edit in place and not say."""
        new = self._adopt(self._module, (rewrite,))
        if not has_fired:
            if before == _outline(self._module):
                return
            for positions in [positions_of(op.location) for op in new] or [self._start]:
                self._fired[Firing(rewrite.name, self._level, "", positions)] = None
        self.changed = True
        try:
            verify(self._module, is_scheduled=LEVELS.index(self._level) >= LEVELS.index("scheduled"))
        except InvalidIR as error:
            what = f"left an invalid {error.op.name}: {error.problem}."
            raise blame(rewrite, what, error.positions or self._start) from None
        if _interface(self._module) != self._interface:
            raise blame(rewrite, "has changed the kernel's name, parameters or results.", self._start)


def _outline(module: ModuleOp) -> list[object]:
    return [
        (op, tuple(op.operands), op.result_types, dict(op.attributes), dict(op.properties), op.parent)
        for op in module.walk()
    ]


def _interface(module: ModuleOp) -> list[object]:
    kernels = [op for op in module.ops if isinstance(op, func.FuncOp) and is_kernel(op)]
    return [(kernel.sym_name, kernel.function_type) for kernel in kernels]
