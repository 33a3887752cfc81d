"""Cuts a failing case down, statement by statement and expression by expression, while it fails in the same way.

Hypothesis's own shrinker would take thousands of compilations. A cut may mix types where paths meet, which the
language allows to differ, so a shrunk case is a lead to be read rather than a proof.
"""

import ast
import time

from fuzzing.cases import module_text

_BLOCKS = ("body", "orelse")


def shrink(case, failure, worker, seconds):
    """The smallest case found in that time, which has only the failing input, and its failure."""
    case, failure = case._replace(inputs=[case.inputs[failure.input]], strict=failure.strict), failure._replace(input=0)
    # Cutting into a reduction would earn its refusal.
    cutters = [_cut_statements] if failure.kind.startswith("refused") else [_cut_statements, _cut_expressions]
    deadline, tried, skipped = time.monotonic() + seconds, {case.source}, 0
    while time.monotonic() < deadline:
        # Cuts before the last successful one have mostly been tried, so they come last.
        candidates = list(enumerate(_smaller(case, cutters)))
        for skipped, candidate in candidates[skipped:] + candidates[:skipped]:  # noqa: B020
            if candidate.source not in tried and time.monotonic() < deadline:
                tried.add(candidate.source)
                again = worker.check(candidate, [failure.variant]).failure
                if again and (again.kind, again.strict) == (failure.kind, failure.strict):
                    case, failure = candidate, again
                    break
        else:
            break
    return case, failure


def _smaller(case, cutters):
    functions = [node for node in ast.parse(case.source).body if isinstance(node, ast.FunctionDef)]
    nodes = [node for function in functions for node in ast.walk(function)]
    for cuts in cutters:
        for node in nodes:
            for _ in cuts(node):
                if candidate := _without_unused(case, functions):
                    yield candidate


def _cut_statements(node):
    """Changes `node`, yields, and changes it back."""
    for field in _BLOCKS if isinstance(node, ast.stmt) else ():
        block = getattr(node, field, [])
        for at, statement in enumerate(block):
            inner = [getattr(statement, name) for name in _BLOCKS] if isinstance(statement, ast.If) else []
            for replacement in ([], *filter(None, inner)):
                if (shorter := [*block[:at], *replacement, *block[at + 1 :]]) or field == "orelse":
                    setattr(node, field, shorter)
                    yield
            setattr(node, field, block)


def _cut_expressions(node):
    """Likewise. Indices and loop bounds stay, since they keep the promise of parallel loops."""
    if isinstance(node, ast.For):
        return
    for field, value in [("value", node.value)] if isinstance(node, ast.Subscript) else ast.iter_fields(node):
        for at, child in enumerate(value if isinstance(value, list) else [value]):
            for part in _operands(child) if field not in ("targets", "target") else ():
                setattr(node, field, [*value[:at], part, *value[at + 1 :]] if isinstance(value, list) else part)
                yield
                setattr(node, field, value)


def _operands(node):
    match node:
        case ast.BinOp(left, _, right) | ast.IfExp(_, left, right):
            return [left, right]
        case ast.UnaryOp(_, operand):
            return [operand]
        case ast.Call(ast.Attribute(receiver), _) if ast.unparse(receiver) not in ("np", "math", "kdsl"):
            return [receiver]
        case ast.Subscript(array, ast.Slice() | ast.Tuple([ast.Slice(), *_])) | ast.Attribute(array, "T"):
            return [array]
        case ast.Tuple(items) if len(items) > 1:
            return [ast.Tuple([*items[:at], *items[at + 1 :]], ast.Load()) for at in range(len(items))]
        case ast.BoolOp(_, parts) | ast.Call(_, parts):
            return parts
    return []


def _without_unused(case, functions):
    """Drops helpers and parameters that nothing mentions. None if a variable has lost its definition."""
    *helpers, kernel = ast.parse(module_text(functions)).body[-len(functions) :]
    names = [node for node in ast.walk(kernel) if isinstance(node, ast.Name)]
    used = {name.id for name in names}
    [described] = case.inputs
    defined = {name.id for name in names if isinstance(name.ctx, ast.Store)} | {*described, *(h.name for h in helpers)}
    if any(name[0] in "viswd" and name[1:].isdigit() for name in used - defined):
        return None
    kernel.args.args = [parameter for parameter in kernel.args.args if parameter.arg in used]
    source = module_text([*(helper for helper in helpers if helper.name in used), kernel])
    return case._replace(source=source, inputs=[{name: each for name, each in described.items() if name in used}])
