"""Compares a compiled kernel with the same function run by CPython."""

import contextlib
import functools
import itertools
import linecache
import mmap
import re
import traceback
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
from processors import planning_for

import kdsl
from fuzzing.arrays import audit as array_audit
from fuzzing.audit import Audit, Unspecified, instrument
from fuzzing.heap import HEAP
from fuzzing.memory import CANARY, array_in, make_arguments
from fuzzing.scalars import kind_of
from kdsl.rewrites.watching import Topic, watched_by

VARIANTS = {
    "cpu": {"target": "cpu"},
    "sim": {"target": "sim"},
    "unoptimised": {"target": "cpu", "optimise": False},
    "cuda": {"target": "cuda"},
}
WITHOUT_GPU = ["cpu", "sim", "unoptimised"]
_file_numbers = itertools.count()


class Failure(NamedTuple):
    variant: str
    kind: str  # free of details, so that failures with one cause tend to share it
    detail: str
    input: int
    strict: bool


@dataclass
class Report:
    failure: Failure | None = None
    returned: int = 0  # inputs that were compared, by how CPython's run ended
    raised: int = 0
    skipped: list[str] = field(default_factory=list)  # why each of the others was not
    vectorised: bool | None = None  # if that was asked
    transformations: set[str] = field(default_factory=set)  # as the passes' remarks begin

    def remark(self, op, topic, text, mentioned):
        if topic in (Topic.LANES, Topic.IN_LANES, Topic.DESPITE, Topic.OTHER):
            serial = "serial loop " * (topic is Topic.LANES and op.name == "scf.for")
            self.transformations.add(serial + text[:60])

    def step(self, name, subject):
        return contextlib.nullcontext()


class Outcome(NamedTuple):
    result: object
    error: Exception | None
    arguments: list
    buffers: dict


def check(case, variants, *, inspect=False, announce=lambda failure: None):
    """`announce` hears before each compiled run what failure it would be if that run never came back."""
    report, function = Report(), load(case.source)
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), _planning(case, report):
        audits, strict = _audit(case, report)
        wanted = {number: _run(function, case.inputs[number]) for number in audits}
        report.raised = sum(outcome.error is not None for outcome in wanted.values())
        report.returned = len(wanted) - report.raised
        for variant in variants if wanted else ():
            kernel = kdsl.kernel(function, **options_of(variant, strict))
            for number, want in wanted.items():
                announce(failure := Failure(variant, "", "", number, strict))
                described, on_heap = case.inputs[number], VARIANTS[variant]["target"] == "cpu"
                with HEAP.watching() if on_heap else contextlib.nullcontext([]) as faults:
                    got = _run(kernel, described)
                found = difference(got, want, described, audits[number].parallel_errors, case.whole_arrays)
                if found := (faults[0], "") if faults else found:
                    report.failure = failure._replace(kind=found[0], detail=found[1])
                    return report
        if inspect and wanted:
            kernel = kdsl.kernel(function, **options_of("cpu", strict))
            report.vectorised = "vector<" in kernel.lower(*wanted[min(wanted)].arguments).ir("scheduled")
        return report


@contextlib.contextmanager
def _planning(case, report):
    if not case.processor:
        yield
        return
    with planning_for(**case.processor), watched_by(report):
        yield


def options_of(variant, strict):
    return {**VARIANTS[variant], "strict": strict, "cache": False}


def load(source):
    """The kernel of a module that exists only in `linecache`, like a notebook's cell."""
    name, namespace = f"<fuzzed {next(_file_numbers)}>", {"__name__": "fuzzed"}
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    exec(compile(source, name, "exec"), namespace)
    return namespace["kernel"]


def _audit(case, report):
    """The inputs for which the language promises CPython's bits, and whether that takes `strict=True`."""
    code, audits = (array_audit.instrument if case.whole_arrays else instrument)(case.source), {}
    for number, described in enumerate(case.inputs):
        widths = {(view["buffer"], np.dtype(view["dtype"]).itemsize) for view in _views(described)}
        audit = array_audit.ArrayAudit() if case.whole_arrays else Audit(mixes_widths=len(widths) > len(dict(widths)))
        try:
            audit.run(code, make_arguments(described)[0])
            audits[number] = audit
        except Unspecified as reason:
            report.skipped.append(str(reason))
    if case.processor and any("promise" in reason for reason in report.skipped):
        return {}, True  # a bent nest may race for all but the tiniest sizes, and is then rightly refused
    exact = {number: audit for number, audit in audits.items() if audit.is_exact}
    if case.strict or not exact:
        return audits, True
    report.skipped += ["floats that another order would round"] * (len(audits) - len(exact))
    return exact, False


def _views(described):
    return [each for each in described.values() if isinstance(each, dict)]


def _run(function, described):
    arguments, buffers = make_arguments(described)
    try:
        return Outcome(function(*arguments), None, arguments, buffers)
    except Exception as error:
        return Outcome(None, error, arguments, buffers)


def difference(got, want, described, parallel_errors, whole_arrays):
    """The kind of the first difference and its details, or None.

    In array programs NumPy's own zeros take their sign from the order of its sums, and its messages are not kdsl's.
    """
    if got.error or want.error:
        found = _error_difference(got.error, want.error, parallel_errors, same_text=not whole_arrays)
    else:
        compare = functools.partial(_value_difference, signed_zeros=not whole_arrays)
        found = compare("result", got.result, want.result) or _sharing_difference(got, want)
        for name, ours, theirs in zip(described, got.arguments, want.arguments, strict=True):
            found = found or compare("array", ours, theirs, name)
    return found or _stray_write(got.buffers, described)


def _error_difference(got, want, parallel_errors, same_text):
    text = "".join(traceback.format_exception(got)) if got else ""
    detail = f"CPython: {want!r}\n{text}"
    if isinstance(got, kdsl.CompileError):
        return f"refused: {_without_details(got.message)}", detail
    if got and not re.search(r'File "<fuzzed \d+>", line \d+', "".join(traceback.format_exception_only(got))):
        frame = traceback.extract_tb(got.__traceback__)[-1]
        return f"internal {type(got).__name__} in {Path(frame.filename).name}:{frame.name}", detail
    if parallel_errors and type(got) in parallel_errors:
        return None
    if type(got) is not type(want):
        return " instead of ".join(type(error).__name__ if error else "a result" for error in (got, want)), detail
    if same_text and isinstance(want, IndexError) and str(got) != str(want):
        return "another message of IndexError", detail
    return None


def _without_details(message):
    return re.sub(r"`[^`]*\d[^`]*`|\d+", "_", message)[:70]


def _value_difference(role, got, want, name="", *, signed_zeros):
    if type(got) is not type(want) or (isinstance(want, tuple) and len(got) != len(want)):
        return f"wrong type of {role}", f"{name} is {got!r} instead of {want!r}"
    if isinstance(want, tuple):
        found = (_value_difference(role, *pair, signed_zeros=signed_zeros) for pair in zip(got, want, strict=True))
        return next(filter(None, found), None)
    if want is None:
        return None
    got, want = np.asarray(got), np.asarray(want)
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"wrong dtype or shape of {role}", f"{got.dtype}{got.shape} instead of {want.dtype}{want.shape}"
    if not len(wrong := np.argwhere(np.atleast_1d(_bits_differ(got, want) & (signed_zeros | (got != want))))):
        return None
    at = tuple(map(int, wrong[0]))
    ours, theirs = np.atleast_1d(got)[at], np.atleast_1d(want)[at]
    kind = f"wrong {role} ({theirs.dtype.name.rstrip('0123456789')}{', sign of zero' * bool(ours == theirs)})"
    return kind, f"{name}{list(at)} is {ours!r} instead of {theirs!r}; {len(wrong)} differ"


def _bits_differ(got, want):
    """But all NaNs are alike."""
    kind = kind_of(want.dtype.type)
    if kind == "c":
        return _bits_differ(got.real, want.real) | _bits_differ(got.imag, want.imag)
    bits = f"u{want.itemsize}"
    return (got.view(bits) != want.view(bits)) & ~((got != got) & (want != want))


def _sharing_difference(got, want):
    for ours, theirs in zip(_sharing(got), _sharing(want), strict=True):
        if ours != theirs:
            return f"wrong {theirs[0]}", f"{ours[1:]} instead of {theirs[1:]}"
    return None


def _sharing(outcome):
    """What a caller can tell of the memory of each array result."""
    results = outcome.result if isinstance(outcome.result, tuple) else [outcome.result]
    results = [each for each in results if isinstance(each, np.ndarray)]
    for at, result in enumerate(results):
        yield "identity of result", at, [result is other for other in (*outcome.arguments, *results)]
        yield "right to write result", at, result.flags.writeable
        yield "overlap of results", at, [np.shares_memory(result, other) for other in results]
        steps = [stride for extent, stride in zip(result.shape, result.strides, strict=True) if extent > 1]
        homes = [(name, buffer) for name, buffer in outcome.buffers.items() if np.may_share_memory(result, buffer)]
        yield "view of an argument", at, [(name, result.ctypes.data - each.ctypes.data, steps) for name, each in homes]


def _stray_write(buffers, described):
    """Overwrites the arrays with canaries, after which nothing else may be left between the guard pages."""
    for view in _views(described):
        size = np.dtype(view["dtype"]).itemsize
        as_bytes = {"dtype": "uint8", "shape": (*view["shape"], size), "strides": (*view["strides"], 1)}
        array_in(buffers, view | as_bytes)[...] = CANARY
    for name, buffer in buffers.items():
        if stray := np.count_nonzero(buffer.base[mmap.PAGESIZE : -mmap.PAGESIZE] != CANARY):
            return "write outside the arrays", f"{stray} bytes near {name}"
    return None
