import enum
import functools
import math
from dataclasses import dataclass, field, make_dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np
import pytest
from agreement import TARGETS, assert_agrees, like_python, whole

import kdsl


class Point(NamedTuple):
    x: float
    y: float = 1.0

    def __mul__(self, k):
        return Point(self.x * k, self.y * k)

    __rmul__ = __mul__

    @property
    def norm(self):
        return abs(self.x) + abs(self.y)

    @classmethod
    def diagonal(cls, v):
        return cls(v, v)

    @staticmethod
    def origin():
        return Point(0.0, 0.0)


@dataclass
class Settings:
    scale: float
    steps: int = 2
    extra: tuple = field(default_factory=tuple)

    def __post_init__(self):
        self.scale = self.scale * 2

    def apply(self, v):
        return v * self.scale


@like_python((Point(1.0, -2.0), 3), (Point(1.0, -2.0), 0))
def test_named_tuples_pass_through_loops(p, n):
    for _ in range(n):
        p = 2.0 * p if p.norm < 5 else Point.diagonal(p.x)
    return p, Point(y=p.x, x=0.5)._replace(x=p.y), Point.origin() == p


@like_python((Settings(1.5), {"shift": 2.0, "data": whole(20)}))
def test_dataclasses_and_dicts(settings, more):
    local = Settings(more["shift"])
    for _ in range(settings.steps):
        for i in kdsl.parallel(len(more["data"])):
            more["data"][i] = settings.apply(more["data"][i]) + local.scale
    return {"scale": local.scale, "keys": len(more)}


@dataclass
class Particles:
    place: np.ndarray
    speed: np.ndarray

    def drift(self):
        self.place += self.speed


@pytest.mark.parametrize("target", TARGETS)
def test_arrays_in_records_are_updated_in_place(target):
    def advance(particles, forces, steps):
        totals = [np.zeros(5), np.ones(5)]
        for _ in range(steps):
            forces["pull"] -= particles.place
            particles.speed += forces["pull"]
            particles.drift()
            totals[1] += particles.speed
        return particles.place, particles.speed, totals[1]

    ours, theirs = ((Particles(whole(5), np.ones(5)), {"pull": whole(5, seed=1)}, 3) for _ in range(2))
    np.testing.assert_array_equal(kdsl.kernel(advance, target=target)(*ours), advance(*theirs))
    np.testing.assert_array_equal((ours[0].place, ours[1]["pull"]), (theirs[0].place, theirs[1]["pull"]))


@like_python((whole(3),))
def test_an_updated_array_is_put_back_after_the_operand_replaced_it(x):
    held = [x]

    def replaced():
        held[0] = x * 0
        return 1

    held[0] += replaced()
    return held[0]


@pytest.mark.parametrize("record", [Point(whole(3)), make_dataclass("Fixed", ["x"], frozen=True)(whole(3))])
def test_but_not_where_python_refuses_the_assignment(record):
    def shift(record):
        record.x += 1

    with pytest.raises(kdsl.CompileError, match="cannot change"):
        kdsl.kernel(shift)(record)


class Span(NamedTuple):
    low: float
    high: float

    def __contains__(self, v):
        return self.low <= v <= self.high

    def __lt__(self, other):
        return self.__width() < other.__width()

    def __width(self):
        return self.high - self.low


@dataclass(order=True)
class Row:
    data: np.ndarray = field(compare=False)
    rank: int = 0
    scale = 1.0

    def __iter__(self):
        return (self.scale * v for v in self.data)

    def __setitem__(self, at, value):
        self.data[at] = value


@like_python((1.0,), (7.0,))
def test_a_records_own_special_methods_count(x):
    wide, thin = Span(0.0, 5.0), Span(x, x + 1)
    return x in wide, min(wide, thin), tuple(sorted([wide, thin]))


def test_attributes_beside_a_dataclasss_fields():
    @kdsl.kernel
    def f(row):
        row[0] = 3
        return sum(row), row < Row(row.data, 1)

    row = Row(np.ones(3))
    assert f(row) == f(row) == (5, True)
    row.scale = 10.0
    assert f(row) == (50, True)


@like_python((np.array(2.0), np.array(1), whole(3)))
def test_a_0d_array_is_a_number(s, at, x):
    x[at] = s
    return x[0] * s, float(s), np.sqrt(s * 2), 1 if s else 0


def test_a_strict_kernel_stays_strict_inside_another():
    inner = kdsl.kernel(lambda a, b, c: a * b + c, strict=True)
    assert kdsl.kernel(lambda *values: inner(*values))(2.0**27 + 1, 2.0**27 - 1, -(2.0**54)) == 0


def power(x, n):
    return 1.0 if n == 0 else x * power(x, n - 1)


def weighted(*values, weight=2, **named):
    return weight * sum(values) + named.get("offset", 0)


@kdsl.kernel
def twice(x):
    return x + x


@like_python((3.0,))
def test_helpers(x):
    def shifted(by, scale=x):
        return scale * (x + by)

    halve = functools.partial(weighted, weight=0.5)
    return power(x, 3), weighted(x, 1, offset=x), weighted(*(x, x), **{"weight": 3}), shifted(1), halve(x), twice(x)


@like_python((2.0, whole(3)))
def test_lists_and_comprehensions(x, row):
    first, *rest = [x * k for k in range(5) if k != 2]
    rest.append(first)
    rest += [x]
    a, b, c = row
    table = {name: 2 * value for name, value in zip("abc", (a, b, c), strict=True)}
    return tuple(rest[::-1]), table["b"], max(v + w for v in rest for w in (1, 2))


@like_python((whole(20), 2), (whole(20), 1), (whole(0), 3))
def test_generators_filter_and_tuples_compare(x, n):
    evens = sum(k for k in range(len(x)) if k % 2 == 0 if x[k] > 0)
    firsts = tuple(k * n for k in range(5) if k != 2)
    return evens, firsts, any(v > n for v in x if v < 5), (n, 1) < (2, n), (n, 2) >= (2, 2), Settings(n) == Settings(2)


PRIMES = (2, 3, 5, 7, 11, 13)


@like_python(*((k,) for k in (0, 2, -1, 3, 6)))
def test_a_tuple_of_numbers_takes_a_run_time_index(k):
    return PRIMES[k], (0.5, 1.5, k / 2)[k]


@like_python((whole(4, 5, dtype=np.int16), None), (whole(4, 5, dtype=np.float32), 2.0))
def test_types_are_known_at_compile_time(a, scale):
    if scale is None:
        scale = np.iinfo(a.dtype).max
    row = a[1]
    return a.ndim, a.size, row.shape, a.dtype.type(scale), isinstance(row[0], np.integer), a[2][-1]


class Mode(enum.Enum):
    UP = 1
    DOWN = -1


def test_static_parameters():
    @kdsl.kernel
    def f(x, n: kdsl.Static[int], mode=Mode.UP, name="square"):
        terms = [x] * n
        return (math.prod(terms) if name == "square" else sum(terms)) * mode.value

    assert (f(3, 2), f(3, 3), f(3, 3, Mode.DOWN), f(3, n=2, name="sum")) == (9, 27, -27, 6)


class Config:
    gain = 2.0

    def __init__(self):
        self.offsets = [1.0]

    def total(self):
        return sum(self.offsets)


def test_changes_outside_the_kernel_are_seen(monkeypatch):
    config, table, level = Config(), np.array([1.0, 2.0]), 1

    @kdsl.kernel
    def f():
        return config.gain * config.total() + table[1] + level + power(2.0, 2) + PRIMES[0]

    def rebind():
        nonlocal table, level
        table, level = np.array([0, 5], np.int8), 10

    for change in (
        lambda: None,
        lambda: config.offsets.append(3.0),
        lambda: monkeypatch.setattr(Config, "gain", 4.0),
        lambda: setattr(config, "gain", 8.0),
        lambda: setattr(config, "total", lambda: 7.0),
        lambda: table.fill(9),
        rebind,
        lambda: monkeypatch.setitem(globals(), "PRIMES", (17,)),
        lambda: monkeypatch.setitem(globals(), "power", lambda x, n: x + n + 1),
    ):
        change()
        assert_agrees(f, ())


def test_changes_to_special_members_are_seen():
    class Gate:
        def __bool__(self):
            return True

        def __call__(self):
            return 1

        @classmethod
        def make(cls):
            return 10

    class Level(enum.Enum):
        LOW = 1

        @property
        def gain(self):
            return self.value * factor

    def helper(*, k=100):
        return k

    gate, factor = Gate(), 1000

    @kdsl.kernel
    def f():
        return bool(gate), gate(), Gate.make(), helper(), hasattr(gate, "extra"), Level.LOW.gain

    assert_agrees(f, ())
    for name, member in (
        ("__bool__", lambda s: False),
        ("__call__", lambda s: 2),
        ("make", classmethod(lambda c: 20)),
        ("extra", 0),
    ):
        setattr(Gate, name, member)
        assert_agrees(f, ())
    helper.__kwdefaults__["k"] = 200
    assert_agrees(f, ())
    factor = 2000
    assert_agrees(f, ())


@pytest.mark.parametrize("target", TARGETS)
def test_print_shows_what_python_shows(target, capsys):
    def report(x, n):
        print("größe {}%s", x[0], x[1] > 0, (n, x.shape), sep=" | ")
        for i in range(n):
            print(f"{i:>3} {x[i]:.2f} {x[i]!r} {n / 3}", Point(x[i]), 1j * i, end=";\n")

    x = np.array([0.1, -2.5, math.inf], np.float32)
    report(x, 3)
    expected = capsys.readouterr().out
    kdsl.kernel(report, target=target)(x, 3)
    assert capsys.readouterr().out == expected


def test_print_a_bfloat16(capsys):
    kdsl.kernel(lambda x: print(x[0], x[0].item(), x[0].dtype, x.dtype.type(2).real))(
        np.array([1.5], ml_dtypes.bfloat16)
    )
    assert capsys.readouterr().out == "1.5 1.5 bfloat16 2\n"


def test_names_need_not_be_ascii():
    @kdsl.kernel
    def größe(länge, _1):
        数 = 0.0
        for λ in kdsl.parallel(len(länge)):
            数 += länge[λ] * _1
        return 数

    assert_agrees(größe, (whole(30), 2))
    for target in ("cpu", "cuda"):
        kdsl.parse(größe.lower(whole(3), 2, target=target).ir("split")).verify()
