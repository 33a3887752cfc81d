"""Gives each iteration of the outer band, a row, to a team whose size the host chooses from the extents."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

from xdsl.ir import SSAValue

from kdsl.analysis.memory import Allocation
from kdsl.dialects.builder import Operand, Values
from kdsl.dialects.copier import Copier
from kdsl.rewrites.gpu.bands import Band, Motion
from kdsl.rewrites.gpu.cooperation import Cooperation, Division
from kdsl.rewrites.gpu.indices import Unraveller, ceil_log2, ceil_shifted, shifted_left, shifted_right
from kdsl.rewrites.gpu.launches import Launcher, Thread, block_bits_for, starts
from kdsl.rewrites.gpu.nests import Nest
from kdsl.rewrites.gpu.phases import PARTIAL_BITS, WHOLE, Phase, PhasedCooperation, can_split, count_phases
from kdsl.rewrites.gpu.residents import Residence, ResidentCooperation
from kdsl.rewrites.gpu.scopes import Scope
from kdsl.rewrites.gpu.slices import Slices
from kdsl.rewrites.gpu.teams import BLOCK_BITS, WARP_BITS, TeamShape

_C = TypeVar("_C", bound=Cooperation)
_USUAL_LENGTH = 32  # of a loop whose bounds come from the data
# Powers of two.
_ENOUGH_THREAD_BITS = 18  # to fill a large GPU
_STEP_BITS = 2  # the steps that a thread takes along a row
_PART_BITS = 5  # the least iterations for each thread of a split row
_MOST_PART_BITS = 9


def map_rows(nest: Nest) -> Values | None:
    scope = Scope.of(nest)
    band = Band(nest.loop, scope)
    division = Division(scope, band.ops)
    if not division.is_possible:
        return None
    along_rows = _runs_along_rows(band, division)
    if not along_rows and (division.arrays or not division.is_uniform):
        return None
    band.remark("mapped to a grid, with a team of threads for each iteration")
    for inner in division.bands.values():
        inner.remark("shared out among the threads of a team, whose size follows from the extents")
    return _Rows(scope, band, division, along_rows).map()


def _runs_along_rows(outer: Band, division: Division) -> bool:
    """Whether accesses coalesce better with neighbouring threads in one row than in neighbouring rows."""
    motions = [
        (inner.motion(access, inner.fastest), outer.motion(access, outer.fastest))
        for inner in division.bands.values()
        for access in inner.accesses
    ]
    return motions.count((Motion.ALONG, Motion.ACROSS)) >= max(motions.count((Motion.ACROSS, Motion.ALONG)), 1)


class _TeamMemory(NamedTuple):
    """The arrays that rows make. Rows that agree under the `mask` are one team's, which uses its slices again."""

    slices: Slices
    block_bits: SSAValue
    mask: SSAValue


class _Rows:
    def __init__(self, scope: Scope, band: Band, division: Division, along_rows: bool) -> None:
        b = self._b = scope.b
        self._scope, self._band, self._division, self._along_rows = scope, band, division, along_rows
        self._counts, self._sweeps = band.counts(Copier(b)), division.sweeps()
        self._count, self._unraveller = b.product(self._counts), Unraveller(b, self._counts)
        self._launcher = Launcher(scope, band, self._count)
        length = b.constant(1)
        for inner in division.bands.values():
            trips = [scope.most_trips(loop) or b.constant(_USUAL_LENGTH) for loop in inner.loops]
            length = b.op("maxsi", length, b.product(trips))
        self._length, self._length_bits = length, ceil_log2(b, length)
        self._spare_bits = b.sub(_ENOUGH_THREAD_BITS, ceil_log2(b, self._count))
        self._most_bits = BLOCK_BITS if division.is_uniform else WARP_BITS
        self._shape = TeamShape(self._team_bits(), not along_rows, not division.is_uniform)

    def _team_bits(self) -> SSAValue:
        b, sweeps = self._b, self._sweeps.values()
        width = max(sweep.vectors.width for sweep in sweeps)
        is_aligned = b.all([sweep.is_aligned for sweep in sweeps if sweep.is_aligned is not None])
        steps = b.sub(self._length_bits, b.select(is_aligned, width.bit_length() - 1, 0))
        to_fill = b.op("minsi", self._spare_bits, b.sub(steps, 1))
        if not self._along_rows:  # a warp should read a whole run of neighbouring rows
            return b.clamp(to_fill, 0, b.sub(BLOCK_BITS, b.op("minsi", ceil_log2(b, self._counts[-1]), WARP_BITS)))
        # Scalar loads come four at a time.
        to_coalesce = b.sub(b.op("minsi", steps, b.sub(self._length_bits, 2)), _STEP_BITS)
        # Twice the steps may keep a row within a warp, which needs no barrier.
        to_coalesce = b.select(b.op("sgt", to_coalesce, WARP_BITS), b.sub(to_coalesce, 1), to_coalesce)
        if not all(map(self._division.is_repeated, self._sweeps)):  # then fewer shuffles count for more
            whole_sectors = b.select(is_aligned, 1 if width > 1 else 3, 3)
            to_coalesce = b.op("maxsi", to_coalesce, b.op("minsi", steps, whole_sectors))
        return b.clamp(b.op("maxsi", to_fill, to_coalesce), 0, self._most_bits)

    def map(self) -> Values:
        b, residence = self._b, Residence(self._band, self._division, self._sweeps)
        if not (self._along_rows and residence.pays):
            return self._launcher.results(self._in_memory())
        bits = b.sub(self._length_bits, (residence.slots * residence.width).bit_length() - 1)
        tests = [b.op("sle", bits, self._most_bits), b.op("eq", b.op("andi", self._length, residence.width - 1), 0)]
        tests += [sweep.is_aligned for sweep in self._sweeps.values() if sweep.is_aligned is not None]

        def in_registers() -> Values:
            shape = self._shape._replace(bits=b.op("maxsi", self._shape.bits, bits))
            memory = self._memory(shape, [op for op in self._division.arrays if op not in residence.unneeded])
            return [self._launch(shape, memory, ResidentCooperation, lambda team, row, part: team.run(residence))]

        return self._launcher.results(*b.if_(b.all(tests), in_registers, lambda: [self._in_memory()]))

    def _in_memory(self) -> SSAValue:
        b, division, shape, launcher = self._b, self._division, self._shape, self._launcher
        if not can_split(division):
            memory = self._memory(shape, division.arrays)
            return self._launch(shape, memory, Cooperation, lambda team, row, part: team.run_all())
        wanted = b.sub(b.op("minsi", self._spare_bits, b.sub(self._length_bits, _PART_BITS)), shape.bits)
        room = b.op("minsi", b.sub(PARTIAL_BITS, ceil_log2(b, self._count)), _MOST_PART_BITS)
        part_bits = b.op("maxsi", b.op("minsi", wanted, room), 0)
        is_split, partials = b.op("sgt", part_bits, 0), Phase.arrays(b, division, launcher.partials)
        memory = self._memory(shape, division.arrays, is_split)

        def launch(number: SSAValue, _: Values) -> Values:
            phase, is_last = Phase(number, part_bits, partials), b.op("eq", number, len(division.bands))
            own_shape = shape._replace(bits=b.select(is_last, b.op("minsi", part_bits, BLOCK_BITS), shape.bits))
            run = lambda team, row, part: team.run(phase, row, part)  # noqa: E731
            return [self._launch(own_shape, memory, PhasedCooperation, run, b.select(is_last, 0, part_bits))]

        phases = count_phases(division, bool(launcher.combiners))
        first, end = b.select(is_split, 0, WHOLE), b.select(is_split, phases, WHOLE + 1)
        return b.loop(first, end, [b.constant(0)], launch, name="phase")[0]

    def _memory(
        self, shape: TeamShape, arrays: Sequence[Allocation], for_all_rows: SSAValue | None = None
    ) -> _TeamMemory | None:
        if not arrays:
            return None
        b, slices = self._b, Slices(self._scope, arrays)
        teams_bits = b.sub(BLOCK_BITS, shape.bits)
        block_bits = block_bits_for(b, shifted_left(b, slices.bytes_each, teams_bits))
        if for_all_rows is not None:
            block_bits = b.select(for_all_rows, PARTIAL_BITS, block_bits)
        owners = shifted_left(b, 1, b.add(block_bits, teams_bits))
        slices.allocate(b.op("minsi", owners, self._count))
        return _TeamMemory(slices, block_bits, b.sub(owners, 1))

    def _launch(
        self,
        shape: TeamShape,
        memory: _TeamMemory | None,
        kind: type[_C],
        run: Callable[[_C, SSAValue, SSAValue], object],
        part_bits: Operand = 0,
    ) -> SSAValue:
        b, band, combiners = self._b, self._band, self._launcher.combiners
        teams_bits = b.sub(BLOCK_BITS, shape.bits)
        tiles = shifted_left(b, ceil_shifted(b, self._count, teams_bits), part_bits)

        def body(thread: Thread) -> Values:
            def take(tile: SSAValue, totals: Values) -> Values:
                row = b.add(shifted_left(b, shifted_right(b, tile, part_bits), teams_bits), thread.team.number)
                part = b.op("andi", tile, b.sub(shifted_left(b, 1, part_bits), 1))
                exists = b.op("slt", row, self._count)

                def work() -> Values:
                    copier = thread.copier.fork(memory and memory.slices.overrides(b.op("andi", row, memory.mask)))
                    team = kind(copier, self._division, self._sweeps, thread.team)
                    team.active = team.active if shape.independent else exists
                    band.enter(team, self._unraveller.places(row), totals)
                    run(team, row, part)
                    if memory:
                        thread.team.synchronise()  # the next row has the same slices
                    return band.totals(team)

                if shape.independent:
                    return b.if_(exists, work, lambda: totals)
                return [b.select(exists, new, old) for new, old in zip(work(), totals, strict=True)]

            totals = thread.take_tiles(tiles, starts(b, combiners), take, band.accurate_loop)
            pairs = zip(totals, starts(b, combiners), strict=True)
            return [b.select(thread.team.is_leader, total, start) for total, start in pairs]

        return self._launcher.launch(tiles, body, shape, self._division.arrays, memory and memory.block_bits)
