"""Runs a chain of stencils over a few rows at a time. Each tile computes for itself the rows that it needs."""

from xdsl.dialects import func, scf
from xdsl.ir import Operation, SSAValue

from kdsl.analysis.memory import is_opaque, read_in, written_in
from kdsl.analysis.nests import array_loops_in, contraction_in
from kdsl.analysis.polynomials import Polynomial
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder
from kdsl.dialects.structure import Access, ancestor_in, counter, erase, ops_between, redirect
from kdsl.dialects.types import array_type
from kdsl.native.processor import Processor
from kdsl.rewrites.nests.fusion import outer_blocks
from kdsl.rewrites.nests.neighbours import Neighbours
from kdsl.rewrites.watching import remark, step

_WIDEST_HALO, _LOOK_BACK = 32, 8
_ROWS_PER_HALO = 8  # so that little is computed twice
_LEAST_TILES = 8

type Halos = dict[scf.ForOp, tuple[int, int]]
"""For each nest, from the last to the first: by how much its first and last rows differ from those of the tile."""


@step
def tile_stencils(function: func.FuncOp, prover: Prover, processor: Processor) -> None:
    """for i: t[i] = f(i);  for i: y[i] = t[i] + t[i + 2]  ->  for tile: {t for the tile and 2 more rows;  y for it}"""
    neighbours = Neighbours(function, prover)
    for block in list(outer_blocks(function)):
        loops = array_loops_in(block)
        while len(loops) > 1:
            halos = _chain(loops.pop(), loops[-_LOOK_BACK:], neighbours)
            if any(low != high for low, high in halos.values()):
                loops = [loop for loop in loops if loop not in halos]
                _tile(halos, processor)
                neighbours.forget()


def _chain(last: scf.ForOp, earlier: list[scf.ForOp], neighbours: Neighbours) -> Halos:
    def is_plain(nest: scf.ForOp) -> bool:
        return not nest.iter_args and neighbours.is_free(nest) and not contraction_in(nest)

    halos: Halos = {last: (0, 0)}
    for nest in reversed(earlier):
        if (halo := _halo(nest, halos, neighbours.prover)) is None or not (is_plain(nest) and is_plain(last)):
            continue
        passed = [op for op in (*ops_between(nest, last), last) if op is last or op not in halos]
        written, reads = [array for op in passed for array in written_in(op)], read_in(nest)
        if not any(is_opaque(inner) for op in passed for inner in op.walk()):
            if not any(neighbours.aliasing.overlaps_any(array, written) for array in reads):
                halos[nest] = halo
    return halos


def _halo(nest: scf.ForOp, halos: Halos, prover: Prover) -> tuple[int, int] | None:
    """If it only fills new arrays row by row, and only the nests in `halos` read those, near their own rows."""
    ends: list[int] = []
    for array in written_in(nest):
        if not isinstance(array.owner, kd.AllocOp) or array.owner.parent is not nest.parent or not array.owner.shape:
            return None
        for use in array.uses:
            access, user = use.operation, _nest_of(use.operation, nest)
            if not isinstance(access, kd.LoadOp | kd.StoreOp) or not isinstance(user, scf.ForOp):
                return None
            offset = (prover.form(access.indices[0], modular=True) - Polynomial.of(counter(user))).constant
            if user is nest and offset == 0:
                continue
            if offset is None or user not in halos or not isinstance(access, kd.LoadOp):
                return None
            ends += [end + offset for end in halos[user]]
    return (min(ends), max(ends)) if ends and max(ends) - min(ends) <= _WIDEST_HALO else None


def _nest_of(op: Operation, sibling: Operation) -> Operation | None:
    assert sibling.parent is not None
    return ancestor_in(sibling.parent, op)


def _tile(halos: Halos, processor: Processor) -> None:
    last, *producers = halos
    remark(last, "tiled together with {}, of which each tile computes the rows that it needs", producers)
    b, lower, upper = Builder.after(last), last.lb, last.ub
    arrays = {
        array.owner: nest for nest in producers for array in written_in(nest) if isinstance(array.owner, kd.AllocOp)
    }
    row_bytes = b.constant(1)
    for op in arrays:
        row_bytes = b.add(row_bytes, b.mul(b.product(op.shape[1:]), array_type(op.result).dtype.itemsize))
    count, widest = b.trip_count(lower, upper), max(high - low for low, high in halos.values())
    size = b.op("minsi", b.op("divui", processor.second_cache // 4, row_bytes), b.ceil_div(count, _LEAST_TILES))
    size = b.clamp(count, 1, b.op("maxsi", size, _ROWS_PER_HALO * widest))

    def one_tile(index: SSAValue) -> None:
        first = b.add(lower, b.mul(index, size))
        stop = b.op("minsi", b.add(first, size), upper)
        for old, nest in arrays.items():
            low, high = halos[nest]
            new = b.create(kd.AllocOp, [b.add(size, high - low), *old.shape[1:]], old.result_types).result
            new.name_hint, top = old.result.name_hint, b.add(first, low)
            for access in [use.operation for use in old.result.uses]:
                assert isinstance(access, Access)
                redirect(access, new, [Builder.before(access).sub(access.indices[0], top), *access.indices[1:]])
        for nest, (low, high) in reversed(halos.items()):
            bounds = b.op("maxsi", b.add(first, low), nest.lb), b.op("minsi", b.add(stop, high), nest.ub)
            nest.set_operands([*bounds, nest.step])
            b.insert(nest)

    b.independent(0, b.ceil_div(count, size), one_tile, "tile")
    for old in arrays:
        erase(old)
