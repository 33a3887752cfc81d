"""A kernel from the disk does all that a compiled one does."""

import os

import numpy as np
import pytest

import kdsl

SCALE = """
    K = 2
    @kdsl.kernel
    def scale(x, out):
        for i in range(len(x)):
            out[i] = K * x[i]
    """
REWRITTEN = """
    from xdsl.dialects import arith
    from xdsl.pattern_rewriter import RewritePattern, op_type_rewrite_pattern
    {}
    class Replace(RewritePattern):
        @op_type_rewrite_pattern
        def match_and_rewrite(self, op: arith.MulfOp, rewriter):
            rewriter.replace(op, choose()(op.lhs, op.rhs))

    @kdsl.kernel(rewrites=[Replace()])
    def product(x, y):
        return x * y
    """


def scaled(kernel, x=None):
    kernel(np.arange(3.0) if x is None else x, out := np.zeros(3))
    return out.tolist()


def test_a_hit_returns_arrays_and_knows_what_it_broadcasts_and_overwrites(load, traces):
    text = """
        @kdsl.kernel(target="sim")
        def f(x, y, out):
            out[:] = 5
            return x + y, x[1:]
        """
    programs = []
    for _ in range(2):
        kernel, x, out = load(text).f, np.arange(3.0), np.zeros(2)
        total, tail = kernel(x, np.ones(1), out)
        assert (total.tolist(), tail.tolist(), out.tolist()) == ([1, 2, 3], [1, 2], [5, 5]) and tail.base is x
        programs.append(kernel._dispatcher.specialise((x, x, out), {}).program)
    assert traces == ["f"] and programs[1].broadcasts and programs[1].unread == {2: ((2, 0),)}


def test_changes_after_a_hit_are_seen(load, traces):
    text = """
        K, TABLE = 2, [1, 2]
        @kdsl.kernel
        def f(n):
            return n * K + TABLE[1]
        """
    load(text).f(10)
    module = load(text)
    assert (module.f(10), traces) == (22, ["f"])
    module.K = 3
    assert module.f(10) == 32
    module = load(text)
    assert (module.f(10), traces) == (22, ["f"] * 2)
    module.TABLE[1] = 5
    assert module.f(10) == 25


def test_a_global_that_decides_what_is_read_keeps_both_entries(load, traces):
    text = """
        FLAG, A, B, UNREAD = {}, 1, 2, {}
        f = kdsl.kernel(lambda: A if FLAG else B)
        """
    assert [load(text.format(n % 2 == 0, n)).f() for n in range(4)] == [1, 2, 1, 2]
    assert len(traces) == 2


def test_captured_arrays_are_this_modules_own(load, traces):
    text = """
        class Holder:
            table = np.arange({})
        OUT = {{"deep": [np.zeros(1)]}}
        @kdsl.kernel
        def f():
            OUT["deep"][0][0] = Holder.table[-1]
            return OUT["deep"][0]
        """
    load(text.format(3)).f()
    module = load(text.format(8))
    assert module.f() is module.OUT["deep"][0]
    assert (module.OUT["deep"][0][0], traces) == (7, ["f"])


def test_results_and_exceptions_have_this_modules_classes(load, traces):
    text = """
        import dataclasses, enum, typing
        class Pair(typing.NamedTuple):
            first: float
            second: object
        @dataclasses.dataclass
        class Box:
            content: object
        class Mode(enum.Enum):
            FAST = 1
        class TooBig(Exception):
            pass
        @kdsl.kernel
        def f(x, n):
            if n > 5:
                raise TooBig(f"{n} is")
            constants = Mode.FAST, None, "é", -0.0, 2**70, 1j, np.float32(1.5), x.dtype, range(3)
            return Box(Pair(n / 2, {"x": x, "z": n * 1j})), constants
        """
    x = np.zeros(1)
    load(text).f(x, 1)
    module = load(text)
    box, constants = module.f(x, 1)
    assert repr((box, constants)) == repr(module.f.py_func(x, 1))
    assert (type(box), type(box.content), constants[0]) == (module.Box, module.Pair, module.Mode.FAST)
    assert box.content.second["x"] is x
    with pytest.raises(module.TooBig, match="6 is"):
        module.f(x, 6)
    assert traces == ["f"]


def test_other_layouts_and_tiers_are_traced_when_needed_and_then_kept(load, traces):
    scaled(load(SCALE).scale)
    for _ in range(2):
        kernel = load(SCALE).scale
        assert scaled(kernel) == [0, 2, 4]
        assert scaled(kernel, np.arange(6.0)[::2]) == [0, 4, 8]
        x = np.ones(4)
        kernel(x[:-1], x[1:])
        assert (x.tolist(), len(traces)) == ([1, 2, 4, 8], 2)


def test_an_unwatched_change_never_pairs_new_code_with_the_old_result(load):
    text = """
        class Sizes:
            first = classmethod(lambda cls, x: x[0])
        f = kdsl.kernel(lambda x: Sizes.first(x))
        """
    load(text).f(np.ones(4))
    module = load(text)
    assert module.f(np.ones(4)) == 1
    module.Sizes.first = classmethod(lambda cls, x: (x[0], x[1]))
    try:
        assert module.f(np.ones(4)[::2]) == (1, 1)
    except kdsl.CompileError as error:
        assert "Make the kernel anew" in error.message


def test_options_targets_and_static_arguments_have_entries_of_their_own(load, traces):
    for _ in range(2):
        kernel = load(SCALE).scale
        for options in ({}, {"checks": False}, {"strict": True}, {"optimise": False}, {"target": "sim"}):
            assert scaled(kernel.with_options(**options)) == [0, 2, 4]
        same = load("def same(value: kdsl.Static[object]):\n    return value").same
        assert [repr(kdsl.kernel(same)(value)) for value in (1, 1.0, True)] == ["1", "1.0", "True"]
        assert len(traces) == 8


@pytest.mark.parametrize("shifted", ["\n" + SCALE, SCALE.replace("        for", "\n        for")])
def test_errors_give_the_present_line(load, shifted):
    for text, line in ((SCALE, 8), (shifted, 9)):
        with pytest.raises(IndexError) as raised:
            scaled(load(text).scale, np.ones(4))
        assert f'kernels.py", line {line}\n' in raised.value.__notes__[0]


def test_inspection_goes_through_the_compiler(load, traces, monkeypatch, capsys):
    scaled(load(SCALE).scale)
    assert "func.func @scale" in load(SCALE).scale.lower(np.ones(3), np.ones(3)).ir("traced")
    monkeypatch.setenv("KDSL_PRINT_IR", "split")
    scaled(load(SCALE).scale)
    assert "// split" in capsys.readouterr().err
    assert len(traces) == 3


def test_cache_false_neither_reads_nor_writes(load, traces):
    for cache in (False, True, False):
        scaled(load(SCALE).scale.with_options(cache=cache))
    assert len(traces) == 3


def test_a_warning_comes_every_time(load):
    for _ in range(2):
        with pytest.warns(kdsl.KernelWarning):
            load("f = kdsl.kernel(lambda x, y: x + y)").f(np.uint8(1), np.uint8(2))


def test_any_one_damaged_file_is_replaced(load, traces, cache_folder):
    scaled(load(SCALE).scale)
    for path in list(cache_folder.rglob("*.kdsl")):
        os.truncate(path, path.stat().st_size // 2)
        assert scaled(load(SCALE).scale) == [0, 2, 4]
    assert len(traces) == 4  # the first time, and for the routes, the outline and the code
    assert (scaled(load(SCALE).scale), len(traces)) == ([0, 2, 4], 4)


def test_a_folder_that_cannot_be_written_does_no_harm(load, monkeypatch):
    monkeypatch.setenv("KDSL_CACHE_DIR", "/dev/null/cache")
    assert scaled(load(SCALE).scale) == [0, 2, 4]


def test_what_has_no_fingerprint_is_not_kept(load, traces):
    text = """
        import threading, types
        STATE = types.SimpleNamespace(size=3, lock=threading.Lock())
        f = kdsl.kernel(lambda: STATE.size)
        """
    assert [load(text).f(), load(text).f(), len(traces)] == [3, 3, 2]


@pytest.mark.parametrize(
    "choice",
    [
        "ADDS = {}; choose = lambda: arith.AddfOp if ADDS else arith.SubfOp",
        "ADDS = np.array([{}]); choose = lambda: arith.AddfOp if ADDS[0] else arith.SubfOp",
        "choose = lambda: (arith.SubfOp, arith.AddfOp)[{}]",
    ],
)
def test_rewrites_count_with_what_they_name(load, traces, choice):
    assert [load(REWRITTEN.format(choice.format(adds))).product(5.0, 3.0) for adds in (1, 0, 1)] == [8, 2, 8]
    assert len(traces) == 2


@pytest.mark.parametrize(
    "choice",
    [
        "SEEN = []; choose = lambda: SEEN.append(1) or arith.AddfOp",
        "import os; choose = lambda: os.getcwd() and arith.AddfOp",
        "choose = lambda: open(__file__).close() or arith.AddfOp",
    ],
)
def test_rewrites_with_effects_always_run(load, traces, choice):
    assert [load(REWRITTEN.format(choice)).product(5.0, 3.0) for _ in range(2)] == [8, 8]
    assert len(traces) == 2


def test_an_inner_kernels_strictness_and_a_chosen_argument(load, traces):
    text = """
        STRICT = {}
        inner = kdsl.kernel(lambda a, b, c: a * b + c, strict=STRICT)
        @kdsl.kernel
        def f(n, a, b):
            return a if n else b, inner(2.0**27 + n, 2.0**27 - n, -(2.0**54))
        """
    a, b = np.ones(1), np.ones(1)
    load(text.format(False)).f(1, a, b)
    for _ in range(2):
        chosen, difference = load(text.format(True)).f(1, a, b)
        assert chosen is a and difference == 0
    assert traces == ["f"] * 2
