"""What a strategy for mapping a nest is given."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from kdsl.analysis.memory import Aliasing
from kdsl.analysis.prover import Prover
from kdsl.dialects import kd
from kdsl.dialects.builder import Builder, Values
from kdsl.native.processor import Gpu

Strategy = Callable[["Nest"], Values | None]
"""Builds the host code that does the nest's work and returns the loop's results, or builds nothing and returns None."""


@dataclass(frozen=True)
class Nest:
    """An outermost parallel loop with at least one iteration. A strategy copies from it, and leaves it as it is."""

    b: Builder
    loop: kd.ParallelOp
    prover: Prover
    aliasing: Aliasing
    strict: bool
    gpu: Gpu
    strategies: Sequence[Strategy]

    def map(self) -> Values:
        """By the first strategy that applies. From within one it tries the later ones, as where a guard fails."""
        for at, strategy in enumerate(self.strategies):
            if (results := strategy(replace(self, strategies=self.strategies[at + 1 :]))) is not None:
                return results
        raise AssertionError("the last strategy takes every nest")
