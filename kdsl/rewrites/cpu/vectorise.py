"""Turns the iterations of a parallel loop into lanes, for any number of them."""

from xdsl.ir import SSAValue

from kdsl.analysis.lanes import Lanes
from kdsl.analysis.rows import Rows
from kdsl.analysis.widths import Widths
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.dialects.opcodes import integer_of
from kdsl.dialects.structure import Loop, carried, replace
from kdsl.native.processor import Processor
from kdsl.rewrites.combining import Combiner
from kdsl.rewrites.cpu.streaming import NOT_STREAMED, Streamed, Streams
from kdsl.rewrites.cpu.transposing import TransposingWidener, allocate_tiles
from kdsl.rewrites.watching import Topic, remark

_MOST_WRITTEN_OUT = 3  # vectors


def vectorise(
    loop: Loop,
    widths: Widths,
    rows: Rows,
    processor: Processor,
    streams: Streams | None = None,
    suits: SSAValue | None = None,
) -> None:
    """for i in 0..n  ->  whole vectors of `body` lanes; then vectors of `tail` lanes, masked or with a scalar rest.

    Unless `suits` holds, all iterations are the rest, which is then the loop itself with all that is in it.
    """
    b, lanes, combiners = Builder.before(loop), Lanes(loop), Combiner.of(loop)
    tail = "masked" if widths.masked_tail else "scalar"
    remark(loop, "vectorised: {} lanes at a time, with a {} tail", widths.body, tail, topic=Topic.LANES)
    for array in dict.fromkeys(op.array for op in rows.runs):
        remark(
            loop,
            "neighbouring elements of {} move together, and are transposed in registers",
            array,
            topic=Topic.IN_LANES,
        )
    for array in dict.fromkeys(op.array for op in rows.walks):
        remark(loop, "the lanes' rows of {} go through a transposed tile", array, topic=Topic.IN_LANES)
    last = b.op("maxsi", loop.ub, loop.lb)
    end = last if suits is None else b.select(suits, last, loop.lb)
    tiles = allocate_tiles(b, rows, widths.body)

    def vectors(
        start: SSAValue,
        stop: SSAValue,
        width: int,
        partials: Values,
        masked: bool = False,
        streamed: Streamed = NOT_STREAMED,
    ) -> Values:
        def body(index: SSAValue, values: Values) -> Values:
            widener = TransposingWidener(b, lanes, width, processor, rows, tiles, b.sub(end, index) if masked else None)
            widener.streamed = streamed
            following = widener.run(loop.body.block, [index, *values], carried(loop))
            return [b.select(widener.mask, *pair) for pair in zip(following, values, strict=True)]

        b.location = loop.location
        first, last = integer_of(start), integer_of(stop)
        if (
            kd.SCHEDULED not in loop.attributes
            or first is None
            or last is None
            or last - first > _MOST_WRITTEN_OUT * width
        ):
            return b.loop(start, stop, partials, body, step=width, like=loop)
        for index in range(first, last, width):  # constant indices let small arrays live in registers
            partials = body(b.constant(index), partials)
        return partials

    def whole_until(start: SSAValue, width: int) -> SSAValue:
        return b.sub(end, b.op("andi", b.sub(end, start), width - 1))

    def stream(start: SSAValue, stop: SSAValue, streamed: Streamed) -> None:
        vectors(start, stop, widths.body, (), streamed=streamed)

    start = streams.run(b, widths.body, stream) if streams else loop.lb
    done = whole_until(start, widths.body)
    partials = vectors(start, done, widths.body, [b.broadcast(each.start(b), widths.body) for each in combiners])
    accurate = loop.attributes.pop(kd.ACCURATE, None)  # the tails are short
    if widths.masked_tail or widths.tail < widths.body:
        partials = [each.narrow(b, partial, widths.tail) for each, partial in zip(combiners, partials, strict=True)]
        start, done = done, end if widths.masked_tail else whole_until(done, widths.tail)
        partials = vectors(start, done, widths.tail, partials, widths.masked_tail)
    totals: Values = [each.finish(b, partial) for each, partial in zip(combiners, partials, strict=True)]
    if done is last:
        return replace(loop, totals)
    loop.set_operands([done, last, loop.step, *totals])
    loop.attributes.update({} if accurate is None or suits is None else {kd.ACCURATE: accurate})
