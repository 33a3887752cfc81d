"""Checks IR that kdsl did not make itself: xDSL's own checks, and those that it leaves out."""

from collections.abc import Iterator, Sequence

from xdsl.dialects import func, scf
from xdsl.dialects.builtin import IndexType, IntegerType, ModuleOp, i1, i64
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.traits import IsTerminator, NoTerminator

from kdsl.dialects import array, kd, launch, simd
from kdsl.dialects.locations import positions_of
from kdsl.dialects.opcodes import CASTS, COMPARISONS, integer_of, opcode_of
from kdsl.dialects.regions import Labelled
from kdsl.dialects.structure import Loop, blocks_of, sources, terminator
from kdsl.dialects.types import ArrayType, array_type, bit_width, element_of, is_float, lanes_of
from kdsl.language.errors import CompileError

Problems = Iterator[str]
Types = Sequence[Attribute]
_AFTER_SCHEDULING = frozenset({"simd", "launch", "device", "tile", "packed", "gpu"})
_ON_INTEGERS = frozenset({"floormod", "usually", "extent", "bound", "meet", "stretch"})
# Whether the operand is a float, whether the result is, and the sign of the change in width.
_CASTS = {"extf": (True, True, 1), "truncf": (True, True, -1), "trunci": (False, False, -1)}
_CASTS |= dict.fromkeys(("extsi", "extui"), (False, False, 1))
_CONVERSIONS = dict.fromkeys(("sitofp", "uitofp"), (False, True)) | dict.fromkeys(("fptosi", "fptoui"), (True, False))


class InvalidIR(CompileError):
    def __init__(self, op: Operation, problem: str) -> None:
        super().__init__(f"Invalid {op.name}: {problem}.", positions_of(op.location))
        self.op, self.problem = op, problem


def verify(module: ModuleOp, *, is_scheduled: bool = True) -> None:
    """Raises InvalidIR for the first op that is wrong. Before `scheduled`, loops have a step of 1 and no vectors."""

    def visit(block: Block, visible: set[SSAValue]) -> None:
        added: list[SSAValue] = list(block.args)
        visible.update(added)
        for op in block.ops:
            if not visible.issuperset(op.operands):
                raise InvalidIR(op, "it uses a value that is not defined before it")
            for inner in blocks_of(op):
                if not (op.has_trait(NoTerminator) or (inner.last_op and inner.last_op.has_trait(IsTerminator))):
                    raise InvalidIR(op, "its body does not end in a terminator")
                visit(inner, set() if isinstance(op, func.FuncOp) else visible)
            try:
                op.verify(verify_nested_ops=False)
                problem = next(_problems(op, is_scheduled), None)
            except Exception as error:  # a verifier may itself fail on what it did not foresee
                problem = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            if problem:
                raise InvalidIR(op, problem)
            added += op.results
            visible.update(op.results)
        visible.difference_update(added)

    visit(module.body.block, set())


def _problems(op: Operation, is_scheduled: bool) -> Problems:
    if not is_scheduled and (op.dialect_name() in _AFTER_SCHEDULING or any(map(lanes_of, op.result_types))):
        yield "vectors, tasks and grids belong to `scheduled` and `split`"
    if opcode := opcode_of(op):
        yield from _lane_wise(opcode, op.operand_types, op.results[0].type)
    if isinstance(op, Loop | scf.IfOp | scf.WhileOp):
        yield from _control_flow(op, is_scheduled)
    elif bodies := _expected_bodies(op):
        for block, (taken, given) in zip(blocks_of(op), bodies, strict=True):
            if not isinstance(terminator(block), kd.YieldOp):
                yield "its body must end in kd.yield"
            yield from _differ("its body takes", block.arg_types, taken)
            yield from _differ("its body yields", terminator(block).operand_types, given)
    yield from _of_arrays(op)
    yield from _of_vectors(op)


def _differ(what: str, found: Types, wanted: Types) -> Problems:
    if tuple(found) != tuple(wanted):
        yield f"{what} ({', '.join(map(str, found))}) where ({', '.join(map(str, wanted))}) is needed"


def _lane_wise(opcode: str, operands: Types, result: Attribute) -> Problems:
    if len({lanes_of(type) for type in (*operands, result)}) > 1:
        yield "its operands and its result differ in their lanes"
    first, last = element_of(operands[0]), element_of(operands[-1])
    if opcode in CASTS:
        kinds, growth = (is_float(first), is_float(result)), bit_width(result) - bit_width(first)
        sign = (growth > 0) - (growth < 0)
        fits = not sign if opcode == "bitcast" else _CONVERSIONS.get(opcode) == kinds
        if len(operands) != 1 or not (fits or _CASTS.get(opcode) == (*kinds, sign)):
            yield f"{opcode} cannot make {element_of(result)} of {first}"
        if opcode in _CONVERSIONS and max(bit_width(first), bit_width(result)) > 64:
            yield "there are no conversions between floats and integers of 128 bits"
    elif opcode in COMPARISONS:
        if (
            len(operands) != 2
            or first != last
            or is_float(first) != opcode.startswith("f.")
            or element_of(result) != i1
        ):
            yield f"{opcode} cannot compare {first} and {last} to give {element_of(result)}"
    elif opcode == "select":
        yield from _differ("it takes", [first, *operands[1:]], [i1, result, result])
    elif not isinstance(first, IntegerType | IndexType if opcode in _ON_INTEGERS else Attribute):
        yield f"it takes integers, not {first}"


def _control_flow(op: Loop | scf.IfOp | scf.WhileOp, is_scheduled: bool) -> Problems:
    blocks = blocks_of(op)
    if isinstance(op, scf.WhileOp):
        yield from _differ("its test takes", blocks[0].arg_types, op.operand_types)
        yield from _differ("its body takes", blocks[1].arg_types, op.result_types)
        yield from _differ("its test passes on", terminator(blocks[0]).operand_types, (i1, *op.result_types))
        yield from _differ("its body yields", terminator(blocks[1]).operand_types, op.operand_types)
        return
    if isinstance(op, scf.IfOp) and op.results and len(blocks) < 2:
        yield "it has results but no second branch"
    for block in blocks:
        yield from _differ("it yields", terminator(block).operand_types, op.result_types)
    if any(source.type != result.type for result in op.results for source in sources(result)):
        yield "it starts from a value of another type than its result"
    if isinstance(op, Loop):
        yield from _differ("its bounds and step are", op.operand_types[:3], [i64] * 3)
        if not is_scheduled and integer_of(op.step) != 1:
            yield "its step must be 1 before `scheduled`; count from 0 and multiply"


def _expected_bodies(op: Operation) -> list[tuple[Types, Types]]:
    """What each region takes and yields."""
    if isinstance(op, Labelled):
        return [((), op.result_types)]
    if isinstance(op, launch.TasksOp | launch.GridOp):
        return [([i64] * (2 if isinstance(op, launch.TasksOp) else 3), ())]
    if not isinstance(op, array.Iterating | array.ViewOp):
        return []
    indices = [i64] * len(op.shape)
    if isinstance(op, array.ReduceOp):
        return [(indices, op.result_types), ([*op.initial.types] * 2, op.result_types)]
    if isinstance(op, array.ViewOp):
        base, view = array_type(op.array), array_type(op.result)
        return [(indices, [i64] * (base.rank + (base.is_complex and not view.is_complex)))]
    return [(indices, [type.scalar for type in map(array_type, op.results) for _ in range(1 + type.is_complex)])]


def _of_arrays(op: Operation) -> Problems:
    if isinstance(op, kd.Atomic):
        yield from _differ("it gives", op.result_types, [op.value.type])
    if isinstance(op, kd.AxisQuery) and not 0 <= op.axis.value.data < array_type(op.array).index_count:
        yield f"{op.array.type} has no axis {op.axis.value.data}"
    if isinstance(op, kd.AllocOp | kd.ScratchOp | kd.StridedOp | array.ComputeOp | array.ViewOp | array.MatmulOp):
        for type in op.result_types:
            if isinstance(type, ArrayType) and type.rank != len(op.shape):
                yield f"{type} needs {type.rank} extents, not {len(op.shape)}"
    if isinstance(op, kd.ScratchOp) and any((extent := integer_of(each)) is None or extent < 0 for each in op.shape):
        yield "its extents must be constants"
    if isinstance(op, kd.ViewOp):
        base, view = array_type(op.array), array_type(op.result)
        if (base.element, base.rank - len(op.indices)) != (view.element, view.rank):
            yield f"{len(op.indices)} indices do not make {view} of {base}"
    if isinstance(op, kd.LoadOp | kd.Write) and any(map(lanes_of, (*op.operand_types, *op.result_types))):
        yield "it is for scalars; vectors have simd.load and simd.store"


def _of_vectors(op: Operation) -> Problems:
    if isinstance(op, simd.Load | simd.Store):
        vectors = [type for type in (*op.operand_types, *op.result_types) if lanes_of(type)]
        is_alike = len(set(map(lanes_of, vectors))) == 1
        if isinstance(op, simd.LoadRowsOp | simd.StoreRowsOp):
            if not (is_alike and op.columns):
                yield "it needs one or more columns, with as many lanes each as its indices have"
        elif not is_alike or element_of(op.mask.type) != i1:
            yield "its mask must be a vector of i1, with the lanes of its value and its indices"
        if len(op.steps) != len(op.indices) or any(element_of(index.type) != i64 for index in op.indices):
            yield "it needs an index of i64 and a step for each axis"
    if isinstance(op, simd.BroadcastOp | simd.InsertOp):
        yield from _differ("it takes", [op.scalar.type], [element_of(op.result.type)])
    if isinstance(op, simd.ExtractOp | simd.ShuffleOp):
        yield from _differ("it gives", [element_of(op.result.type)], [element_of(op.vector.type)])
    if isinstance(op, simd.ShuffleOp):
        picked = list(map(int, op.lanes.get_values()))
        if len(picked) != lanes_of(op.result.type) or not set(picked) <= set(range(lanes_of(op.vector.type) or 0)):
            yield "it must name a lane of its operand for each lane of its result"
