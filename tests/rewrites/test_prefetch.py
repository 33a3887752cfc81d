"""`kd.prefetch` reaches every target, and costs a loop neither its lanes nor its threads."""

import pytest
from agreement import TARGETS, assert_agrees, whole
from xdsl.passes import ModulePass

import kdsl
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder


class LookAhead(ModulePass):
    name = "look-ahead"

    def apply(self, ctx, module):
        for load in [op for op in module.walk() if isinstance(op, kd.LoadOp)]:
            b = Builder.before(load)
            b.create(kd.PrefetchOp, [load.array, b.add(load.indices[0], 1 << 40)])


@kdsl.kernel(rewrites=[LookAhead()])
def double(x, out):
    for i in range(len(x)):
        out[i] = 2 * x[i]


@pytest.mark.parametrize("target", TARGETS)
def test_an_index_far_out_of_range_changes_nothing(target):
    assert_agrees(double.with_options(target=target), (whole(41), whole(41)))


def test_it_is_emitted():
    host, device = (double.lower(whole(41), whole(41), target=target) for target in ("cpu", "cuda"))
    assert "simd.load" in host.ir("scheduled") and "llvm.prefetch" in host.llvm()
    assert "prefetch.global.L2" in device.ptx() and "prefetch.L2" in device.cuda()
