"""`kdsl.from_ir` runs the text of every level, as printed and as edited."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest
from agreement import assert_agrees, whole

import kdsl

LEVELS = ("traced", "loops", "scheduled", "split")
X = whole(19)


def blend(a, x, y, out):
    total = 0.0
    for i in kdsl.parallel(len(out)):
        out[i] = a * x[i] + y[i]
        total += out[i]
    return total, out, x[1:] * 2, y[::2], len(x), None


def double(x):
    for i in range(len(x)):
        x[i] *= 2


@functools.cache
def lowered(function, target):
    arguments = {blend: (2.0, X.copy(), X.copy(), X.copy()), double: (X,)}[function]
    return kdsl.kernel(function).lower(*arguments, target=target)


def again(function, *arguments, level="traced", **keywords):
    return kdsl.from_ir(kdsl.kernel(function).lower(*arguments, **keywords).ir(level))


def assert_same(run, function, arguments):
    kernel = functools.partial(run)
    kernel.py_func = function
    assert_agrees(kernel, arguments)


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize("level", LEVELS[1:])
def test_any_layout_and_overlap(level, target):
    run = kdsl.from_ir(lowered(blend, target).ir(level), target=target)
    assert_same(run, blend, (3.0, X, X + 1, X + 2))
    assert_same(run, blend, lambda: (3.0, (shared := whole(20))[:-1], whole(38)[::-2], shared[1:]))
    assert_same(run, blend, (3.0, X[:5], X + 1, X + 2))  # IndexError
    _, out, _, view, *_ = run(1.0, X, y := X.copy(), given := X.copy())
    assert out is given and np.shares_memory(view, y)


def test_array_operations_follow_the_target():
    def centre(x):
        return (x - x.max(axis=0)).T

    for target in ("cpu", "sim"):
        run = kdsl.from_ir(kdsl.kernel(centre).lower(whole(3, 4)).ir("traced"), target=target)
        assert_same(run, centre, (whole(5, 2),))


class Step(NamedTuple):
    dt: float
    z: complex


@dataclass
class Outcome:
    count: int
    ratio: np.float32


class Refused(ValueError):
    pass


TABLE, HALF = np.arange(3.0), np.float32(0.5)


def test_it_is_called_as_the_kernel_was():
    def f(step, mode, n: kdsl.Static[int], /, *more, by=2, flag=HALF):
        if by < 0:
            raise Refused("negative")
        return {"z": step.z * step.dt * n, "more": (more[0] + by, mode, np.inf, np.int8(-3))}, Outcome(by, flag)

    arguments = Step(0.5, 2j), "größe", 3, np.uint32(7)
    run = again(f, *arguments, level="split")
    assert run(*arguments)[0] == f(*arguments)[0] and type(run(*arguments)[0]["more"][0]) is np.uint32
    assert run(*arguments, by=5, flag=0.25)[1]._asdict() == {"count": 5, "ratio": np.float32(0.25)}
    with pytest.raises(Refused, match="negative"):
        run(*arguments, by=-1)
    with pytest.raises(TypeError, match="made for n=3"):
        run(*arguments[:2], 4, np.uint32(7))


def test_captured_arrays_come_last():
    assert again(lambda i: TABLE[i], 1)(2, TABLE * 2) == 4


@pytest.mark.parametrize("level", LEVELS)
def test_edits_take_effect(level):
    x = X.copy()
    kdsl.from_ir(lowered(double, "cpu").ir(level).replace("arith.mulf", "math.powf"))(x)
    np.testing.assert_array_equal(x, X**2)


def test_a_function_that_declares_nothing():
    run = kdsl.from_ir("""
        func.func @pick(%x: !kd.array<i16, 1>, %i: i64) -> (i16, i64) {
          %n = kd.dim %x, 0
          %at = kd.index %i in %n axis 0
          %v = kd.load %x[%at] : i16
          func.return %v, %at : i16, i64
        }""")
    assert run(np.int16([4, 5, 6]), i=-1) == (6, 2)
    with pytest.raises(IndexError):
        run(np.int16([4]), 1)


@pytest.mark.parametrize("level", ["loops", "split"])
def test_read_only_arrays_are_not_written(level):
    (x := X.copy()).flags.writeable = False
    run = kdsl.from_ir(lowered(blend, "cpu").ir(level))
    run(1.0, x, x, X.copy())
    with pytest.raises(ValueError, match="read-only"):
        run(1.0, X, X, x)
    np.testing.assert_array_equal(x, X)


def test_what_a_call_prints_has_one_version(monkeypatch, capsys):
    monkeypatch.setenv("KDSL_PRINT_IR", "split")
    kdsl.kernel(double)(X.copy())
    run = kdsl.from_ir(capsys.readouterr().err)
    assert_same(run, double, (X,))
    with pytest.raises(ValueError, match="no version for these layouts"):
        run(X.copy()[::2])


@pytest.mark.parametrize(
    "call, saying",
    [
        (lambda run: run(1.0, X, X), "missing 1 required positional argument: 'out'"),
        (lambda run: run(1.0, X, X, whole(2, 2)), "'out' must be an array of float64 with rank 1 in this IR, not"),
        (lambda run: run(1, X, X, X), "'a' must be a scalar of float64 in this IR, not a scalar of int64"),
        (lambda run: run((1.0, 2.0), X, X, X), r"takes 4 arrays and numbers \(a, x, y, out\)"),
        (lambda run: kdsl.from_ir(lowered(double, "cpu").ir("scheduled"), target="sim"), "scheduled for the CPU"),
        (lambda run: kdsl.from_ir(lowered(double, "sim").ir("split"), target="cpu"), "scheduled for a GPU"),
        (lambda run: kdsl.from_ir(lowered(double, "cpu")), "takes the text"),
    ],
)
def test_wrong_calls(call, saying):
    with pytest.raises(TypeError, match=saying):
        call(kdsl.from_ir(lowered(blend, "cpu").ir("traced")))


@pytest.mark.parametrize(
    "level, old, new, saying",
    [
        ("traced", "kd.load", "kd.fetch", r"does not parse: .*kd.fetch.*\n  In the IR, line \d+\n    %\w+ = kd.fetch"),
        ("traced", "kd.load %x", "kd.load %y", "%y is not defined here"),
        ("traced", "step %c1", "step %x.dim0", r"step must be 1.*\n  In the IR, line \d+\n    scf.for %i"),
        ("traced", "kd.dim %x, 0", "kd.dim %x, 3", "has no axis 3"),
        ("traced", "f64", "f80", "no code for the type"),
        ("traced", '["float64"]', '["float32"]', "kd.dtypes has float32"),
        ("traced", "-> None", "-> (argument(5), None)", "argument 5 is no array"),
        ("traced", "-> None", "-> exit(1)", "neither a literal"),
        ("scheduled", "call @double.general", "call @double", "calls itself"),
        ("scheduled", "call @double.general", "call @absent", "absent"),
        ("scheduled", "steps [1]", "steps [1, 1]", "a step for each axis"),
        ("split", "kd.poll", "device.barrier", "no code generation for `device.barrier`"),
        ("split", ", ndim", ", rank", "a DLTensor has no integer field rank"),
        ("traced", "arith.mulf", "arith.muli", r"In the IR, line \d+\n    %\w+ = arith.muli"),
        ("split", '"CPU"', '"CUDA"', "the host cannot reach them"),
    ],
)
def test_malformed_ir(level, old, new, saying):
    text = lowered(double, "cpu").ir(level)
    assert old in text
    with pytest.raises(kdsl.CompileError, match=saying):
        kdsl.from_ir(text.replace(old, new))(X.copy())


@pytest.mark.parametrize(
    "op, saying",
    [
        ("%w = arith.fptosi %v : f64 to i128", "128 bits"),
        ("%w = kd.atomic addi %v, %x[%one] : f64", "addi does not combine f64"),
        ("%w = kd.atomic addf %v, %x[%one] : i64", r"gives \(i64\)"),
        ("%w = kd.lookup [][%one] : f64", "no entry"),
        ("%w = device.load %x[%one] : vector<3xf64>", "16 bytes"),
        ("%w = device.shuffle sideways %lane, %lane among %lane", "its mode"),
        ('kd.check %true else ValueError "{} {}"(%one)', "for each of its values"),
    ],
)
def test_what_llvm_would_not_survive_or_notice(op, saying):
    with pytest.raises(kdsl.CompileError, match=saying):
        kdsl.from_ir(f"""
            func.func @f(%x: !kd.array<f64, 1>, %lane: i32, %true: i1, %one: i64) {{
              launch.grid (%block, %thread, %blocks) in %one blocks of 32 shared %one resident 0 {{
                %v = kd.load %x[%one] : f64
                {op}
                kd.yield
              }}
              func.return
            }}""")


@pytest.mark.parametrize("text", ["", "builtin.module {}", "\x00", "func.func private @f()"])
def test_text_without_a_kernel(text):
    with pytest.raises(kdsl.CompileError):
        kdsl.from_ir(text)
