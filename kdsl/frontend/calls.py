"""What a call in a kernel does: trace the callee, run it at compile time if it is pure, or refuse."""

import dataclasses
import functools
import inspect
import math
import sys
from collections.abc import Callable, Mapping
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from kdsl.frontend import intrinsics, streams
from kdsl.frontend.arrays import call_ufunc, lifted
from kdsl.frontend.broadcasting import is_array_like
from kdsl.frontend.calling_out import call_out
from kdsl.frontend.collecting import as_array
from kdsl.frontend.context import NeedsConstant, Trace
from kdsl.frontend.conversions import as_number, as_type
from kdsl.frontend.evaluation import (
    NOT_EVALUATED,
    evaluate_known,
    evaluate_numbers,
    is_users_own,
    refuse_own_methods,
    run_python,
    special_method,
)
from kdsl.frontend.frames import Closure, Frame
from kdsl.frontend.indexing import ufunc_at
from kdsl.frontend.library_calls import with_known_options
from kdsl.frontend.liveness import locals_of
from kdsl.frontend.memory_order import note_results
from kdsl.frontend.objects import replace_fields
from kdsl.frontend.outside import is_fixed
from kdsl.frontend.pointers import meaning_of
from kdsl.frontend.primitives import call_primitive
from kdsl.frontend.source import Definition, definition_of
from kdsl.frontend.statements import run_function
from kdsl.frontend.ufuncs import apply_ufunc, is_pure_ufunc
from kdsl.frontend.values import Array, Bound, Intrinsic, Symbolic, Value, describe, is_known, number_type, numpy_type
from kdsl.interface.ctypes_objects import is_c_function
from kdsl.interface.signature import Shell
from kdsl.language.errors import CompileError
from kdsl.language.marks import is_primitive
from kdsl.language.sources import signature_of
from kdsl.library.replacements import ARRAY_FUNCTIONS, ELEMENTWISE, PUBLIC_NAMES, REPLACEMENTS, UFUNC_METHODS

MAX_CALL_DEPTH = 64
Arguments = tuple[Value, ...]
Keywords = Mapping[str, Value]

_PURE = frozenset(
    {
        *(bin, callable, chr, format, frozenset, hex, issubclass, ord, repr, str),
        *(np.dtype, np.finfo, np.iinfo, np.promote_types, np.issubdtype, np.can_cast),
        *(function for function in vars(math).values() if callable(function)),
    }
)
_IMMUTABLE = (str, bytes, int, float, complex, tuple, range, frozenset, np.generic, np.dtype)
_STRUCTURAL_METHODS = frozenset({"copy", "get", "items", "keys", "values"})
_CHANGING_METHODS = frozenset({"append", "clear", "extend", "insert", "pop", "reverse", "setdefault", "update"})


def call(t: Trace, function: Value, args: Arguments, kwargs: Keywords) -> Value:
    match function:
        case Bound(inner, receiver):
            return call(t, inner, (receiver, *args), kwargs)
        case Intrinsic(implementation):
            return _call_intrinsic(t, "this method", implementation, args, kwargs)
        case Closure(definition, frame, signature):
            variables = _bind(getattr(definition, "name", "lambda"), signature, args, kwargs)
            return _inline(t, frame.function, definition, variables, frame)
        case Symbolic():
            raise CompileError(f"TypeError: {describe(function)} is not callable")
        case MethodType():
            return call(t, function.__func__, (t.outside.adopt(function.__self__, "self"), *args), kwargs)
        case functools.partial():
            early, keywords = t.outside.adopt(function.args, "args"), t.outside.adopt(function.keywords, "keywords")
            return call(t, function.func, _joined(early, args), {**keywords, **kwargs})
    if is_c_function(function):
        return call_out(t, function, args, kwargs)
    if meaning := meaning_of(function):
        return _call_intrinsic(t, function.__name__, meaning, args, kwargs)
    if function is functools.partial and args:
        return Intrinsic(lambda t, /, *later, **more: t.call(*_joined(args, later), **{**kwargs, **more}))
    if function is dataclasses.replace:
        return _call_intrinsic(t, "replace", replace_fields, args, kwargs)
    if (result := _call_known_function(t, function, args, kwargs)) is not NOT_EVALUATED:
        return result
    if isinstance(function, type) and (hasattr(function, "_fields") or dataclasses.is_dataclass(function)):
        return _construct(t, function, args, kwargs)
    if isinstance(function, BuiltinMethodType) and is_pure_ufunc(function.__self__):
        ufunc: Any = function.__self__
        name = f"{ufunc.__name__}.{function.__name__}"
        if function.__name__ == "at":
            return _call_intrinsic(t, name, ufunc_at, (ufunc, *args), kwargs)
        if function.__name__ not in UFUNC_METHODS or (ufunc.nin, ufunc.nout, ufunc.signature) != (2, 1, None):
            raise CompileError(f"`np.{name}` is not supported in a kernel.")
        return _call_replacement(t, name, UFUNC_METHODS[function.__name__], (ufunc, *args), kwargs)
    if isinstance(function, BuiltinMethodType) and isinstance(function.__self__, (*_IMMUTABLE, list, dict)):
        return _call_builtin_method(t, function, args, kwargs)
    if is_fixed(type(function).__module__) and not isinstance(function, FunctionType):
        t.strict |= getattr(function, "strict", None) is True
        function = getattr(function, "py_func", function)  # a kernel, or one of Numba's
    if isinstance(function, FunctionType) and _is_traceable(function):
        return call_function(t, function, args, kwargs)
    if (method := special_method(t, function, "call")) and _is_traceable(method):
        return call_function(t, method, (function, *args), kwargs)
    name = getattr(function, "__name__", None) or describe(function)
    if (module := getattr(function, "__module__", None) or "").partition(".")[0] == "numpy" and "random" not in module:
        name = f"np{module.removeprefix('numpy')}.{name}"
        raise CompileError(f"`{name}` is not supported in a kernel. Write a loop, or call it outside the kernel.")
    raise CompileError(
        f"A kernel cannot call `{name}`: it is not supported yet, or not known to be pure. "
        "Call it outside the kernel and pass the result in."
    )


def _joined(early: Arguments, later: Arguments) -> Arguments:
    """The arguments of a `functools.partial`, whose placeholders take the first of the later ones."""
    holes = [at for at, value in enumerate(early) if value is getattr(functools, "Placeholder", NOT_EVALUATED)]
    if len(later) < len(holes):
        raise CompileError(f"TypeError: missing positional arguments in 'partial' call; expected at least {len(holes)}")
    filled = dict(zip(holes, later, strict=False))
    return (*(filled.get(at, value) for at, value in enumerate(early)), *later[len(holes) :])


def call_function(t: Trace, function: FunctionType, args: Arguments, kwargs: Keywords) -> Value:
    if (function.__module__ or "").startswith("kdsl.library"):
        return _call_replacement(t, PUBLIC_NAMES.get(function, function.__name__), function, args, kwargs)
    signature = signature_of(function)
    if not is_fixed(function.__module__ or ""):
        t.outside.watch(function, "__code__")
        if function.__defaults__ or function.__kwdefaults__:
            t.outside.watch(function, "__defaults__")
            t.outside.read(function, "__kwdefaults__")
            signature = _with_adopted_defaults(t, signature)
    variables = _bind(function.__name__, signature, args, kwargs)
    run = functools.partial(inline_function, t, function, variables)
    return call_primitive(t, function, list(variables.values()), run) if is_primitive(function) else run()


def _with_adopted_defaults(t: Trace, signature: inspect.Signature) -> inspect.Signature:
    parameters = [
        each.replace(default=t.outside.adopt(each.default, name)) for name, each in signature.parameters.items()
    ]
    return signature.replace(parameters=parameters)


def inline_function(t: Trace, function: FunctionType, variables: dict[str, Value]) -> Value:
    if function.__code__.co_flags & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(f"`{function.__name__}` is a generator or a coroutine, which a kernel cannot be or call.")
    return _inline(t, function, definition_of(function), variables, None)


def _inline(
    t: Trace, function: FunctionType, definition: Definition, variables: dict[str, Value], parent: Frame | None
) -> Value:
    if t.depth >= MAX_CALL_DEPTH:
        message = f"Calls nest more than {MAX_CALL_DEPTH} deep. Recursion to a run-time depth needs to be a loop."
        raise CompileError(message, (t.positions[0], t.positions[-1]))
    frame, positions = Frame(t, function, locals_of(definition) | variables.keys(), parent), t.positions
    frame.variables = variables
    t.depth += 1
    try:
        result = run_function(frame, definition)
    finally:
        t.depth -= 1
    t.move_to(positions)
    return result


def _bind(name: str, signature: inspect.Signature, args: Arguments, kwargs: Keywords) -> dict[str, Value]:
    try:
        bound = signature.bind(*args, **kwargs)
    except TypeError as error:
        raise CompileError(f"These arguments to `{name}` are wrong or not supported: {error}.") from None
    bound.apply_defaults()
    return dict(bound.arguments)


def _is_traceable(function: FunctionType) -> bool:
    """Users' code is, and kdsl's library. The insides of NumPy and the standard library would only confuse."""
    module = function.__module__ or ""
    standard = function.__code__.co_filename.startswith((_STANDARD_LIBRARY, "<frozen"))
    standard = standard and module.partition(".")[0] in sys.stdlib_module_names
    return module.startswith(("kdsl.library", "kdsl.random")) or not (is_fixed(module) or standard)


_STANDARD_LIBRARY = inspect.__file__.removesuffix("inspect.py")


def _call_intrinsic(t: Trace, name: str, function: Callable[..., Value], args: Arguments, kwargs: Keywords) -> Value:
    _bind(name, _signature_of(function), (t, *args), kwargs)
    return function(t, *args, **kwargs)


_signature_of = functools.lru_cache(1024)(signature_of)


def _call_replacement(t: Trace, name: str, replacement: Any, args: Arguments, kwargs: Keywords) -> Value:
    variables = _bind(name, _signature_of(replacement), args, kwargs)
    run = functools.partial(inline_function, t, replacement)
    result = with_known_options(t, name, replacement, dict(variables), run)
    note_results(t, replacement, variables, result)
    return result


def _call_known_function(t: Trace, function: Any, args: Arguments, kwargs: Keywords) -> Value:
    """NOT_EVALUATED if kdsl has no meaning of its own for `function`."""
    if type(function).__hash__ is None or dataclasses.is_dataclass(function):
        return NOT_EVALUATED
    name = getattr(function, "__name__", "")
    if name == "prange" and function.__module__.startswith("numba"):
        return streams.make_parallel(t, *args)
    if function in intrinsics.STRUCTURAL:
        return _call_intrinsic(t, name, intrinsics.STRUCTURAL[function], args, kwargs)
    if function is np.asarray and len(args) == 1 and isinstance(args[0], Array) and not kwargs:
        return args[0]  # which most of the library begins with
    if function in ARRAY_FUNCTIONS and (function not in REPLACEMENTS or any(map(is_array_like, args))):
        args = tuple(as_array(t, arg) if streams.is_range(arg) else arg for arg in args)
        return _call_replacement(t, name, ARRAY_FUNCTIONS[function], args, kwargs)
    is_cast = isinstance(function, type) and issubclass(function, np.generic)
    numeric = is_cast or is_pure_ufunc(function) or function in intrinsics.NUMERIC or function in REPLACEMENTS
    args = tuple(as_number(t, arg) for arg in args) if numeric and not is_pure_ufunc(function) else args
    on_arrays = numeric and any(map(is_array_like, (*args, *kwargs.values())))
    if is_pure_ufunc(function) and (on_arrays or kwargs):
        return call_ufunc(t, function, args, kwargs)
    if (on_arrays or "out" in kwargs) and function in ELEMENTWISE:
        return lifted(t, function, args, kwargs)
    if on_arrays and is_cast:
        return t.call(np.asarray, *args, dtype=function)
    given = (args, dict(kwargs))
    if (numeric or function in _PURE) and is_known(given) and not (numeric and _runs_code(given)):
        if not numeric or kwargs or not all(map(number_type, args)):
            result = evaluate_known(t, function, *args, **kwargs)
            return t.fresh(result) if isinstance(result, list) else result
        if (result := evaluate_numbers(function, args)) is not NOT_EVALUATED:
            return result
    if function in intrinsics.NUMERIC:
        return _call_intrinsic(t, name, intrinsics.NUMERIC[function], args, kwargs)
    if function in REPLACEMENTS:
        return _call_replacement(t, name, REPLACEMENTS[function], args, kwargs)
    if numeric and (kwargs or (is_cast and len(args) != 1)):
        raise CompileError(f"These arguments to `{name}` are not supported yet.")
    if is_cast:
        return t.wrapping.note_cast(as_type(t, args[0], numpy_type(np.dtype(function))))
    if numeric:
        return apply_ufunc(t, function, args)
    if function in _PURE:
        raise NeedsConstant(f"`{name}` is supported only on values that are known at compile time.")
    return NOT_EVALUATED


def _runs_code(value: Value) -> bool:
    """Whether a builtin that is given `value` might call the user's code, which must be traced rather than run."""
    if type(value) in (tuple, list, dict, set, frozenset):
        return any(map(_runs_code, value.items() if isinstance(value, dict) else value))
    kind = value if isinstance(value, type) else type(value)
    plain = is_fixed(kind.__module__) or number_type(value) or kind.__module__ in ("decimal", "fractions")
    return not plain or (callable(value) and kind is not value)


def _call_builtin_method(t: Trace, method: BuiltinMethodType, args: Arguments, kwargs: Keywords) -> Value:
    receiver, name = method.__self__, method.__name__
    if isinstance(receiver, list | dict) and name in _CHANGING_METHODS:
        t.require_changeable(receiver)
        args = (streams.items_of(t, *args),) if name == "extend" else args
        keys = args[:1] if name in ("insert", "pop", "setdefault") else ()
    elif isinstance(receiver, list | dict) and name in _STRUCTURAL_METHODS:
        keys = args[:1]
    elif name in ("index", "count") or (isinstance(receiver, _IMMUTABLE) and name not in ("tofile", "dump")):
        keys = (receiver, *args, *kwargs.values())
    else:
        raise CompileError(f"The method `{name}` is not supported in a kernel.")
    if not is_known(keys):
        raise NeedsConstant(f"`{name}` is supported only on values that are known at compile time.")
    refuse_own_methods(keys)
    result = run_python(t, method, *args, **kwargs)
    return t.fresh(result) if name == "copy" else result


def _construct(t: Trace, kind: type, args: Arguments, kwargs: Keywords) -> Value:
    fields = _bind(kind.__name__, _with_adopted_defaults(t, signature_of(kind)), args, kwargs)
    if not dataclasses.is_dataclass(kind):
        if "_fields" not in vars(next(base for base in kind.__mro__ if "__new__" in vars(base))):
            raise CompileError(f"`{kind.__name__}` has its own `__new__`, which a kernel cannot follow.")
        return Shell(kind, ()).fill(list(fields.values()))
    declared = dataclasses.fields(kind)
    if list(fields) != [field.name for field in declared] or any(map(is_users_own, (kind.__init__, kind.__setattr__))):
        raise CompileError(f"`{kind.__name__}` has its own way to set its fields, which a kernel cannot follow.")
    for field in declared:
        if field.default_factory is not dataclasses.MISSING and repr(fields[field.name]) == "<factory>":
            fields[field.name] = t.call(field.default_factory)
    record = t.fresh(Shell(kind, tuple(fields)).fill(list(fields.values())))
    if hasattr(kind, "__post_init__"):
        t.call(t.outside.watch(kind, "__post_init__"), record)
    return record
