"""The Hypothesis strategy: the source of a kernel, with several inputs of the same layouts."""

import ast
import re
from typing import NamedTuple

import hypothesis
from hypothesis import strategies

from fuzzing.arrays.draft import ArrayDraft
from fuzzing.arrays.statements import Statements as ArrayStatements
from fuzzing.choices import Choices
from fuzzing.draft import SIZES, Draft, Scope
from fuzzing.families import Families
from fuzzing.inputs import choose_inputs
from fuzzing.nests import Nests
from fuzzing.scalars import IMPORTS
from fuzzing.statements import OTHER_RESULTS, Statements, indented

_TAPE_BYTES = 1024


class Case(NamedTuple):
    source: str  # a module that defines `kernel`
    inputs: list[dict]  # each for `memory.make_arguments`
    strict: bool
    whole_arrays: bool = False
    processor: dict | None = None  # for `processors.planning_for`


def cases(style):
    return strategies.binary(min_size=_TAPE_BYTES, max_size=_TAPE_BYTES).map(Choices).map(STYLES[style])


def draw_cases(count, seed, style):
    """The same cases for the same seed. A few may share their source."""
    drawn = []

    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(cases(style))
    def collect(case):
        drawn.append(case)

    collect()
    return drawn


def _write_loops(choices):
    return _case_of(draft := Draft(choices), _write_body(draft))


def _write_arrays(choices):
    return _case_of(draft := ArrayDraft(choices), ArrayStatements(draft).body())


def _write_nests(choices):
    return _case_of(draft := Families(choices), draft.body())


STYLES = {"loops": _write_loops, "arrays": _write_arrays, "nests": _write_nests}


def _case_of(draft, body):
    choices = draft.choices
    mentioned = " ".join([*body, *(extent for array in draft.arrays for extent in array.extents)])
    parameters = [array.name for array in draft.arrays] + [scalar.text for scalar in draft.scalars]
    for size in (size for size in SIZES if re.search(rf"\b{size}\b", mentioned)):
        axes = [(array.name, array.extents.index(size)) for array in draft.arrays if size in array.extents]
        if size in draft.constant_sizes:
            body.insert(0, f"{size} = {draft.constant_sizes[size]}")
        elif axes and not choices.chance(25):
            name, axis = choices.pick(axes)
            body.insert(0, f"{size} = {name}.shape[{axis}]" if axis else f"{size} = len({name})")
        else:
            parameters.append(size)
    text = "\n".join([*draft.helpers, f"def kernel({', '.join(parameters)}):", *indented(body)])
    source, inputs = module_text(ast.parse(text).body), choose_inputs(draft, parameters)
    return Case(source, inputs, draft.rounds, draft.whole_arrays, draft.processor)


def module_text(functions):
    return "\n\n".join([IMPORTS, *(ast.unparse(function) + "\n" for function in functions)])


def _write_body(draft):
    choose, scope, statements = draft.choices, Scope(), Statements(draft)
    lines = statements.define(scope) if choose.chance(25) else []
    parts = {statements.loop: 45, statements.reduction: 32, Nests(draft, statements).any: 23}
    for _ in range(choose.weighted({1: 9, 2: 1})):
        lines += choose.weighted(parts)(scope)
    results = [local.value for local in scope.locals]
    if any(OTHER_RESULTS in line for line in lines):
        others = "".join(f"{statements.expressions.literal(result.type)}, " for result in results)
        return [*(line.replace(OTHER_RESULTS, others) for line in lines), f"return -1, {', '.join(map(str, results))}"]
    return [*lines, f"return {', '.join(map(str, results))}"] if results else lines
