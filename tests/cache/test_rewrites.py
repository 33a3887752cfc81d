"""Registering, removing or editing a rewrite counts on the next call, whatever is in memory or on disk."""

import pytest
from xdsl.pattern_rewriter import GreedyRewritePatternApplier

import kdsl

MODULE = """
from xdsl.dialects import arith
from xdsl.pattern_rewriter import RewritePattern

AMOUNT, settings, seen = {amount}, dict(extra=0), []
rule = kdsl.rule(lambda x: x / 2, lambda x: x + AMOUNT + settings["extra"])

def amount():
    return AMOUNT + settings["extra"]

@kdsl.rewrite(level="{level}")
def function(op: arith.DivfOp, x, y):
    return x + amount()

@kdsl.rewrite(level="{level}")
def counting(op: arith.DivfOp):
    global count
    count += 1
    seen.append(op.name)

count = 0

class Pick(RewritePattern):
    def __init__(self):
        self.position = 0

    def match_and_rewrite(self, op, rewriter):
        if isinstance(op, arith.DivfOp):
            rewriter.replace(op, [], [op.operands[self.position]])

@kdsl.kernel
def half(x):
    return x / 2
"""


@pytest.fixture
def module(load):
    return lambda amount=1, level="traced": load(MODULE.format(amount=amount, level=level))


def test_registering_and_removing(module, traces):
    m = module()
    assert [m.half(8.0), m.half(8.0)] == [4, 4]
    for _ in range(2):
        with kdsl.register(m.rule):
            assert [m.half(8.0), m.half(8.0)] == [9, 9]
        assert m.half(8.0) == 4
    registration = kdsl.register(m.function)
    assert m.half(8.0) == 9
    registration.remove()
    assert m.half(8.0) == 4 and len(traces) == 3


@pytest.mark.parametrize("name, level", [("rule", "traced"), ("function", "traced"), ("function", "scheduled")])
def test_edits(module, traces, name, level):
    def kernel_of(m):
        return m.half.with_options(rewrites=[getattr(m, name)])

    assert kernel_of(module(1, level))(8.0) == 9
    kernel = kernel_of(m := module(1, level))
    assert [kernel(8.0), kernel(8.0)] == [9, 9] and len(traces) == 1
    m.AMOUNT = 2
    assert [kernel(8.0), kernel(8.0)] == [10, 10]
    m.settings["extra"] = 5
    assert kernel(8.0) == 15 and len(traces) == 3
    assert kernel_of(module(3, level))(8.0) == 11


@pytest.mark.parametrize("wrap", [lambda it: it, lambda it: GreedyRewritePatternApplier([it])])
def test_an_edit_of_a_pattern(module, wrap):
    m = module()
    kernel = m.half.with_options(rewrites=[wrap(pattern := m.Pick())])
    assert [kernel(8.0), kernel(8.0)] == [8, 8]
    pattern.position = 1
    assert kernel(8.0) == 2


@pytest.mark.parametrize("level", ["traced", "split"])
def test_a_rewrites_own_state_is_no_edit_and_keeps_it_off_the_disk(module, traces, level):
    for _ in range(2):
        m = module(level=level)
        kernels = [m.half.with_options(rewrites=[m.counting], strict=strict) for strict in (False, True)]
        for kernel in kernels * 2:
            kernel(8.0)
        settled = len(traces), m.count
        assert [kernel(8.0) for kernel in kernels * 2] == [4] * 4
        assert (len(traces), m.count) == settled and len(m.seen) == m.count >= 2


SETTINGS = """
import dataclasses
from xdsl.dialects import arith

@dataclasses.dataclass(slots=True)
class Slotted:
    amount: int

class Plain:
    amount = 1

    def __getitem__(self, _):
        return AMOUNT

class Derived(Plain): ...

class Made:
    def __init__(self):
        self.amount = AMOUNT

AMOUNT, array, slotted, plain, mixed = 1, np.ones(1), Slotted(1), Derived(), dict(amount=1, count=0)

@kdsl.rewrite
def function(op: arith.DivfOp, x, y):
    mixed["count"] += 1
    return x + {amount}

@kdsl.kernel(rewrites=[function])
def half(x):
    return x / 2
"""


@pytest.mark.parametrize(
    "amount, edit",
    [
        ("array[0]", "array[0] = 2"),
        ("slotted.amount", "slotted.amount = 2"),
        ("plain.amount", "plain.amount = 2"),
        ("plain.amount", "Derived.amount = 2"),
        ("getattr(slotted, 'amount')", "slotted.amount = 2"),
        ("plain[0]", "AMOUNT = 2"),
        ("Made().amount", "AMOUNT = 2"),
        ("Made().amount * slotted.amount", "slotted.amount = 2"),  # although an `amount` is stored
        ("mixed['amount']", "mixed['amount'] = 2"),
    ],
)
def test_an_edit_wherever_a_setting_is_kept(load, amount, edit):
    module = load(SETTINGS.format(amount=amount))
    assert module.half(10.0) == 11
    exec(edit, vars(module))
    assert (module.half(10.0), module.half(10.0), module.mixed["count"]) == (12, 12, 2)


def test_kernels_that_share_a_rewrites_state_do_not_undo_each_other(load):
    module = load(SETTINGS.format(amount=1))
    other = module.half.with_options(strict=True)
    for _ in range(2):
        assert module.half(10.0) == other(10.0) == 11
    assert module.mixed["count"] == 2


@pytest.mark.parametrize("amount", ["len(array)", "array.shape[0]"])
def test_the_elements_of_an_array_that_is_only_measured_are_no_edit(load, amount):
    module = load(SETTINGS.format(amount=amount))
    assert module.half(10.0) == 11
    module.array[0] = 5
    assert (module.half(10.0), module.mixed["count"]) == (11, 1)
