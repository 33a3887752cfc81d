"""A program that comes from the disk where it can, and from the compiler where it must.

A hit takes two steps. The function, its signature and its options give a key, under which lie the routes that earlier
traces took. The present values along a route give a fingerprint, under which lie the outline and the machine code.
"""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any, Protocol

import numpy as np

from kdsl.cache import routes, store
from kdsl.cache.descriptions import NoFingerprint
from kdsl.cache.entries import Outline, read_binary, read_outline, write_binary, write_outline
from kdsl.cache.routes import Step
from kdsl.cache.survey import Survey
from kdsl.cache.toolchain import is_as_imported, toolchain_key
from kdsl.cache.untraced import add_untraced_reads
from kdsl.interface.ctypes_objects import is_c_function
from kdsl.interface.options import Options
from kdsl.interface.program import Binary, Layout, Program, Read, Target, Tier
from kdsl.interface.signature import Signature
from kdsl.language.errors import CompileError

_MAX_ROUTES = 8  # of one key; there are several where a global decides which others are read
_RESULT_CLASSES = (tuple, dict, complex, np.complex64, np.complex128)  # a result can have them unread

# A survey raises NoFingerprint where it knows its limits. But users' objects can answer a look with any error, and
# that too is a reason to do without the cache, not to fail the call.
_unless_unsurveyable = contextlib.suppress(Exception)


class Traced(Program, Protocol):
    @property
    def all_reads(self) -> tuple[Read, ...]:
        """In the order in which they were made, with each `FixedRead`."""

    @property
    def warned(self) -> bool: ...


class CachedProgram:
    """Implements `Program`."""

    def __init__(
        self, function: FunctionType, options: Options, signature: Signature, trace: Callable[[], Traced]
    ) -> None:
        self._function, self._options, self._signature, self._trace = function, options, signature, trace
        self._traced: Traced | None = None
        self._fingerprint: str | None = None
        self._state: str | None = None
        """Of the rewrites, before they first ran. Those of the later levels run again in each build."""
        self._c_functions: list[object] = []
        """In the order of the survey, which is the same in each process that has this fingerprint."""
        self.captured: tuple[Any, ...]
        self.reads: tuple[Read, ...]
        if (outline := self._look_up()) is None:
            traced = self._traced = self._trace_and_keep()
            self.captured, self.reads, outline = traced.captured, traced.reads, _outline(traced)
        self.written, self.result, self.exceptions, self.broadcasts, self.unread = outline

    def traced(self) -> Traced:
        """The compiler's own program. After a hit, it is traced now."""
        if self._traced is None:
            traced = self._trace_and_keep()
            same_arrays = list(map(id, traced.captured)) == list(map(id, self.captured))
            if not same_arrays or _outline(traced) != _outline(self):
                self._fingerprint = None
                raise CompileError(
                    f"Something that `{self._function.__qualname__}` uses has changed since its first call, in a way "
                    "that kdsl does not watch. Make the kernel anew, for example with `.with_options()`."
                )
            self._traced = traced
        return self._traced

    def build(self, target: Target, arch: str | None, layouts: Mapping[int, Layout], tier: Tier) -> Binary:
        version = target, arch, sorted(layouts.items()), tier
        if self._fingerprint and (content := store.read(store.key_of(self._fingerprint, version))):
            return read_binary(content, self._c_functions)
        binary = self.traced().build(target, arch, layouts, tier)
        if self._fingerprint and is_as_imported() and self._state == self._state_of_rewrites():
            with contextlib.suppress(NoFingerprint):
                store.write(store.key_of(self._fingerprint, version), write_binary(binary, self._c_functions))
        return binary

    def _survey(self) -> Survey:
        survey = Survey()
        survey.note(toolchain_key())
        survey.add((self._function, self._options, self._signature, _RESULT_CLASSES))
        return survey

    def _finish(self, survey: Survey, captured: Sequence[object]) -> str:
        add_untraced_reads(survey, captured, has_rewrites=bool(self._options.rewrites or self._options.schedule))
        return store.key_of(survey.fingerprint(), [survey.find(array) for array in captured])

    def _look_up(self) -> Outline | None:
        with _unless_unsurveyable:
            for steps, captured_numbers in _read_routes(self._survey().fingerprint()) if toolchain_key() else ():
                with _unless_unsurveyable:
                    survey = self._survey()
                    self.reads = routes.retrace(survey, [Step(*step) for step in steps])
                    self.captured = tuple(survey.objects[number] for number in captured_numbers)
                    fingerprint = self._finish(survey, self.captured)
                    if content := store.read(fingerprint):
                        outline, self._fingerprint = read_outline(content, survey), fingerprint
                        self._c_functions = list(filter(is_c_function, survey.objects))
                        return outline
        return None

    def _trace_and_keep(self) -> Traced:
        self._fingerprint = None
        before = self._state = self._state_of_rewrites()
        traced = self._trace()
        # A hit would leave out a warning, and the effects of a rewrite that counts or collects.
        had_no_effects = not traced.warned and before is not None and before == self._state_of_rewrites()
        if had_no_effects and toolchain_key() and is_as_imported():
            with _unless_unsurveyable:
                self._fingerprint = self._keep(traced)
        return traced

    def _state_of_rewrites(self) -> str | None:
        with _unless_unsurveyable:
            survey = Survey()
            survey.add((self._options.rewrites, self._options.schedule))
            return self._finish(survey, ())
        return None

    def _keep(self, traced: Traced) -> str | None:
        survey = self._survey()
        key = survey.fingerprint()
        steps = routes.record(survey, traced.all_reads)
        captured_numbers = [survey.find(array) for array in traced.captured]
        if None in captured_numbers:
            return None
        fingerprint = self._finish(survey, traced.captured)
        self._c_functions = list(filter(is_c_function, survey.objects))
        store.write(fingerprint, write_outline(_outline(traced), survey))
        route, known = [list(map(list, steps)), captured_numbers], _read_routes(key)
        if route not in known:
            store.write(key, json.dumps([route, *known][:_MAX_ROUTES]).encode())
        return fingerprint


def _outline(program: Program) -> Outline:
    return Outline(program.written, program.result, program.exceptions, program.broadcasts, program.unread)


def _read_routes(key: str) -> list[Any]:
    return list(json.loads(store.read(key) or b"[]"))
