"""`kdsl.transform`."""

import numpy as np
import pytest
from agreement import whole
from xdsl.dialects import arith, func, scf, test
from xdsl.dialects.builtin import ModuleOp, f64
from xdsl.ir import Block, Region

import kdsl
from kdsl.dialects import kd


@pytest.fixture(scope="module")
def lowered():
    def function(x):
        for i in range(len(x)):
            x[i] = np.exp(x[i]) + 1
        return x.sum()

    return kdsl.kernel(function).lower(whole(9), target="cuda")


@pytest.mark.parametrize("level", ["traced", "split"])
def test_it_reaches_every_op_in_both_orders(lowered, level):
    module, before, after = lowered.module(level), [], []
    assert kdsl.transform(module, lambda op: before.append(op.name), lambda op: after.append(op.name)) is module
    assert before == [op.name for op in module.walk()]
    assert after == [op.name for op in module.walk(region_first=True)]


def test_it_enters_the_regions_of_any_dialect():
    blocks = [Block([test.TestOp(result_types=[f64]), test.TestTermOp()]) for _ in range(3)]
    module, seen = ModuleOp([test.TestOp(regions=[Region(blocks[:2]), Region(blocks[2])])]), []
    kdsl.transform(module, seen.append, only=test.TestTermOp)
    assert len(seen) == 3


def test_replacements(lowered):
    module = lowered.module("traced")
    text, seen = str(module), []

    def negate(op):
        seen.append(op)
        return [inner := arith.AddfOp(op.lhs, op.rhs), arith.NegfOp(inner)]

    changed = kdsl.transform(module, negate, seen.append, only=[arith.AddfOp])
    changed.verify()
    assert str(module) == text and len(seen) == str(changed).count("arith.negf") == text.count("arith.addf") == 2
    assert [op.location for op in changed.walk() if isinstance(op, arith.NegfOp)] == [op.location for op in seen]
    assert "kd.store" not in str(kdsl.transform(module, lambda op: [], only=[kd.StoreOp]))


def test_what_preorder_returns_is_not_entered(lowered):
    seen = []

    def keep(op):
        seen.append(op.name)
        return op if isinstance(op, scf.ForOp) else None

    module = lowered.module("traced")
    assert kdsl.transform(module, keep, only=(scf.ForOp, kd.StoreOp)) is not module and seen == ["scf.for"]


def test_an_inner_op_can_be_the_root_and_keeps_its_surroundings(lowered):
    loop = next(op for op in lowered.module("traced").walk() if isinstance(op, scf.ForOp))
    uses = len(list(loop.ub.uses))
    assert kdsl.transform(loop, lambda op: None) is loop and len(list(loop.ub.uses)) == uses
    other = func.ReturnOp()
    assert kdsl.transform(loop, postorder=lambda op: other, only=[scf.ForOp]) is other and other.parent is None


@pytest.mark.parametrize("returned, saying", [(True, "is to return None"), ([], "0 value.s. cannot replace 1")])
def test_a_faulty_callback(lowered, returned, saying):
    with pytest.raises(kdsl.RewriteError, match=saying):
        kdsl.transform(lowered.module("traced"), lambda op: returned, only=[arith.AddfOp])
