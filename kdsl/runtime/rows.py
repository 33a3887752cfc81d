"""Writes the rows of a table, from a call that the Python path has understood."""

import ctypes
import itertools
import sys
import types
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np

from kdsl.interface.abi import DeviceType, DLTensor, Tag, packed_array_length
from kdsl.interface.dtypes import NAMES, is_half
from kdsl.interface.program import ABSENT, Read
from kdsl.interface.signature import Argument, ArrayResult, Constant, Record, ScalarSpec, Signature, Spec, array_results
from kdsl.runtime import pytorch
from kdsl.runtime.arguments import Leaf, Scalar
from kdsl.runtime.arrays import Array, address_alignment, short_extent, short_height
from kdsl.runtime.conversion import DeviceConverter, TensorConverter
from kdsl.runtime.dlpack import type_code
from kdsl.runtime.entry import new_entry
from kdsl.runtime.gpu.libraries import Library, library_of
from kdsl.runtime.gpu.routes import Route
from kdsl.runtime.objects import ARRAY_WRITEABLE, ATTRIBUTE_WORDS
from kdsl.runtime.parameters import Parameters
from kdsl.runtime.table import ArrayPart, Check, Fetch, Make, Part, Row, Step
from kdsl.runtime.versions import Version

_TAGS = {"b": Tag.BOOL, "i": Tag.INT, "u": Tag.INT, "f": Tag.FLOAT}
_PYTHON_RESULTS = {"b": Make.BOOL, "i": Make.INT, "f": Make.FLOAT}
# Constants of these types may be equal without being the same object.
_COMPARED_BY_VALUE = (tuple, float, complex, np.generic, np.dtype, bytes, range, slice, types.MethodType)

type TableRow = tuple[bytes, list[object]]


class Source(NamedTuple):
    """The fields of a `Step` that say where its object is."""

    fetch: Fetch
    key: int = 0
    holder: int = 0
    parent: int = 0


def call_row(
    version: Version,
    parameters: Parameters,
    positional_count: int,
    keywords: tuple[str, ...],
    signature: Signature,
    leaves: Sequence[Leaf],
    route: Route | None,
) -> TableRow:
    """A row for calls like this one, as the user makes them. Its arrays are aligned, on the host or on `route`."""
    writer = _RowWriter(version, route)
    passed = [Source(Fetch.ARGUMENT, index) for index in range(positional_count + len(keywords))]
    origins = parameters.bind(*passed[:positional_count], **dict(zip(keywords, passed[positional_count:], strict=True)))
    remaining, reads = iter(leaves), version.program.reads
    for parameter, origin, spec in zip(parameters.each, origins, signature, strict=True):
        if parameter.variadic and isinstance(spec, Record):
            for source, field in zip(origin.values() if isinstance(origin, dict) else origin, spec.fields, strict=True):
                writer.expect(source, field, remaining)
        elif isinstance(origin, Source):
            writer.expect(origin, spec, remaining)
        else:
            writer.expect(writer.fixed(origin), spec, remaining)
            reads = (*parameters.reads, *version.program.reads)
    for captured in remaining:
        writer.expect_leaf(writer.fixed(captured.given), captured, captured.given)
    for read in reads:
        writer.expect_read(read)
    if route and route.is_mixed:
        writer.expect_true(writer.fixed(route), Route, Route.has_one_stream)
    specs = list(array_results(version.program.result))
    tensors = {position: leaf.given for position, leaf in enumerate(leaves) if pytorch.is_torch(leaf.given)}
    if tensors:
        writer.finish_tensors(tensors)
    if route is None:
        convert_step = writer.add(writer.fixed(TensorConverter(specs)), Check.ANYTHING) if tensors and specs else -1
        passed_leaves = leaves[: len(leaves) - len(version.program.captured)]
        like = next((leaf.given for leaf in passed_leaves if isinstance(leaf, Array)), None)
        fields = {"convert_step": convert_step, "converts_all": pytorch.is_torch(like)}
        return writer.finish(positional_count, keywords, handle_step=-1, **fields)
    convert = DeviceConverter(specs, route.library, route.device)
    handle_step, convert_step = (writer.add(writer.fixed(it), Check.ANYTHING) for it in (route.handle_of_tier, convert))
    return writer.finish(positional_count, keywords, handle_step=handle_step, convert_step=convert_step)


def flat_entry(version: Version, leaves: Sequence[Leaf]) -> Callable[..., Any]:
    """The Python path's way into a version: `entry(handle_of_tier, convert, *values, *originals)`.

    The values are canonical scalars, and plain ndarrays or, for a GPU, addresses of DLTensors. The originals are what
    the user passed for each of them, in case the kernel returns it.
    """
    writer, on_gpu = _RowWriter(version, None), version.target != "cpu"
    sources = (Source(Fetch.ARGUMENT, index) for index in itertools.count())
    handle_step, convert_step = (writer.add(next(sources), Check.ANYTHING) for _ in range(2))
    for leaf in leaves:
        if isinstance(leaf, Scalar):
            writer.expect_leaf(next(sources), leaf, leaf.canonical)
        elif on_gpu:
            writer.add_packed(next(sources), Check.INTEGER, int, Tag.DLTENSOR_POINTER)
        else:
            writer.expect_leaf(next(sources), leaf, leaf.host)
    writer.step_of_position = [writer.add(next(sources), Check.ANYTHING) for _ in leaves]
    steps = {"handle_step": handle_step if on_gpu else -1, "convert_step": convert_step}
    row = writer.finish(2 + 2 * len(leaves), (), converts_all=True, **steps)
    return new_entry([_unmatched, (row,)])


def _unmatched(*_: object) -> NoReturn:
    raise AssertionError("the native entry and the Python path disagree about these arguments")


class _RowWriter:
    def __init__(self, version: Version, route: Route | None) -> None:
        self._version, self._route = version, route
        self._kept: list[object] = [version]
        self._steps: list[Step] = []
        self._tensor_bytes = 0
        self._result_count = 0
        self._arrays: list[ArrayPart] = []
        self.step_of_position: list[int] = []

    def _keep(self, value: object) -> int:
        self._kept.append(value)
        return id(value)

    def _keep_all(self, items: Sequence[ctypes.Structure | ctypes.c_int64]) -> int:
        memory = ctypes.create_string_buffer(b"".join(map(bytes, items)))
        self._kept.append(memory)
        return ctypes.addressof(memory)

    def fixed(self, value: object) -> Source:
        return Source(Fetch.FIXED, holder=self._keep(value))

    def add(self, source: Source, check: Check, kind: type | None = None, **fields: Any) -> int:
        self._steps.append(Step(**source._asdict(), check=check, type=self._keep(kind), **fields))
        return len(self._steps) - 1

    def add_packed(self, source: Source, check: Check, kind: type, tag: Tag, **fields: Any) -> None:
        step = self.add(source, check, kind, position=len(self.step_of_position), tag=tag, **fields)
        self.step_of_position.append(step)

    def expect(self, source: Source, spec: Spec, leaves: Iterator[Leaf]) -> None:
        if isinstance(spec, Constant):
            self._expect_constant(source, spec)
        elif isinstance(spec, Record):
            self._expect_record(source, spec, leaves)
        else:
            leaf = next(leaves)
            self.expect_leaf(source, leaf, leaf.given)

    def _expect_constant(self, source: Source, constant: Constant) -> None:
        value = constant.value
        if type(value) in (int, str):
            self.expect_true(source, type(value), value.__eq__, expected=self._keep(value))
        elif isinstance(value, (int, str, *_COMPARED_BY_VALUE)):
            self.expect_true(source, type(value), lambda other: Constant(other) == constant, self._keep(value))
        else:
            self.add(source, Check.IDENTICAL, expected=self._keep(value))

    def expect_true(self, source: Source, kind: type, predicate: Callable[[Any], bool], expected: int = 0) -> int:
        return self.add(source, Check.PREDICATE, kind, predicate=self._keep(predicate), expected=expected)

    def _expect_record(self, source: Source, record: Record, leaves: Iterator[Leaf]) -> None:
        kind, names = record.shell.kind, record.shell.keys
        keys: Sequence[int] = [self._keep(name) for name in names]
        if issubclass(kind, tuple):
            fetch, keys = Fetch.ITEM, range(len(record.fields))
            parent = self.add(source, Check.LENGTH, kind, expected=len(keys))
        elif kind is dict:
            fetch, parent = Fetch.KEY, self.expect_true(source, dict, lambda other: tuple(other) == names)
        elif kind.__dictoffset__:  # an instance may gain an attribute that hides its class's
            known = frozenset(names)
            fetch, parent = Fetch.ATTRIBUTE, self.expect_true(source, kind, lambda other: vars(other).keys() <= known)
        else:
            fetch, parent = Fetch.ATTRIBUTE, self.add(source, Check.TYPE, kind)
        for key, field in zip(keys, record.fields, strict=True):
            self.expect(Source(fetch, key, parent=parent), field, leaves)

    def expect_leaf(self, source: Source, leaf: Leaf, example: Any) -> None:
        """`example` has the very Python type, and for an array the dtype class, that the row takes."""
        dtype = leaf.spec.dtype
        if isinstance(leaf, Array):
            self._expect_array(source, leaf, example)
        elif isinstance(example, int):
            self.add_packed(source, Check.INTEGER, type(example), _TAGS[dtype.kind])
        elif is_half(dtype):
            self.add_packed(source, Check.HALF, type(example), Tag.FLOAT)
        else:
            bits = 8 * dtype.itemsize
            self.add_packed(
                source,
                Check.NUMBER,
                type(example),
                _TAGS[dtype.kind],
                value_mask=(1 << bits) - 1,
                sign_bit=1 << (bits - 1) if dtype.kind == "i" else 0,
                is_float32=dtype == np.float32,
            )

    def _expect_array(self, source: Source, array: Array, example: Any) -> None:
        position, dtype, ndim = len(self.step_of_position), array.spec.dtype, array.spec.ndim
        layout = self._version.layouts[position]
        flag_mask = ARRAY_WRITEABLE if position in self._version.program.written else 0
        library = library_of(example)
        check, reading = self._reading(library, example.dtype if library is None else dtype)
        device = (DeviceType.CUDA, self._route.device) if self._route else (DeviceType.CPU, 0)
        self.add_packed(
            source,
            check,
            type(example),
            Tag.DLTENSOR_POINTER,
            **reading,
            size_shift=dtype.itemsize.bit_length() - 1,
            address_mask=address_alignment(dtype) - 1,
            unit_axis=-1 if layout.unit_axis is None else layout.unit_axis,
            same_as=-1 if layout.same_as is None else layout.same_as,
            broadcasts=self._version.program.broadcasts,
            ones=sum(1 << axis for axis, extent in layout.extents if extent == 1),
            short_extent=short_extent(array),
            short_height=short_height(array),
            pitch=layout.pitch,
            flag_mask=flag_mask,
            flags=0 if layout.read_only else flag_mask,
            tensor=DLTensor(None, *device, ndim, type_code(dtype), bits=8 * dtype.itemsize, lanes=1),
            offset=self._tensor_bytes,
        )
        self._tensor_bytes += ctypes.sizeof(DLTensor) + 16 * ndim

    def finish_tensors(self, examples: Mapping[int, Any]) -> None:
        """After all other tests, so that autograd hears of a write only from the row that runs."""

        def ask(position: int, function: Callable[[Any], object], answer: object) -> None:
            asked = Source(Fetch.CALL, self._keep(function), parent=self.step_of_position[position])
            self.add(asked, Check.IDENTICAL, expected=id(answer))

        self.expect_read(pytorch.outside_forward_mode())
        for position, example in examples.items():
            for objection in pytorch.objections(example):
                ask(position, objection, False)
        for position in examples.keys() & self._version.program.written:
            ask(position, pytorch.write_noter(), None)

    def _reading(self, library: Library | None, dtype: np.dtype[Any]) -> tuple[Check, dict[str, int]]:
        """The quickest way to read an array, and the fields of a step that it needs."""
        if library is None:
            return Check.ARRAY, {"dtype_class": self._keep(type(dtype))}
        if library.reader:
            return Check.EXCHANGED, {"predicate": library.reader}
        if library.offsets:
            return Check.CUPY, {"predicate": self._keep_all([library.offsets]), "expected": self._keep(dtype)}
        return Check.DESCRIBED, {"predicate": self._keep(library.describe), "expected": self._keep(dtype)}

    def expect_read(self, read: Read) -> None:
        holder, name = read.holder, self._keep(sys.intern(read.name))
        if type(holder) is types.ModuleType and read.name in vars(holder):
            holder = vars(holder)  # the same, and quicker
        if word := ATTRIBUTE_WORDS.get((type(holder), read.name)):
            source = Source(Fetch.WORD, word, self._keep(holder))
        else:
            source = Source(Fetch.GLOBAL if isinstance(holder, dict) else Fetch.ATTRIBUTE, name, self._keep(holder))
        self.add(source, Check.IDENTICAL, expected=0 if read.value is ABSENT else self._keep(read.value))

    def _part(self, spec: Spec) -> Part:
        if isinstance(spec, Constant):
            return Part(Make.FIXED, object=self._keep(spec.value))
        if isinstance(spec, Argument):
            return Part(Make.FOUND, index=self.step_of_position[spec.position])
        if isinstance(spec, Record):
            fields = [self._part(field) for field in spec.fields]
            fill = 0 if spec.shell.kind is tuple else self._keep(spec.shell.fill)
            return Part(Make.RECORD, object=fill, fields=self._keep_all(fields), field_count=len(fields))
        if isinstance(spec, ArrayResult):
            dtype, flags = spec.dtype, 0 if spec.read_only else ARRAY_WRITEABLE
            described = self._keep(dtype), NAMES.index(dtype.name), dtype.itemsize
            self._arrays.append(ArrayPart(self._result_count, *described, spec.ndim, flags))
            self._result_count += packed_array_length(spec.ndim)
            return Part(Make.ARRAY, index=len(self._arrays) - 1 if spec.same_as is None else spec.same_as)
        assert isinstance(spec, ScalarSpec)
        index, self._result_count = self._result_count, self._result_count + 1
        if spec.python:
            return Part(_PYTHON_RESULTS[spec.dtype.kind], index=index)
        if is_half(spec.dtype):
            return Part(Make.HALF, object=self._keep(spec.dtype.type), index=index)
        make = Make.NUMPY_FLOAT32 if spec.dtype == np.float32 else Make.NUMPY
        return Part(make, object=self._keep(spec.dtype), index=index)

    def finish(self, positional_count: int, keywords: tuple[str, ...], **fields: int) -> TableRow:
        result = self._part(self._version.program.result)
        row = Row(
            positional_count=positional_count,
            keywords=self._keep(keywords) if keywords else 0,
            steps=self._keep_all(self._steps),
            step_count=len(self._steps),
            packed_count=len(self.step_of_position),
            result_count=self._result_count,
            tensor_bytes=self._tensor_bytes,
            functions=ctypes.addressof(self._version.functions),
            brief_extents=ctypes.addressof(self._version.brief_extents),
            build=self._keep(self._version.build),
            on_cuda=self._version.target == "cuda",
            make_error=self._keep(self._version.make_error),
            result=result,
            arrays=self._keep_all(self._arrays),
            array_count=len(self._arrays),
            argument_steps=self._keep_all(list(map(ctypes.c_int64, self.step_of_position))),
            **fields,
        )
        return bytes(row), self._kept
