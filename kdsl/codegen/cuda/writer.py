"""Writes the statements of a function. A value that is used once stays an expression, where that changes nothing."""

import linecache
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xdsl.dialects import arith, scf
from xdsl.ir import Attribute, Block, Operation, OpResult, SSAValue

from kdsl.codegen.cuda.arithmetic import expression
from kdsl.codegen.cuda.syntax import LANE, Code, lane_list, literal, negation, type_name
from kdsl.codegen.emitter import emits, methods_of
from kdsl.dialects import kd
from kdsl.dialects.device import UNROLLED
from kdsl.dialects.locations import positions_of, refusal
from kdsl.dialects.opcodes import constant_of, is_arithmetic, opcode_of
from kdsl.dialects.structure import Loop, blocks_of, body_ops, carried, counter, yielded
from kdsl.dialects.types import ArrayType, element_of, lanes_of
from kdsl.interface.names import NameSupply

_LONGEST_EXPRESSION = 72
_INDENT = "    "


class Writer:
    """A method that `emits` marks returns the code of its op's one result, or None if it has seen to the results."""

    def __init__(self, names: NameSupply) -> None:
        self.lines: list[str] = []
        self._names = names
        self._codes: dict[SSAValue, Code] = {}
        self._unwritten: dict[SSAValue, bool] = {}  # expressions that await their one use, and whether they load
        self._has_loaded = False  # whether the operands of the current op do
        self._depth = 1
        self._source_line: tuple[str, int] | None = None
        self._op: Operation | None = None
        self._block: Block | None = None

    def get(self, value: SSAValue) -> Code:
        self._has_loaded |= self._unwritten.pop(value, False)
        code = self._codes[value]
        return self._store(value) if code.lanes else code

    def get_all(self, values: Sequence[SSAValue]) -> list[Code]:
        return [self.get(value) for value in values]

    def steady(self, value: SSAValue) -> Code:
        """Code that may be repeated, and evaluated later."""
        return self.get(value) if self._codes[value].is_simple else self._store(value)

    def whole(self, value: SSAValue) -> str:
        """The variable that holds a vector."""
        code = self.get(value)
        return (code if code.is_simple and code.text.endswith(f"[{LANE}]") else self._store(value)).text.partition("[")[
            0
        ]

    def lanes(self, value: SSAValue) -> tuple[Code, ...]:
        """Code for each lane of a vector that is being put together."""
        code, count = self._codes[value], lanes_of(value.type) or 0
        if code.lanes or (code.is_simple and not code.mentions(LANE)):
            self._has_loaded |= self._unwritten.pop(value, False)
            return code.lanes or (code,) * count
        name = self.whole(value)
        return tuple(Code(f"{name}[{lane}]") for lane in range(count))

    def bind(self, value: SSAValue, code: Code) -> None:
        self._codes[value] = code

    def name(self, wanted: str) -> str:
        return self._names.name(wanted)

    def loads(self) -> None:
        self._has_loaded = True

    def write(self, text: str) -> None:
        """A statement that changes no memory."""
        positions = positions_of(self._op.location) if self._op else ()
        if positions and positions[0][:2] != self._source_line:
            self._source_line = positions[0][:2]
            source = linecache.getline(*self._source_line).strip().rstrip("\\/? ")  # these would continue the comment
            comment = f"// {positions[0].line}: {source if source.isprintable() else ''}"
            self.lines.append(_INDENT * self._depth + comment.rstrip())
        self.lines.append(_INDENT * self._depth + text)

    def act(self, text: str) -> None:
        """Any statement. Its operands must have been fetched, since other loads have to go first."""
        for value in [value for value, loads in self._unwritten.items() if loads]:
            self._store(value)
        self.write(text)

    @contextmanager
    def braces(self, head: str, *, continues: bool = False) -> Iterator[None]:
        op = self._op
        if continues:
            self.lines[-1] += f" {head} {{"
        else:
            self.act(f"{head} {{")
        self._depth += 1
        yield
        self._depth -= 1
        self._op = op
        self.lines.append(_INDENT * self._depth + "}")

    def declare(self, type: Attribute, hint: str | None, code: Code | None = None) -> Code:
        name, lanes = self.name(hint or "tmp"), lanes_of(type)
        variable = Code(f"{name}[{LANE}]" if lanes else name)
        if code is None or (lanes and not code.lanes):
            self.write(f"{type_name(type)} {name};")
            if code is not None:
                self.assign(type, variable, code)
        elif lanes:
            self.write(f"{type_name(type)} {name} = {lane_list(code.lanes)};")
        else:
            self.write(f"{type_name(type)} {name} = {re.sub(r'^Array<[^{]*', '', code.text)};")
        return variable

    def assign(self, type: Attribute, variable: Code, code: Code) -> None:
        self.write(f"{each_lane(type)}{variable} = {code};")

    def _store(self, value: SSAValue) -> Code:
        self._unwritten.pop(value, None)
        variable = self.declare(value.type, value.name_hint, self._codes[value])
        if isinstance(value, OpResult) and value.op.parent is self._block:  # or else it would be out of scope later
            self._codes[value] = variable
        return variable

    def write_block(self, block: Block, variables: Sequence[Code] = (), values: Sequence[SSAValue] = ()) -> None:
        """Ends by assigning the `values` to the `variables`."""
        outer, self._block, methods = self._block, block, methods_of(self.__class__)  # type: ignore[arg-type]
        for op in body_ops(block):
            if _is_unused(op):
                continue
            self._op, self._has_loaded = op, False
            if (code := methods.get(type(op), Writer._lane_wise)(self, op)) is not None:
                self._define(op, code)
        self._hand_on(variables, values)
        self._block = outer

    def _define(self, op: Operation, code: Code) -> None:
        value = op.results[0]
        self._codes[value] = code
        if isinstance(op, arith.ConstantOp) or (code.is_simple and not value.name_hint):
            return
        user = value.get_user_of_unique_use()
        is_fleeting = user is not None and user.parent is op.parent and not (value.name_hint and user.next_op)
        if is_fleeting and len(code.text) <= _LONGEST_EXPRESSION and not isinstance(value.type, ArrayType):
            self._unwritten[value] = self._has_loaded
        else:
            self._store(value)

    def _lane_wise(self, op: Operation) -> Code:
        opcode, types = opcode_of(op), [element_of(value.type) for value in (*op.operands[-1:], *op.results)]
        if not opcode or not (code := expression(opcode, self.get_all(op.operands), *types)):
            raise refusal(op, f"There is no CUDA C++ for `{op.name}`. A rewrite has to replace it.")
        return code

    @emits(arith.ConstantOp)
    def _constant(self, op: arith.ConstantOp) -> Code:
        number = constant_of(op.result)
        assert number is not None  # the LLVM emitter has refused any other
        return literal(number, op.result.type)

    def _variables(self, values: Sequence[SSAValue], initial: Sequence[SSAValue] = ()) -> list[Code]:
        codes: Sequence[Code | None] = self.get_all(initial) or [None] * len(values)
        return [self.declare(value.type, value.name_hint, code) for value, code in zip(values, codes, strict=True)]

    def _hand_on(self, variables: Sequence[Code], values: Sequence[SSAValue]) -> None:
        """Assign all at once."""
        codes, names = self.get_all(values), list(map(_variable_in, variables))
        changing = [at for at, code in enumerate(codes) if code != variables[at]]
        for at in changing:
            earlier = any(codes[at].mentions(names[other]) for other in changing if other < at)
            other_lanes = lanes_of(values[at].type) and f"{names[at]}[" in codes[at].text.replace(
                variables[at].text, ""
            )
            if earlier or other_lanes:
                codes[at] = self.declare(values[at].type, f"next_{names[at]}", codes[at])
        for at in changing:
            self.assign(values[at].type, variables[at], codes[at])

    def _bind_all(self, values: Sequence[SSAValue], codes: Sequence[Code]) -> None:
        self._codes.update(zip(values, codes, strict=True))

    @emits(scf.IfOp)
    def _if(self, op: scf.IfOp) -> None:
        variables = self._variables(op.results)
        for head, block in zip((f"if ({self.get(op.cond)})", "else"), blocks_of(op), strict=False):
            with self.braces(head, continues=head == "else"):
                self.write_block(block, variables, yielded(block))
        self._bind_all(op.results, variables)

    @emits(scf.ForOp, kd.ParallelOp)
    def _for(self, op: Loop) -> None:
        variables, upper, step = self._variables(carried(op), op.iter_args), self.steady(op.ub), self.steady(op.step)
        index = Code(self.name(counter(op).name_hint or "i"))
        self._bind_all([*op.body.block.args, *op.results], [index, *variables, *variables])
        if UNROLLED in op.attributes:
            self.write("#pragma unroll")
        with self.braces(f"for (i64 {index} = {self.get(op.lb)}; {index} < {upper}; {index} = {index} + {step})"):
            self.write_block(op.body.block, variables, yielded(op.body.block))

    @emits(scf.WhileOp)
    def _while(self, op: scf.WhileOp) -> None:
        before, after = blocks_of(op)
        condition, *forwarded = yielded(before)
        hints = {value: argument.name_hint for value, argument in zip(forwarded, after.args, strict=True)}
        variables = [
            self.declare(value.type, value.name_hint or hints.get(value), code)
            for value, code in zip(before.args, self.get_all(op.operands), strict=True)
        ]
        self._bind_all(before.args, variables)
        # What the test computes for the body and the results has to outlive the loop's braces.
        computed = [value for value in dict.fromkeys(forwarded) if value.owner is not before]
        outputs = {value: self.declare(value.type, hints[value]) for value in computed}
        handed = [outputs.get(value) or self._codes[value] for value in forwarded]
        self._bind_all([*after.args, *op.results], [*handed, *handed])
        with self.braces("while (true)"):
            head = len(self.lines)
            self.write_block(before, list(outputs.values()), computed)
            test = self.get(condition)
            if len(self.lines) == head:
                self.lines[-1] = self.lines[-1].replace("true", test.text)
            else:
                self.write(f"if ({negation(test)}) break;")
            self.write_block(after, variables, yielded(after))


def each_lane(type: Attribute) -> str:
    return f"for (int {LANE} = 0; {LANE} < {lanes}; ++{LANE}) " if (lanes := lanes_of(type)) else ""


def _variable_in(code: Code) -> str:
    return code.text.partition("[")[0]


def _is_unused(op: Operation) -> bool:
    """The outliner gives every function its place in the grid, and nothing tidies up after it."""
    if opcode_of(op) != "index_cast" and op.dialect_name() != "gpu":
        return is_arithmetic(op) and op.results[0].first_use is None
    return all(_is_unused(use.operation) for result in op.results for use in result.uses)
