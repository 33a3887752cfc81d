"""Turns the iterations of a parallel loop into lanes, for any number of them."""

from xdsl.dialects.builtin import i32
from xdsl.ir import SSAValue

from kdsl.analysis.lanes import Lanes
from kdsl.analysis.widths import Widths
from kdsl.dialects import kd, simd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.copier import Copier
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import carried, replace
from kdsl.dialects.types import with_lanes
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.watching import Topic, remark
from kdsl.rewrites.widen import Widener

_MOST_WRITTEN_OUT = 3  # vectors


def vectorise(loop: kd.ParallelOp, widths: Widths) -> None:
    """for i in 0..n  ->  whole vectors of `body` lanes; then vectors of `tail` lanes, masked or with a scalar rest."""
    b, lanes, combiners = Builder.before(loop), Lanes(loop), Combiner.of(loop)
    assert lanes.possible
    tail = "masked" if widths.masked_tail else "scalar"
    remark(loop, "vectorised: {} lanes at a time, with a {} tail", widths.body, tail, topic=Topic.LANES)
    end = b.op("maxsi", loop.ub, loop.lb)

    def stage(start: SSAValue, width: int, partials: Values, *, masked: bool = False) -> tuple[SSAValue, Values]:
        def body(index: SSAValue, values: Values) -> Values:
            mask = None
            if masked:
                left = b.broadcast(b.op("trunci", b.sub(end, index), to=i32), width)
                mask = b.op("slt", b.arithmetic(simd.RampOp, (), with_lanes(i32, width)), left)
            following = Widener(b, lanes, width, mask).run(loop.body.block, [index, *values], carried(loop))
            return [b.select(mask, *pair) for pair in zip(following, values, strict=True)] if mask else following

        b.location = loop.location
        stop = end if masked else b.sub(end, b.op("andi", b.sub(end, start), width - 1))
        first, last = integer_of(start), integer_of(stop)
        if (
            kd.SCHEDULED in loop.attributes
            and first is not None
            and last is not None
            and last - first <= _MOST_WRITTEN_OUT * width
        ):
            for index in range(first, last, width):  # constant indices let small arrays live in registers
                partials = body(b.constant(index), partials)
            return stop, partials
        return stop, b.loop(start, stop, partials, body, step=width, like=loop)

    done, partials = stage(loop.lb, widths.body, [b.broadcast(each.start(b), widths.body) for each in combiners])
    loop.attributes.pop(kd.ACCURATE, None)  # the tails are short
    if widths.masked_tail or widths.tail < widths.body:
        partials = [each.narrow(b, partial, widths.tail) for each, partial in zip(combiners, partials, strict=True)]
        done, partials = stage(done, widths.tail, partials, masked=widths.masked_tail)
    totals: Values = [each.finish(b, partial) for each, partial in zip(combiners, partials, strict=True)]
    replace(loop, totals if widths.masked_tail or done is end else Copier(b).copy_loop(loop, done, end, totals).results)
