"""The least and greatest number that an integer value can hold, read as signed."""

from collections.abc import Collection

from xdsl.dialects import scf
from xdsl.ir import BlockArgument, SSAValue

from kdsl.dialects import kd
from kdsl.dialects.opcodes import definition, integer_of
from kdsl.dialects.structure import loop_counted_by, sources
from kdsl.dialects.types import bit_width
from kdsl.interface.signature import MAX_EXTENT

Interval = tuple[int, int]
_MOST_ITERATIONS = 1 << 61  # that a loop can live to run


def limits(value: SSAValue) -> Interval:
    half = 1 << (bit_width(value.type) - 1)
    return -half, half - 1


def within(inner: Interval, outer: Interval) -> bool:
    return outer[0] <= inner[0] and inner[1] <= outer[1]


def product(first: Interval, second: Interval) -> Interval:
    corners = [x * y for x in first for y in second]
    return min(corners), max(corners)


def forwarded(value: SSAValue) -> SSAValue:
    """For an argument of a `while` loop's body, the value that its test handed on; for any other, itself."""
    if isinstance(value, BlockArgument) and isinstance(loop := value.block.parent_op(), scf.WhileOp):
        if value.block is loop.after_region.block:
            return sources(value)[0]
    return value


class Intervals:
    def __init__(self, moderate: Collection[SSAValue] = ()) -> None:
        """The values in `moderate` are assumed to be no larger than an extent, either way."""
        self._known: dict[SSAValue, Interval] = dict.fromkeys(moderate, (-MAX_EXTENT, MAX_EXTENT))

    def of(self, value: SSAValue) -> Interval:
        if value not in self._known:
            self._known[value] = exact if (exact := self._exact(value)) else limits(value)
        return self._known[value]

    def assume(self, value: SSAValue, interval: Interval) -> None:
        self._known[value] = interval

    def counted_from(self, value: SSAValue) -> SSAValue | None:
        """If a `while` loop raises `value` by one in every iteration, too slowly to wrap: its initial value."""
        loop = value.block.parent_op() if isinstance(value, BlockArgument) else None
        if not isinstance(loop, scf.WhileOp) or value.owner is not loop.before_region.block:
            return None
        initial, following = sources(value)
        match definition(following):
            case "addi", (same, step) if integer_of(step) == 1 and forwarded(same) is value:
                return initial if self.of(initial)[1] + _MOST_ITERATIONS <= limits(value)[1] else None
        return None

    def never_wraps(self, value: SSAValue) -> bool:
        return self._exact(value) is not None

    def _exact(self, value: SSAValue) -> Interval | None:
        found = self._unbounded(value)
        return found if found and within(found, limits(value)) else None

    def _unbounded(self, value: SSAValue) -> Interval | None:
        if (number := integer_of(value)) is not None:
            return number, number
        if loop := loop_counted_by(value):
            low = self.of(loop.lb)[0]
            return low, max(low, self.of(loop.ub)[1] - 1)
        if initial := self.counted_from(value):
            return self.of(initial)[0], self.of(initial)[1] + _MOST_ITERATIONS
        if forwarded(value) is not value:
            return self.of(forwarded(value))
        owner = value.owner
        if isinstance(owner, kd.DimOp | kd.ExtentOp | kd.BoundOp | kd.MeetOp | kd.StretchOp):
            return 0, MAX_EXTENT
        if isinstance(owner, kd.IndexOp):
            return 0, max(0, self.of(owner.extent)[1] - 1)
        if isinstance(owner, scf.IfOp):
            return self._hull(*sources(value))
        opcode, operands = definition(value)
        if opcode == "select":
            return self._hull(*operands[1:])
        if opcode in ("extsi", "trunci"):
            return self.of(operands[0])
        if opcode == "extui":
            inner = self.of(operands[0])
            return inner if inner[0] >= 0 else (0, (1 << bit_width(operands[0].type)) - 1)
        if opcode == "absi":
            return 0, max(map(abs, self.of(operands[0])))
        if opcode == "muli" and not within(product(*map(self.of, operands)), limits(value)):
            x, y = operands
            most = self._size_of_product(x, y) or self._size_of_product(y, x)
            return (-most, most) if most else None
        return _binary(opcode, bit_width(value.type), *map(self.of, operands)) if opcode in _BINARY else None

    def _size_of_product(self, value: SSAValue, divisor: SSAValue, depth: int = 6) -> int | None:
        """A bound on `abs(value * divisor)` where `value` counts up to a quotient by it, as a tile's number does."""
        size, (opcode, operands) = max(map(abs, self.of(divisor))), definition(value)
        if (number := integer_of(value)) is not None:
            return abs(number) * size
        if opcode == "floordivsi" and operands[1] is divisor:
            return max(map(abs, self.of(operands[0]))) + size
        loop = loop_counted_by(value)
        if depth == 0 or not (loop or opcode in ("addi", "subi")):
            return None
        parts = [self._size_of_product(each, divisor, depth - 1) for each in ((loop.lb, loop.ub) if loop else operands)]
        return None if None in parts else sum(filter(None, parts))

    def _hull(self, *values: SSAValue) -> Interval:
        return min(self.of(value)[0] for value in values), max(self.of(value)[1] for value in values)


_BINARY = frozenset(
    "addi subi muli minsi maxsi andi ori xori shli shrsi shrui floordivsi divui floormod remui".split()  # noqa: SIM905
)


def _binary(opcode: str, bits: int, x: Interval, y: Interval) -> Interval | None:
    natural, shifts = x[0] >= 0 and y[0] >= 0, within(y, (0, bits - 1))
    match opcode:
        case "addi":
            return x[0] + y[0], x[1] + y[1]
        case "subi":
            return x[0] - y[1], x[1] - y[0]
        case "muli":
            return product(x, y)
        case "minsi":
            return min(x[0], y[0]), min(x[1], y[1])
        case "maxsi":
            return max(x[0], y[0]), max(x[1], y[1])
        case "andi" if x[0] >= 0 or y[0] >= 0:
            return 0, min(high for low, high in (x, y) if low >= 0)
        case "ori" | "xori" if natural:
            return 0, (1 << max(x[1], y[1]).bit_length()) - 1
        case "shli" if shifts:
            return product(x, (1 << y[0], 1 << y[1]))
        case "shrsi" | "shrui" if shifts and (opcode == "shrsi" or x[0] >= 0):
            return min(x[0] >> y[0], x[0] >> y[1]), max(x[1] >> y[0], x[1] >> y[1])
        case "shrui" if shifts and y[0]:
            return 0, (1 << (bits - y[0])) - 1
        case "floordivsi" | "divui" if y[0] > 0 and (opcode == "floordivsi" or natural):
            return min(x[0] // y[0], x[0] // y[1]), max(x[1] // y[0], x[1] // y[1])
        case "floordivsi" | "divui" if natural:
            return 0, x[1]
        case "floormod" | "remui" if y[0] >= 0:
            return 0, max(0, y[1] - 1)
    return None
