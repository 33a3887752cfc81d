"""What a user can choose about a kernel."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, get_args

from kdsl.interface.program import Target
from kdsl.interface.rewrites import as_rewrite

NO_SIGNATURES = "A kernel is compiled for the types that it is called with; `kernel.lower(...)` shows the result."
_INSTEAD_OF_NUMBAS = {
    "parallel": "Leave it out, and write `kdsl.parallel(n)` or `numba.prange(n)` for each loop that is to be parallel.",
    "fastmath": "Leave it out: sums are reordered and `a * b + c` is fused already, unless `strict=True`.",
    "nopython": "Leave it out: a kernel never falls back to Python.",
    "forceobj": "A kernel never falls back to Python; `kernel.py_func` is the plain function.",
    "looplift": "Leave it out, and make a kernel of the loop alone.",
    "nogil": "Leave it out: a kernel always releases the GIL.",
    "boundscheck": "Indices are checked by default; `checks=False` turns that off.",
    "error_model": "Leave it out: floats give inf and NaN as in NumPy, and Python ints raise unless `checks=False`.",
    **dict.fromkeys(("inline", "forceinline"), "Leave it out: helpers are always inlined, and need no decorator."),
    "locals": "Give a variable its type with a cast, as in `total = np.float32(0)`.",
    "debug": "Step through `kernel.py_func` in a debugger, or read `kernel.lower(...)`.",
    **dict.fromkeys(("signature", "signature_or_function"), f"Leave it out. {NO_SIGNATURES}"),
}


def check_target(target: object) -> None:
    if target is not None and target not in get_args(Target):
        raise ValueError(f'target is "cpu", "cuda", "sim", or None to follow the arguments; not {target!r}')


@dataclass(frozen=True)
class Options:
    target: Target | None = None
    rewrites: tuple[object, ...] = ()
    schedule: Callable[[Any], object] | None = None
    strict: bool = False
    checks: bool = True
    optimise: bool = True
    cache: bool = True

    def __post_init__(self) -> None:
        check_target(self.target)
        object.__setattr__(self, "rewrites", _checked_rewrites(self.rewrites))
        if self.schedule is not None and not callable(self.schedule):
            raise TypeError(f"schedule is a function that takes the loops, as in `def plan(s)`; not {self.schedule!r}")
        for name in ("strict", "checks", "optimise", "cache"):
            if getattr(self, name) not in (True, False):
                raise TypeError(f"{name} is True or False, not {getattr(self, name)!r}")

    def changed(self, changes: Mapping[str, Any]) -> "Options":
        for name in changes:
            if name not in vars(self):
                advice = _INSTEAD_OF_NUMBAS.get(name, f"It has {', '.join(vars(self))}.")
                raise TypeError(f"kdsl.kernel has no option {name!r}. {advice}")
        return dataclasses.replace(self, **changes)


def _checked_rewrites(rewrites: object) -> tuple[object, ...]:
    if isinstance(rewrites, str | set | frozenset) or not isinstance(rewrites, Iterable):
        raise TypeError(f"rewrites is a list, in the order in which they run; not {rewrites!r}")
    for rewrite in (given := tuple(rewrites)):
        as_rewrite(rewrite)
    return given
