"""Watches an array program's run in CPython for the places where the language lets kdsl differ from it."""

import ast
import re

import numpy as np

from fuzzing.audit import Unspecified, report_call

_LARGEST = 2**30  # so that every float can be cast to int32
_HEADROOM = 8  # for a loop that accumulates in another order


class ArrayAudit:
    """Floats are whole numbers, so sums and products are exact in any order unless they grow too large."""

    is_exact = True

    def __init__(self):
        self.parallel_errors = set()

    def run(self, code, arguments):
        namespace = {"audit": self}
        exec(code, namespace)
        self._depth = 0
        try:
            namespace["kernel"](*arguments)
        except Exception:
            self.parallel_errors = {IndexError, ValueError} if self._depth else set()

    def bounded(self, value):
        _require_exact(value, lambda: _sizes(value).max(initial=0) * _HEADROOM)
        return self.ordinary(value) if _kind(value) == "c" else value

    def ordinary(self, value):
        if np.isnan(value).any():
            raise Unspecified("a NaN that is cast, or is part of a complex number")
        return value

    def assigned(self, value, target):
        """NumPy copies no source for a vector whose stride has the same sign, so it may read what it has written."""
        if target.ndim == 1 and np.ndim(value) and np.may_share_memory(target, value):
            if target.strides[0] * value.strides[-1] >= 0 and target.strides[0] != value.strides[-1]:
                raise Unspecified("overlapping vectors of different strides")
        return value

    def summed(self, values):
        for value in values if isinstance(values, tuple) else [values]:
            _require_exact(value, lambda value=value: _sizes(value).sum())
        return values

    def product(self, left, right):
        result = left @ right
        _require_exact(result, lambda: (_sizes(left) @ _sizes(right)).max(initial=0))
        return self.bounded(result)

    def parallel(self, iterations, written, read):
        for at, target in enumerate(written):
            if any(np.may_share_memory(target, other) for other in (*read, *written[:at])):
                raise Unspecified("overlap that may break the promise of a parallel loop")
        self._depth += 1
        yield from iterations
        self._depth -= 1


def _kind(value):
    return value.dtype.kind if isinstance(value, np.ndarray | np.generic) else None


def _sizes(value):
    """A NaN acts alike in every order."""
    return np.fmax(np.abs(value), 0, dtype=float)


def _require_exact(value, magnitude):
    if _kind(value) in ("f", "c") and magnitude() >= min(2 ** (np.finfo(value.dtype).nmant + 1), _LARGEST * _HEADROOM):
        raise Unspecified("floats that another order would round")


def instrument(source):
    return compile(ast.fix_missing_locations(_Instrumenter().visit(ast.parse(source))), "<audited>", "exec")


def _names(node, context):
    return {each.id for each in ast.walk(node) if isinstance(each, ast.Name) and isinstance(each.ctx, context)}


def _expression(text):
    return ast.parse(text, mode="eval").body


class _Instrumenter(ast.NodeTransformer):
    def visit_BinOp(self, node):
        self.generic_visit(node)
        if isinstance(node.op, ast.MatMult):
            return report_call("product", node.left, node.right)
        return report_call("bounded", node)

    def visit_Call(self, node):
        self.generic_visit(node)
        match node.func:
            case ast.Attribute(attr="sum" | "cumsum"):
                node.func.value = report_call("summed", node.func.value)
            case ast.Attribute(attr="astype"):
                node.func.value = report_call("ordinary", node.func.value)
            case ast.Attribute(attr="at"):
                return ast.Tuple([node, report_call("bounded", node.args[0])], ast.Load())
            case ast.Attribute(attr="reduce"):
                node.args[1] = report_call("summed", node.args[1])
        return report_call("bounded", node)

    def visit_Assign(self, node):
        target = ast.unparse(node.targets[0])
        self.generic_visit(node)
        if target.endswith(("[:]", "[...]")):
            node.value = report_call("assigned", node.value, _expression(target))
        return node

    def visit_AugAssign(self, node):
        after = ast.Expr(report_call("bounded", _expression(ast.unparse(node.target))))
        return [self.generic_visit(node), after]

    def visit_For(self, node):
        if not ast.unparse(node.iter).startswith(("kdsl.parallel", "kdsl.blocks")):
            return self.generic_visit(node)
        statements = [each for each in ast.walk(node) if isinstance(each, ast.Assign | ast.AugAssign)]
        own = {name for each in statements if isinstance(each, ast.Assign) for name in _names(each, ast.Store)}
        written, read = set(), set()
        for each in node.body:
            is_row = re.match(r"w\d+ =", ast.unparse(each))
            (written if is_row else read).update(_names(each, ast.Load))
        own |= {each.arg for each in ast.walk(node) if isinstance(each, ast.arg)}
        written |= _names(node, ast.Store)
        arrays = [
            [name for name in names - own if name[0] in "avwx" and name[1:].isdigit()] for names in (written, read)
        ]
        self.generic_visit(node)
        node.iter = report_call("parallel", node.iter, *(_expression(f"[{', '.join(each)}]") for each in arrays))
        return node
