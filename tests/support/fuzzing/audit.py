"""Watches a run in CPython for the places where the language lets kdsl differ from Python.

`instrument` rewrites a module to report to an `Audit`. What the kernel computes is taken from a plain run.
"""

import ast
import math
import operator

import numpy as np

from fuzzing.exactness import Exactness
from fuzzing.scalars import COMPLEX, HALVES, SIGNED, UNSIGNED

_MOST_STEPS = 600_000
_COMPLEX = frozenset({complex, *COMPLEX})
_NUMPY_FLOATS = frozenset({np.float32, np.float64, *HALVES})
_INEXACT = _NUMPY_FLOATS | _COMPLEX | {float}
_INTEGERS = frozenset({*SIGNED, *UNSIGNED})
_UFUNC_EXTREMES = (np.maximum, np.minimum, np.fmax, np.fmin)
_OPERATORS = {
    **{"Add": operator.add, "Sub": operator.sub, "Mult": operator.mul, "Div": operator.truediv, "Pow": operator.pow},
    **{"FloorDiv": operator.floordiv, "Mod": operator.mod, "LShift": operator.lshift, "RShift": operator.rshift},
    **{"BitAnd": operator.and_, "BitOr": operator.or_, "BitXor": operator.xor},
}


class Unspecified(BaseException):
    """The language does not promise Python's result for this run."""


class Audit:
    def __init__(self, mixes_widths):
        self.mixes_widths = mixes_widths
        self.exactness = Exactness()
        self.parallel_errors = set()
        """The types of the errors among which a parallel loop may choose."""
        self.stored = {}  # by address, how the element was computed
        self._loops = []  # for each running parallel loop: its iteration, and who used each address
        self._made = []  # the new arrays, so that no other takes the address of one
        self._steps = 0

    def run(self, code, arguments):
        namespace = {"audit": self}
        exec(code, namespace)
        try:
            namespace["kernel"](*(_Watched(self, each) if isinstance(each, np.ndarray) else each for each in arguments))
        except Exception:
            pass  # the plain run raises it again

    @property
    def is_exact(self):
        return self.exactness.holds

    def step(self):
        self._steps += 1
        if self._steps > _MOST_STEPS:
            raise Unspecified("too long a run")

    def binary(self, name, left, right):
        self.step()
        try:
            result = _OPERATORS[name](left, right)
        except ZeroDivisionError:
            if isinstance(left, float) or isinstance(right, float):
                raise Unspecified("float division by zero") from None
            raise
        if type(result) in _INEXACT:
            if name in ("Add", "Sub"):
                self.exactness.add(result, left, right)
            elif name == "Mult" and not self.exactness.multiply(result, left, right) and type(result) in _COMPLEX:
                raise Unspecified("an inexact complex product, which NumPy itself may fuse")
            elif name == "Div" and left and abs(float(result)) < 2.0**-13:
                self.exactness.holds = False  # it may become a product, which underflow makes inexact
        return self.checked(result)

    def checked(self, value):
        if type(value) is int and not -(2**63) <= value < 2**63:
            raise Unspecified("a Python int beyond int64")
        return value

    def call(self, function, accumulates, *arguments):
        if function in _INTEGERS:
            _check_cast(arguments[0], function)
        elif function in _UFUNC_EXTREMES or (accumulates and function in (min, max)):
            if not any(arguments) and len({math.copysign(1, each) for each in arguments}) > 1:
                raise Unspecified("the sign of zero in a minimum or maximum")
        result = function(*arguments)
        if isinstance(result, np.ndarray):
            self._made.append(result)
            return _Watched(self, result)
        if function is np.square and type(result) in _INEXACT:
            self.exactness.multiply(result, *arguments * 2)
        elif type(result) in _INEXACT and type(arguments[0]) is type(result) is function:
            return arguments[0]  # with its history
        return self.checked(result)

    def parallel(self, iterations):
        self._loops.append(loop := [0, {}])
        try:
            for loop[0], item in enumerate(iterations):
                self.step()
                yield item
        finally:
            self._loops.pop()

    def access(self, address, use):
        """Iterations may share an element only if all read it, or all update it in the same way."""
        for iteration, uses in self._loops:
            first, earlier_use = uses.setdefault(address, (iteration, use))
            if earlier_use != use:
                uses[address] = first, "write"
            if first != iteration:
                if earlier_use != use or use == "write":
                    raise Unspecified("overlap that breaks the promise of a parallel loop")
                uses[address] = None, use

    def failed(self, error):
        """Takes an error of a statement. Inside a parallel loop the run goes on, to find the other errors."""
        if not self._loops:
            raise error
        self.parallel_errors.add(type(error))


def _check_cast(value, integer_type):
    limits = np.iinfo(integer_type)
    if type(value) in _NUMPY_FLOATS and not limits.min - 1 < float(value) < limits.max + 1:
        raise Unspecified("a NumPy float beyond the range of an integer type")


class _Watched:
    def __init__(self, audit, array, update=None):
        self._audit, self._array, self._update = audit, array, update
        self._start, self.shape = array.__array_interface__["data"][0], array.shape

    def updated_by(self, step):
        return _Watched(self._audit, self._array, step)

    def __len__(self):
        return len(self._array)

    def __getitem__(self, key):
        value = self._array[key]
        if isinstance(value, np.ndarray):
            return _Watched(self._audit, value)
        address = self._use(key, self._update or "read")
        if history := self._audit.stored.get(address):
            self._audit.exactness.remember(value, history)
        return value

    def __setitem__(self, key, value):
        array, audit = self._array, self._audit
        if array.dtype.kind in "iu":
            _check_cast(value, array.dtype.type)
        array[key] = value
        address = self._use(key, self._update or "write")
        audit.stored[address] = audit.exactness.history(value) if array.dtype.type in _INEXACT else None

    def _use(self, key, use):
        array, address = self._array, self._start
        for index, extent, stride in zip(key if type(key) is tuple else (key,), self.shape, array.strides, strict=True):
            address += int(index) % extent * stride
        # Integers of different widths may overlap, so they are followed byte by byte.
        for byte in range(address, address + (array.itemsize if self._audit.mixes_widths else 1)):
            self._audit.access(byte, use)
        return address


def instrument(source):
    return compile(ast.fix_missing_locations(_Instrumenter().visit(ast.parse(source))), "<audited>", "exec")


def report_call(method, *arguments):
    nodes = [each if isinstance(each, ast.AST) else ast.Constant(each) for each in arguments]
    return ast.Call(ast.Attribute(ast.Name("audit", ast.Load()), method, ast.Load()), nodes, [])


class _Instrumenter(ast.NodeTransformer):
    _target = _step = None  # of the assignment that is being visited, if it reads its own target

    def visit(self, node):
        visited = super().visit(node)
        if not isinstance(node, ast.stmt) or isinstance(node, ast.FunctionDef | ast.Import | ast.ImportFrom):
            return visited
        [attempt] = ast.parse("try: pass\nexcept Exception as error: audit.failed(error)").body
        attempt.body = [visited]
        return attempt

    def visit_AugAssign(self, node):
        old = ast.parse(ast.unparse(node.target), mode="eval").body
        return self.visit_Assign(ast.Assign([node.target], ast.BinOp(old, node.op, node.value)))

    def visit_Assign(self, node):
        target, value = ast.unparse(node.targets[0]), node.value
        operands = [value.left, value.right] if isinstance(value, ast.BinOp) else getattr(value, "args", [])
        if target in map(ast.unparse, operands):
            self._target = target
            self._step = type(value.op).__name__ if isinstance(value, ast.BinOp) else ast.unparse(value.func)
        self.generic_visit(node)
        self._target = None
        return node

    def visit_Subscript(self, node):
        updates = self._target is not None and ast.unparse(node) == self._target
        self.generic_visit(node)
        if updates:
            step = ast.Constant(f"{self._target.partition('[')[0]} {self._step}")
            node.value = ast.Call(ast.Attribute(node.value, "updated_by", ast.Load()), [step], [])
        return node

    def visit_BinOp(self, node):
        return report_call("binary", type(node.op).__name__, self.visit(node.left), self.visit(node.right))

    def visit_UnaryOp(self, node):
        return node if isinstance(node.operand, ast.Constant) else report_call("checked", self.generic_visit(node))

    def visit_Call(self, node):
        accumulates = self._target in map(ast.unparse, node.args)
        is_parallel = ast.unparse(node.func) == "kdsl.parallel"
        self.generic_visit(node)
        return report_call("parallel", node) if is_parallel else report_call("call", node.func, accumulates, *node.args)

    def visit_While(self, node):
        self.generic_visit(node)
        node.body.insert(0, ast.Expr(report_call("step")))
        return node
