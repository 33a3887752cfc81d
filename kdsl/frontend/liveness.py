"""Which names a piece of syntax binds, and which of them a loop has to carry."""

import ast
import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_SCOPES = (ast.FunctionDef, ast.Lambda, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_LOOPS = (ast.For, ast.While)


def _walk(nodes: Iterable[ast.AST], skipping: tuple[type, ...]) -> Iterator[ast.AST]:
    pending = list(nodes)
    while pending:
        yield (node := pending.pop())
        if not isinstance(node, skipping):
            pending += ast.iter_child_nodes(node)
        elif isinstance(node, _LOOPS):
            pending += node.orelse  # a jump there belongs to the loop around


def bound_in(nodes: Iterable[ast.AST]) -> set[str]:
    return {
        node.id if isinstance(node, ast.Name) else node.name
        for node in _walk(nodes, _SCOPES)
        if isinstance(node, ast.FunctionDef) or (isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load))
    }


@functools.lru_cache(maxsize=1024)
def locals_of(definition: ast.FunctionDef | ast.Lambda) -> set[str]:
    return bound_in(definition.body if isinstance(definition.body, list) else [definition.body])


def only_augmented_in(nodes: Sequence[ast.AST]) -> set[str]:
    """The names that are bound by nothing but the likes of `+=`, which leave an array the same array."""
    augmented = {node.target for node in _walk(nodes, _SCOPES) if isinstance(node, ast.AugAssign)}
    others = (node for node in _walk(nodes, _SCOPES) if isinstance(node, ast.Name) and node not in augmented)
    return bound_in(augmented) - bound_in(others)


def read_in(*nodes: ast.AST) -> set[str]:
    names = (node for node in _walk(nodes, ()) if isinstance(node, ast.Name))
    return {name.id for name in names if not isinstance(name.ctx, ast.Store)}


def break_in(body: Sequence[ast.stmt]) -> ast.Break | None:
    """One that leaves the loop with this body."""
    return next((node for node in _walk(body, _SCOPES + _LOOPS) if isinstance(node, ast.Break)), None)


def return_in(body: Sequence[ast.stmt]) -> ast.Return | None:
    return next((node for node in _walk(body, _SCOPES) if isinstance(node, ast.Return)), None)


@functools.lru_cache(maxsize=4096)
def may_jump(statement: ast.stmt) -> bool:
    return any(isinstance(node, ast.Return | ast.Break | ast.Continue) for node in _walk([statement], _SCOPES))


def always_jumps(body: Sequence[ast.stmt]) -> bool:
    return bool(body) and isinstance(body[-1], ast.Return | ast.Break | ast.Continue)


def read_by_closures(function: ast.FunctionDef) -> set[str]:
    lazy = (ast.FunctionDef, ast.Lambda, ast.GeneratorExp)
    return read_in(*(node for node in _walk(function.body, lazy) if isinstance(node, lazy)))


def names_to_carry(function: ast.FunctionDef) -> dict[ast.stmt, list[str]]:
    """For each loop, the names that it binds and that a later iteration, or the code after it, may read."""
    liveness = _Liveness(read_by_closures(function))
    liveness.before(function.body, set(), set(), set())
    return liveness.carried


@dataclass
class _Liveness:
    always: set[str]  # closures may read these at any time

    def __post_init__(self) -> None:
        self.carried: dict[ast.stmt, list[str]] = {}
        self._exposed: dict[ast.stmt, set[str]] = {}

    def before(self, body: Sequence[ast.stmt], live: set[str], at_break: set[str], at_next: set[str]) -> set[str]:
        """The names that are live before `body`, given those that are after it and where its jumps lead."""
        for statement in reversed(body):
            match statement:
                case ast.Break():
                    live = at_break
                case ast.Continue():
                    live = at_next
                case ast.Return() | ast.Raise():
                    live = read_in(statement)
                case ast.If(test, then, otherwise):
                    arms = (self.before(arm, live, at_break, at_next) for arm in (then, otherwise))
                    live = read_in(test).union(*arms)
                case ast.With(items, inner):
                    live = read_in(*items) | self.before(inner, live, at_break, at_next)
                case ast.For() | ast.While():
                    live = self._before_loop(statement, live, at_break, at_next)
                case ast.Assign(targets):
                    live = (live - bound_in(targets)) | read_in(statement)
                case ast.AugAssign(target):
                    live = live | bound_in([target]) | read_in(statement)
                case _:
                    live = live | read_in(statement)
        return live

    def _before_loop(
        self, loop: ast.For | ast.While, after: set[str], at_break: set[str], at_next: set[str]
    ) -> set[str]:
        header = loop.target if isinstance(loop, ast.For) else loop.test
        if loop not in self._exposed:
            reads = self.before(loop.body, set(), set(), set())
            self._exposed[loop] = read_in(header) | (reads - bound_in([header]))
        head = self._exposed[loop] | self.before(loop.orelse, after, at_break, at_next)
        self.before(loop.body, head, after, head)
        needed = head | after | self.always | (set() if isinstance(loop, ast.For) else bound_in([header]))
        self.carried[loop] = sorted(bound_in([header, *loop.body]) & needed)
        return head | read_in(loop.iter) if isinstance(loop, ast.For) else head
