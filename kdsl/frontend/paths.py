"""Run-time branches and loops around a frame's variables, with `break`, `continue` and `return` as flags among them."""

from collections.abc import Callable, Iterable

import numpy as np
from xdsl.dialects.builtin import i1
from xdsl.ir import SSAValue

from kdsl.dialects.builder import Values
from kdsl.frontend.context import NeedsConstant, PathEnds
from kdsl.frontend.frames import Frame
from kdsl.frontend.merging import (
    UNBOUND,
    UNREAD,
    Form,
    Variables,
    branch,
    flatten_all,
    holding,
    rebuild_all,
    varying_form,
    widened,
)
from kdsl.frontend.values import Array, Scalar, Unusable, Value, number_type
from kdsl.interface.signature import Constant

JUMPED = "$jumped"  # the rest of the iteration, or of the function, is skipped
LEFT = "$left"  # so is the rest of the loop
RETURNED = "$returned"
RESULT = "$result"
NO_JUMP: Variables = {JUMPED: False, LEFT: False, RETURNED: False, RESULT: UNREAD}
Action = Callable[[], object]


class _Widened(Exception):
    """A carried variable needs a wider form than the loop was traced with."""


class ChangesForm(NeedsConstant):
    """An iteration gives a carried variable another dtype or rank. Later ones may keep it."""


class Paths:
    def __init__(self, frame: Frame, read_by_closures: set[str]) -> None:
        self._frame, self._t = frame, frame.t
        self._outlive_return = read_by_closures | NO_JUMP.keys()

    def fork(self, condition: bool | Scalar, then: Action, otherwise: Action) -> None:
        if not isinstance(condition, Scalar):
            then() if condition else otherwise()
            return
        frame, before = self._frame, self._frame.variables

        def arm(action: Action) -> Callable[[], Variables]:
            def run() -> Variables:
                frame.variables = dict(before)
                action()
                return self._still_needed(frame.variables)

            return run

        frame.variables = branch(self._t, condition, (arm(then), arm(otherwise)), before)

    def unless(self, flag: str, action: Action) -> None:
        """Do `action` where the jump that `flag` stands for has not happened."""
        frame = self._frame
        jumped = frame.variables[flag]
        same = [name for name in (JUMPED, LEFT, RETURNED) if _same_flag(frame.variables[name], jumped)]
        cleared = {name: value for name, value in NO_JUMP.items() if name != JUMPED or flag == JUMPED}

        def go_on() -> None:
            frame.variables.update(cleared)
            action()

        self.fork(jumped, lambda: frame.variables.update(dict.fromkeys(same, True)), go_on)

    def _still_needed(self, variables: Variables) -> Variables:
        if variables[RETURNED] is not True:
            return variables
        unread = {name: UNREAD for name in self._frame.names if name not in self._outlive_return}
        return variables | unread

    def loop(self, names: Iterable[str], augmented: set[str], build: Callable[["Carry"], Values]) -> None:
        """Trace a loop that carries `names`, again and again until their forms hold for every iteration."""
        frame, t = self._frame, self._t
        before, positions = frame.variables, t.positions
        forms = {name: varying_form(before.get(name, UNBOUND)) for name in names}
        forms |= {name: Constant(before[name]) for name in augmented & forms.keys() if type(before.get(name)) is Array}
        while True:
            try:
                results = build(Carry(frame, self._still_needed, forms, before))
                break
            except _Widened:
                frame.variables = before
                t.move_to(positions)
        t.move_to(positions)
        frame.variables = before | rebuild_all(forms, results)


class Carry:
    """One attempt at tracing a loop."""

    def __init__(
        self, frame: Frame, needed: Callable[[Variables], Variables], forms: dict[str, Form], before: Variables
    ) -> None:
        self._frame, self._needed, self._forms, self._before = frame, needed, forms, before
        self.initial = flatten_all(frame.t, forms, before)

    def through(self, values: Values, action: Action) -> list[SSAValue]:
        """Do `action` with the variables that `values` carry, and return what carries them on."""
        frame, t = self._frame, self._frame.t
        frame.variables = self._before | rebuild_all(self._forms, values)
        for name in self._forms:
            if isinstance(self._before.get(name), np.integer):  # `np.uint8(0)` shows that the sum is meant to wrap
                t.wrapping.note_cast(frame.variables[name])
        with t.on_new_path():
            try:
                action()
                after = self._needed(frame.variables)
                wider = {name: widened(form, after.get(name, UNBOUND)) for name, form in self._forms.items()}
                wider = {name: holding(form, self._before.get(name)) for name, form in wider.items()}
                for name, form in wider.items():
                    if isinstance(form, Unusable) and isinstance(after.get(name), Array) and form != self._forms[name]:
                        _refuse_change(name, form, self._before.get(name, UNBOUND))
                if wider != self._forms:
                    self._forms.update(wider)
                    raise _Widened
                return flatten_all(t, self._forms, after)
            except PathEnds:
                return list(values)


def _refuse_change(name: str, form: Unusable, first: Value) -> None:
    """As in `total = 0`, then `total += array`: a loop of known length can have its first iteration peeled."""
    if isinstance(first, Array) or number_type(first):
        raise ChangesForm(f"`{name}` is {form.reason}. Give it its final dtype and number of axes before the loop.")


def forget(frame: Frame, names: Iterable[str], reason: str) -> None:
    frame.variables.update(dict.fromkeys(names, Unusable(reason)))


def flag_value(frame: Frame, flag: bool | Scalar) -> SSAValue:
    return flag.value if isinstance(flag, Scalar) else frame.t.b.constant(flag, i1)


def _same_flag(first: bool | Scalar, second: bool | Scalar) -> bool:
    return first is second or (isinstance(first, Scalar) and isinstance(second, Scalar) and first.value is second.value)
