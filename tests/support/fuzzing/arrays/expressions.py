"""Writes an expression of a given shape and dtype. Floats stay whole numbers."""

import numpy as np

from fuzzing.arrays.draft import Value
from fuzzing.arrays.extents import ONE, roots_of, spelled
from fuzzing.arrays.views import Views
from fuzzing.scalars import kind_of, spelling

_RING = ("{} + {}", "{} + {}", "{} - {}", "{} * {}")
_ORDERED = (*_RING, *_RING, "np.maximum({}, {})", "np.minimum({}, {})")
BINARY = {"b": ("{} & {}", "{} | {}", "{} ^ {}"), "i": (*_ORDERED, "{} ^ {}"), "f": _ORDERED, "c": _RING}
# Some are dear, so that their results are worth storing.
_REAL_UNARY = ("-{}", "{} * 2", "{} + 1", "abs({})", "{} % 5", "{} // 3", "{} ** 2")
_UNARY = {"b": ("~{}",), "i": _REAL_UNARY, "f": (*_REAL_UNARY, "np.sqrt({} ** 2)"), "c": ("{} * 1j", "np.conj({})")}
_DEEPEST = 3


class Expressions:
    def __init__(self, draft):
        self._draft, self._choose, self.views = draft, draft.choices, Views(draft)

    def any(self, scope, shape, dtype, depth=0):
        kind, rank = kind_of(dtype), len(shape)
        self._draft.note_work(scope, shape)
        helpers = [each for each in scope.helpers if (each[0].shape, each[0].dtype) == (shape, dtype)]
        if helpers and depth < _DEEPEST - 1 and self._choose.chance(50):
            return self.call(scope, *self._choose.pick(helpers), depth + 1)
        if ONE in shape and depth < _DEEPEST and self._choose.chance(50):
            return Value(f"({self._reduction(scope, shape, dtype, depth + 1)})", dtype, shape)
        if depth >= _DEEPEST or self._choose.chance(
            15 + (45 if self._draft.plain else 33) * depth - 30 * (kind == "b")
        ):
            if kind != "b" or any(each.dtype is dtype for each in self._draft.visible(scope)):
                return self.views.any(scope, shape, dtype)
            return self._comparison(scope, shape, dtype, _DEEPEST)
        usual = {
            self._binary: 30,
            self._comparison: 70 * (kind == "b"),
            self._unary: 10,
            self._reduction: (16 if rank else 30) * (rank < 3),
        }
        others = {
            self._normalised: 12 * (rank > 0 and kind in "if"),
            self._selected: 8 * (rank == 0 and kind != "b"),
            self._product: 20 * (kind != "b"),
            self._sliced: 7 * (rank > 0),
            self._where: 4,
            self._cast: 4 * (kind != "b"),
            self._chosen: 3,
            self._gathered: 4 * (rank > 0),
            self._computed: 4 * (rank > 0 and len(scope.repeats) < 2),
            self._made: 6 * (rank > 0),
        }
        found = self._draft.form(usual, others)(scope, shape, dtype, depth + 1)
        return found if isinstance(found, Value) else Value(f"({found})", dtype, shape)

    def operand(self, scope, shape, dtype, depth):
        """One that broadcasts to `shape`."""
        choose = self._choose
        if shape and choose.chance(40):
            shape = tuple(ONE if choose.chance(35) else extent for extent in shape[choose.below(len(shape) + 1) :])
            shape = () if set(shape) <= {ONE} and choose.chance(80) else shape
        return self.any(scope, shape, dtype, depth)

    def condition(self, scope):
        choose = self._choose
        if choose.chance(30):
            return self.any(scope, (), np.bool_, 1).text
        if scope.counters and choose.chance(70):
            return choose.pick(("{} % 2", "{} > 1", "{} == 2", "{} % 3 == 0")).format(choose.pick(scope.counters)[0])
        return choose.pick(("{} > 2", "{} % 2")).format(self._draft.integer())

    def real_dtype(self):
        dtype = self._draft.dtype()
        return np.finfo(dtype).dtype.type if kind_of(dtype) == "c" else dtype

    def call(self, scope, result, parameters, depth):
        arguments = [self.held(scope, each.shape, each.dtype, depth, each.writable) for each in parameters]
        for argument in arguments:
            self._draft.note_write(argument)
        owners = result.owners.union(*(argument.owners for argument in arguments))
        return result._replace(text=f"{result}{spelled(arguments)}", owners=owners)

    def held(self, scope, shape, dtype, depth=0, writable=False):
        """A value whose memory is shared just as in NumPy, so that a name can hold it."""
        value = self.any(scope, shape, dtype, depth)
        if shape and (value.may_be_copy or (writable and not value.writable)):
            return Value(f"{value}.copy()", dtype, shape, same_strides=True)
        return value

    def _pair(self, scope, shape, dtype, depth):
        if len(shape) > 1 and self._choose.chance(12):
            at = self._choose.between(1, len(shape) - 1)
            shapes = (*shape[:at], *[ONE] * (len(shape) - at)), shape[at:]
            return [self.any(scope, each, dtype, depth) for each in shapes]
        return self._choose.shuffled([self.any(scope, shape, dtype, depth), self.operand(scope, shape, dtype, depth)])

    def _binary(self, scope, shape, dtype, depth):
        return self._choose.pick(BINARY[kind_of(dtype)]).format(*self._pair(scope, shape, dtype, depth))

    def _unary(self, scope, shape, dtype, depth):
        return self._choose.pick(_UNARY[kind_of(dtype)]).format(self.any(scope, shape, dtype, depth))

    def _comparison(self, scope, shape, dtype, depth):
        source, choose = self.real_dtype(), self._choose
        if choose.chance(60):
            left, right = self.any(scope, shape, source, depth), choose.below(3)
        else:
            left, right = self._pair(scope, shape, source, depth)
        return Value(f"({left} {choose.pick(('>', '<', '!=', '>='))} {right})", dtype, shape)

    def _where(self, scope, shape, dtype, depth):
        mask, (left, right) = self.operand(scope, shape, np.bool_, depth), self._pair(scope, shape, dtype, depth)
        return f"np.where({mask}, {left}, {right})" if shape else f"{left} if {mask} else {right}"

    def _cast(self, scope, shape, dtype, depth):
        source = self._choose.pick((self.real_dtype(), self.real_dtype(), np.bool_, np.int32))
        if kind_of(source) == "f" and dtype in (np.uint8, np.int16):
            source = np.int32  # a float might not fit
        return f"{self.any(scope, shape, source, depth)}.astype({spelling(dtype)})"

    def _chosen(self, scope, shape, dtype, depth):
        first, second = (self.held(scope, shape, dtype, depth) for _ in range(2))
        text = f"({first} if {self.condition(scope)} else {second})"
        return Value(text, dtype, shape, first.owners | second.owners, first.writable and second.writable)

    def _sliced(self, scope, shape, dtype, depth):
        whole = [extent.whole or extent for extent in self._choose.shuffled(shape)]
        if len(whole) < 3 and self._choose.chance(20):
            whole.insert(self._choose.below(len(whole) + 1), self._draft.extent(scope))
        return self.views.of(scope, self.any(scope, tuple(whole), dtype, depth), shape)

    def _reduction(self, scope, shape, dtype, depth):
        choose, kind = self._choose, kind_of(dtype)
        keepdims = ONE in shape
        if keepdims:
            axes = [at for at, extent in enumerate(shape) if extent is ONE]
        else:
            count = 1 + (len(shape) < 2 and choose.chance(35))
            axes = sorted(choose.shuffled(range(len(shape) + count))[:count])
        rest = iter(extent for extent in shape if extent is not ONE)
        rank = len(shape) + len(axes) * (not keepdims)
        whole = tuple(self._draft.extent(scope) if axis in axes else next(rest) for axis in range(rank))
        kept = [axis for axis in range(rank) if axis not in axes]
        known = [each.shape for each in self._draft.visible(scope) if len(each.shape) == rank]
        known = [each for each in known if all(each[axis] == whole[axis] for axis in kept)]
        whole = self._draft.recent(known) if known and choose.chance(75) else whole
        axis = None if len(axes) == rank else axes[0] - rank * choose.chance(30) if len(axes) == 1 else tuple(axes)
        options = f"axis={axis}" + ", keepdims=True" * keepdims
        if dtype is np.int64 and not isinstance(axis, tuple) and choose.chance(25):
            return f"{self.any(scope, whole, self.real_dtype(), depth)}.{choose.pick(('argmax', 'argmin'))}({options})"
        source = self.any(scope, whole, dtype, depth)
        if kind == "b":
            return f"{source}.{choose.pick(('any', 'all'))}({options})"
        if kind != "c" and choose.chance(30):
            return f"{source}.{choose.pick(('max', 'min'))}({options}{', initial=1' * choose.chance(40)})"
        if not keepdims and len(scope.repeats) < 2 and choose.chance(12):
            return self._own_reduction(scope, source, options, depth)
        return f"{source}.sum({options}{f', dtype={spelling(dtype)}' * (kind == 'i')})"

    def _normalised(self, scope, shape, dtype, depth):
        """A reduction feeds a map over the same elements."""
        choose, source = self._choose, self.any(scope, shape, dtype, depth + 1)
        method = choose.pick((f"sum(dtype={spelling(dtype)}, ", "max(initial=0, "))
        total = f"{source}.{method}axis={choose.pick((-1, -1, 0, None))}, keepdims=True)"
        return choose.pick(_RING).format(source, total)

    def _selected(self, scope, _, dtype, depth):
        shape = self._draft.shape(scope)
        source, mask = self.any(scope, shape, dtype, depth + 1), self.any(scope, shape, np.bool_, depth + 1)
        values = self._choose.pick(_UNARY[kind_of(dtype)]).format(f"{source}[{mask}]")
        return f"({values}).sum(dtype={spelling(dtype)})"

    def _own_reduction(self, scope, source, options, depth):
        choose, zero = self._choose, f"{spelling(source.dtype)}(0)"
        self._draft.note_work(scope.inner(repeats=(*scope.repeats, *source.shape)), ())
        if choose.chance(40):
            options += f", where={self.operand(scope, source.shape, np.bool_, depth)}"
        if choose.chance(60):
            total = choose.pick(("x + y", "-(-x - y)"))  # the second is no reduction that kdsl knows
            return f"kdsl.reduce(lambda x, y: {total}, {source}, {zero}, {options})"
        other, combine = self.operand(scope, source.shape, np.int32, depth), "lambda x, y: (x[0] + y[0], x[1] | y[1])"
        return f"kdsl.reduce({combine}, ({source}, {other}), ({zero}, np.int32(0)), {options})[0]"

    def _product(self, scope, shape, dtype, depth):
        choose, inner = self._choose, self._draft.extent(scope)
        self._draft.note_work(scope, (*shape, inner))
        if len(shape) < 2:
            shapes = ((*shape, inner), (inner,)) if choose.chance(50) else ((inner,), (inner, *shape))
        else:
            *batch, rows, columns = shape
            left, right = choose.shuffled([batch, choose.pick((batch, [], [ONE] * len(batch)))])
            shapes = (*left, rows, inner), (*right, inner, columns)
        return " @ ".join(self.any(scope, each, dtype, depth + choose.chance(50)).text for each in shapes)

    def _gathered(self, scope, shape, dtype, depth):
        choose, extent = self._choose, self._draft.extent(scope).root
        first = choose.below(len(shape))
        last = choose.between(first + 1, len(shape))
        source = self.any(scope, (*shape[:first], extent, *shape[last:]), dtype, depth)
        return f"{source}[{':, ' * first}{self.indices(scope, shape[first:last], extent, depth)}]"

    def indices(self, scope, shape, extent, depth):
        if self._choose.chance(30):
            return f"{self.any(scope, shape, self.real_dtype(), depth + 1)}.astype(np.int64) % {extent}"
        return self.views.of(scope, self.views.indices(shape, extent), shape)

    def _computed(self, scope, shape, dtype, depth):
        names = [self._draft.name("j") for _ in shape]
        element = self.any(scope.in_loops(shape, names).in_parallel(), (), dtype, depth - 1)
        return f"kdsl.compute({spelled(shape)}, lambda {', '.join(names)}: {element}, {spelling(dtype)})"

    def _made(self, scope, shape, dtype, depth):
        choose, kind = self._choose, spelling(dtype)
        forms = {"copy": 4, "zeros": 3, "full": 1, "joined": 3, "stretched": 1, "counted": 1, "rolled": 2}
        match choose.weighted(forms | {"scanned": 3 * (dtype is not np.bool_)}):
            case "copy":
                return Value(f"{self.any(scope, shape, dtype, depth)}.copy()", dtype, shape, same_strides=True)
            case "full":
                return f"np.full({spelled(shape)}, {self.operand(scope, shape, dtype, depth)}, {kind})"
            case "joined":
                axis, at = choose.below(len(shape)), choose.pick((1, -1, 2, self._draft.integer()))
                parts = [f"{self.any(scope, shape, dtype, depth)}[{':, ' * axis}{key}]" for key in (f"{at}:", f":{at}")]
                return f"np.concatenate({spelled(parts)}, {axis})"
            case "rolled":
                shift = choose.pick((1, -1, self._draft.integer()))
                return f"np.roll({self.any(scope, shape, dtype, depth)}, {shift}, {choose.below(len(shape))})"
            case "scanned":
                return f"{self.any(scope, shape, dtype, depth)}.cumsum({choose.below(len(shape))}, {kind})"
            case "stretched":
                source = self.operand(scope, shape, dtype, depth)
                text = f"np.broadcast_to({source}, {spelled(shape)})"
                return source._replace(text=text, shape=shape, writable=False, same_strides=False)
            case "counted" if len(shape) == 1:
                return f"(np.arange({shape[0]}) % 4).astype({kind})"
        return Value(f"np.zeros({spelled(shape)}, {kind})", dtype, shape, same_strides=True)

    def result(self, scope, like):
        """One of that dtype and rank, whose extents every scope knows."""
        return self.held(scope, roots_of(like.shape), like.dtype, 1)
