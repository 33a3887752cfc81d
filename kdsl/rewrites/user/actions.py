"""How each kind of rewrite is tried on one op. An action returns whether it changed anything."""

import functools
import traceback
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any

from xdsl.dialects.builtin import IntegerType
from xdsl.ir import Operation, SSAValue
from xdsl.pattern_rewriter import PatternRewriter

from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.opcodes import CASTS, opcode_of
from kdsl.dialects.regions import PrimitiveOp
from kdsl.dialects.types import lanes_of
from kdsl.frontend.context import PathEnds
from kdsl.frontend.primitives import label_of
from kdsl.frontend.values import Scalar, Value
from kdsl.interface.rewrites import Rewrite
from kdsl.language.errors import CompileError
from kdsl.language.sources import signature_of
from kdsl.rewrites.user.calls import Call
from kdsl.rewrites.user.examples import Example
from kdsl.rewrites.user.firings import certain_failure
from kdsl.rewrites.user.lifting import is_number, ufunc_of
from kdsl.rewrites.user.matching import matches
from kdsl.rewrites.user.rules import replacement
from kdsl.rewrites.user.sites import Site
from kdsl.rewrites.user.values import NeedsTracing, guard_holds, unwrapped
from kdsl.rewrites.user.walking import locate, substitute


def try_pattern(rewrite: Rewrite, op: Operation) -> bool:
    rewriter = PatternRewriter(op)
    rewriter.operation_insertion_handler.append(lambda new: locate(new, op))
    rewrite.action.match_and_rewrite(op, rewriter)
    return rewriter.has_done_action


def classes_of(rewrite: Rewrite) -> tuple[type, ...]:
    """Of the ops that it may apply to."""
    return tuple(kind if isinstance(kind, type) else PrimitiveOp for kind in rewrite.kinds) or (Operation,)


def try_function(rewrite: Rewrite, op: Operation) -> bool:
    if isinstance(op, PrimitiveOp) and not any(
        isinstance(op, kind) if isinstance(kind, type) else op.label is label_of(kind) for kind in rewrite.kinds
    ):
        return False
    site, operands, previous = None, list[Any](), op.prev_op
    if _takes_operands(rewrite.action.__code__, rewrite.action):
        operands = (site := Site(op.location)).operands_of(op)
    try:
        try:
            returned = rewrite.action(op, *operands)
        except (AttributeError, TypeError, ValueError) as error:
            *_, (frame, _) = traceback.walk_tb(error.__traceback__)
            if site and frame.f_globals.get("__name__", "").startswith("xdsl."):
                error.add_note("xDSL takes the `.value` of a traced value.")
            raise
        except NeedsTracing:  # it branches on an operand, or calls `math`: trace it like a kernel's helper
            assert site is not None
            site.discard()
            site = Site(op.location)
            returned = site.t.call(rewrite.action, op, *unwrapped(site.operands_of(op)))
        if returned is None:
            return False
        items = list(returned) if isinstance(returned, list | tuple) else [returned]
        if not all(isinstance(item, Operation | SSAValue) for item in items):
            site = site or Site(op.location)
            items = site.place(_ahead_of(op, previous), site.results_of(op, items), _lanes_of_result(op))
        elif site:
            site.place(_ahead_of(op, previous))
        substitute(op, items)
        return True
    except PathEnds:
        assert site is not None
        raise certain_failure(site.t.b) from None
    finally:
        if site:
            site.discard()


def _ahead_of(op: Operation, previous: Operation | None) -> Builder:
    """Before all that has been put between the two, which may use traced values."""
    if op.parent is None:
        raise CompileError("it has taken the op away itself. Return what replaces it instead.")
    b = Builder(op.parent, before=previous.next_op if previous and previous.parent else op.parent.first_op)
    b.location = op.location
    return b


def _lanes_of_result(op: Operation) -> int | None:
    return lanes_of(op.results[0].type) if op.results else None


@functools.lru_cache(maxsize=256)
def _takes_operands(code: object, function: FunctionType) -> bool:
    """By its code too, which may be exchanged."""
    parameters = list(signature_of(function).parameters.values())
    return any(each.default is each.empty and each.kind <= each.VAR_POSITIONAL for each in parameters[1:])


def is_bookkeeping(op: Operation) -> bool:
    """Whether it is integer arithmetic that the frontend made for indices and shapes, which no user wrote."""
    opcode = opcode_of(op)
    on_integers = opcode and opcode not in CASTS and isinstance(op.operands[-1].type, IntegerType)
    return bool(on_integers) and opcode != "select" and kd.DTYPE not in op.attributes


def try_rule(example: Example, op: Operation, may_match: Callable[[Sequence[Operation]], bool]) -> bool:
    """On the scalar arithmetic of the IR. `may_match` is asked about the ops of each match."""
    if ufunc_of(op) is None or not example.is_elementwise:
        return False
    site, ops = Site(op.location), dict[Call, Operation]()

    def call_of(maker: Any) -> Call | None:
        if (name := ufunc_of(maker)) is None or not all(map(is_number, maker.operand_types)):
            return None
        ops[call := Call(name, tuple(site.lifted(operand, maker) for operand in maker.operands))] = maker
        return call

    def source(value: Value) -> Call | None:
        return call_of(site.origin(value).owner) if isinstance(value, Scalar) else None

    try:
        for match in matches(example.pattern, root, source) if (root := call_of(op)) else ():
            if may_match([op, *map(ops.__getitem__, match.inner)]) and guard_holds(site.t, example.rule, match.values):
                new = replacement(site.t, example, match.values, site.stand_in(op.results[0]))
                substitute(op, site.place(Builder.before(op), [new.value], _lanes_of_result(op)))
                return True
        return False
    except PathEnds:
        raise certain_failure(site.t.b) from None
    finally:
        site.discard()
