"""The loops of a schedule: those of the source, and what splitting and fusing make of them."""

from collections.abc import Iterator
from dataclasses import dataclass

from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop


@dataclass(frozen=True, eq=False)
class Axis:
    """Counts from zero, in steps of one."""

    name: str
    loops: tuple[Loop, ...]  # of the source, from which it comes
    length: int | None  # if it is known; the last tile may be shorter

    @staticmethod
    def of(loop: Loop, name: str) -> "Axis":
        lower, upper = integer_of(loop.lb), integer_of(loop.ub)
        return Axis(name, (loop,), None if lower is None or upper is None else max(upper - lower, 0))


@dataclass(frozen=True, eq=False)
class Split:
    """whole = outer * factor + inner"""

    whole: Axis
    outer: Axis
    inner: Axis
    factor: int

    @staticmethod
    def of(whole: Axis, factor: int) -> "Split":
        factor = min(factor, whole.length or factor)
        count = None if whole.length is None else -(-whole.length // factor)
        parts = Axis(f"{whole.name}.outer", whole.loops, count), Axis(f"{whole.name}.inner", whole.loops, factor)
        return Split(whole, *parts, factor)

    @property
    def has_tail(self) -> bool:
        return self.whole.length is None or self.whole.length % self.factor != 0


@dataclass(frozen=True, eq=False)
class Fusion:
    """outer, inner = divmod(whole, the extent of inner)"""

    whole: Axis
    outer: Axis
    inner: Axis

    @staticmethod
    def of(outer: Axis, inner: Axis) -> "Fusion":
        length = None if outer.length is None or inner.length is None else outer.length * inner.length
        loops = tuple(dict.fromkeys(outer.loops + inner.loops))
        return Fusion(Axis(f"{outer.name}*{inner.name}", loops, length), outer, inner)


class Relations(tuple[Split | Fusion, ...]):
    """In the order in which they were made."""

    def origin(self, axis: Axis) -> Split | Fusion | None:
        return next((each for each in self if axis in _made(each)), None)

    def fate(self, axis: Axis) -> Split | Fusion | None:
        return next((each for each in self if axis in _used(each)), None)

    def leaves(self, axis: Axis) -> list[Axis]:
        """What has become of it."""
        fate = self.fate(axis)
        return [leaf for made in _made(fate) for leaf in self.leaves(made)] if fate else [axis]

    def splits_above(self, axis: Axis) -> Iterator[tuple[Split, int]]:
        """Those of which it is a part, each with what one of its steps adds to the whole."""
        weight = 1
        while isinstance(split := self.origin(axis), Split):
            weight *= split.factor if axis is split.outer else 1
            yield split, weight
            axis = split.whole

    def tile_size(self, axis: Axis) -> int:
        """The product of the known lengths of the split loops that are fused in it. Tails do not shorten it."""
        origin = self.origin(axis)
        if isinstance(origin, Fusion):
            return self.tile_size(origin.outer) * self.tile_size(origin.inner)
        return (axis.length or 1) if origin else 1

    def history(self, axis: Axis) -> list[Split | Fusion]:
        origin = self.origin(axis)
        return [origin, *(each for used in _used(origin) for each in self.history(used))] if origin else []


def _made(relation: Split | Fusion) -> tuple[Axis, ...]:
    return (relation.outer, relation.inner) if isinstance(relation, Split) else (relation.whole,)


def _used(relation: Split | Fusion) -> tuple[Axis, ...]:
    return (relation.whole,) if isinstance(relation, Split) else (relation.outer, relation.inner)
