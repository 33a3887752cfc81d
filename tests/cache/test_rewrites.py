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
