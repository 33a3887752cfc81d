"""The lengths of axes. Each knows the slices that lead to it from a longer one."""

from typing import NamedTuple


class Extent(NamedTuple):
    text: str
    whole: "Extent | None" = None
    slices: tuple[str, ...] = ()  # any of which takes this many elements of `whole`

    def __str__(self):
        return self.text

    @property
    def lineage(self):
        """From the root, which a parameter can have, to this extent."""
        return (*(self.whole.lineage if self.whole else ()), self)

    @property
    def root(self):
        return self.lineage[0]


ONE, THREE, N, M, P, AREA = map(Extent, ("1", "3", "n", "m", "p", "(n * m)"))

# Lengths, each with its slices: of `n` elements, with any integer `c`, and with a counter `i` below `n`.
CONSTANT_CUTS = {
    "max({n} - 1, 0)": ("1:", ":-1", ":0:-1", "-2::-1", "1:{n}", "1:{n} + 2"),
    "max({n} - 2, 0)": ("1:-1", "2:", ":-2", "-2:0:-1"),
    "(({n} + 1) // 2)": ("::2", "::-2", "{n} // 2:", "0:{n}:2"),
    "({n} // 2)": ("1::2", ":-1:2", ":{n} // 2", "-2::-2"),
    "min({n}, 4)": (":4", "-4:", "3::-1"),
}
RUN_TIME_CUTS = {
    "(min({c}, {n}) if {c} >= 0 else max({n} + {c}, 0))": (":{c}", ":~{c}:-1"),
    "(max({n} - {c}, 0) if {c} >= 0 else min(-{c}, {n}))": ("{c}:", "~{c}::-1"),
    "len(range(0, {n}, abs({c}) or 1))": ("::{c} or 1", "::-{c} or -1", "::abs({c}) or 1"),
}
COUNTER_CUTS = {
    "{i}": (":{i}", "{n} - {i}:", "1:{i} + 1"),
    "({n} - {i})": ("{i}:", ":{n} - {i}"),
    "({n} - {i} - 1)": ("{i} + 1:", ":-1 - {i}", ":{i}:-1"),
    "min({n} - {i}, 3)": ("{i}:{i} + 3",),
}
WHOLE_SLICES = ("::-1", "::-1", ":{n}", "-{n} - 2:", "0:1 << 40", "{n}::-1")


def cut(whole, length, slices, **names):
    return Extent(length.format(n=whole, **names), whole, tuple(each.format(n=whole, **names) for each in slices))


def length_of(name, whole):
    """The first axis of a variable, of which only the run can tell how much shorter than `whole` it is."""
    return Extent(f"len({name})", whole, (f":len({name})",))


def roots_of(shape):
    return tuple(extent.root for extent in shape)


def spelled(items):
    return f"({''.join(f'{item}, ' for item in items)})"
