"""Registers a kernel with PyTorch's dispatcher: what runs, what tracing sees, and what autograd does."""

import inspect
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch.fx.experimental.symbolic_shapes import guard_or_false, guard_or_true

import kdsl
from kdsl.contrib.torch.schemas import Spec, leaves, parameters_of, schema, schema_names
from kdsl.contrib.torch.tensors import as_argument, as_example, as_outputs, tensors_in, with_shape

_RETURN_INSTEAD = "register a kernel that makes the array, calls this one and returns it"


def custom_op(
    name: str,
    kernel: kdsl.Kernel[..., Any],
    /,
    *examples: Any,
    backward: Callable[..., Any] | None = None,
    saves_results: bool = False,
) -> Any:
    """Register `kernel` as the operator `name`, such as "mine::softmax", and return its `CustomOpDef`.

    examples:      an argument for each parameter without a default. A tensor or `kdsl.spec` says only that the
                   parameter is a tensor: the operator takes any dtype, rank and device that the kernel does.
    backward:      a kernel, or a function of tensors. It takes a gradient for each result, and then the arguments.
                   It returns a gradient or None for each tensor among them.
    saves_results: True passes the results to `backward` too, between the gradients and the arguments.
    """
    forward = _Operator(kernel, examples)
    if backward is None:
        return forward.register(name)
    if forward.written:
        raise TypeError(f"PyTorch has no backward for an operator that writes {forward.writes}: {_RETURN_INSTEAD}")
    if isinstance(backward, kdsl.Kernel):
        results = [None if each is None else kdsl.spec(each.dtype, len(each.shape)) for each in forward.results]
        reverse = _Operator(backward, (*results * (1 + saves_results), *forward.examples.values()))
        if reverse.written:
            raise TypeError(f"a backward kernel must not write {reverse.writes}, which other operations may need")
        _require_gradients(len(reverse.results), list(forward.examples.values()), forward.takes_tensors)
        backward = reverse.register(f"{name}_backward", optional_results=True)
    operator = forward.register(name)
    _register_backward(operator, forward.takes_tensors, backward, saves_results)
    return operator


class _Operator:
    def __init__(self, kernel: kdsl.Kernel[..., Any], examples: Sequence[Any]) -> None:
        if not isinstance(kernel, kdsl.Kernel):
            raise TypeError(f"custom_op takes a name and then a kdsl.kernel, not {kernel!r}")
        code, keyword_defaults = kernel.py_func.__code__, kernel.py_func.__kwdefaults__ or {}
        if code.co_flags & (inspect.CO_VARARGS | inspect.CO_VARKEYWORDS):
            raise TypeError(f"an operator has fixed parameters, and {kernel} takes `*` or `**`: take a tuple instead")
        self._kernel, self._positional_count = kernel, code.co_argcount
        self._names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        defaults = reversed(kernel.py_func.__defaults__ or ())
        self._defaults = dict(zip(reversed(self._names[: code.co_argcount]), defaults, strict=False)) | keyword_defaults
        self.examples = self._bound(as_example(tuple(examples)))
        self._effects = effects = self._effects_of(self.examples)
        self.written = parameters_of(effects.written)
        self._checked = set[Hashable]()
        self.writes = " and ".join(f"`{name}`" for name in sorted(self.written))
        self.results = _results(effects.result({}))
        self.takes_tensors = list(map(_is_tensors, self.examples.values()))
        if not any(isinstance(value, Spec) for _, value in leaves(self.examples)):
            raise TypeError("an operator needs a tensor among its arguments, from which it takes its device")
        if not self.written and not self.results:
            raise TypeError(f"{kernel} neither writes nor returns anything, so PyTorch would drop its calls")

    def register(self, name: str, optional_results: bool = False) -> Any:
        results = ["Tensor?" if each is None or optional_results else "Tensor" for each in self.results]
        names = schema_names(self._names)
        spelt = schema(self._effects, names, self.examples, self._defaults, results)
        operator = torch.library.custom_op(
            name, self._run, mutates_args=set(map(names.get, self.written)), schema=spelt
        )
        operator.register_fake(self._foretell)
        if self.written:
            self._refuse_gradients(name, operator)
        return operator

    def _bound(self, arguments: Sequence[Any]) -> dict[str, Any]:
        """The dispatcher leaves out last arguments that equal their defaults."""
        rest = self._names[len(arguments) :]
        if len(arguments) > len(self._names) or not all(name in self._defaults for name in rest):
            raise TypeError(f"{self._kernel} has the parameters ({', '.join(self._names)}), and got {len(arguments)}")
        return dict(zip(self._names, [*arguments, *map(self._defaults.get, rest)], strict=True))

    def _call(self, function: Callable[..., Any], arguments: dict[str, Any]) -> Any:
        items, count = list(arguments.items()), self._positional_count
        return function(*(value for _, value in items[:count]), **dict(items[count:]))

    def _effects_of(self, arguments: dict[str, Any]) -> Any:
        lowered = self._call(self._kernel.lower, {name: as_example(value) for name, value in arguments.items()})
        effects = lowered.effects()
        for name, array in effects.captured.items():
            if name in effects.written or isinstance(array, torch.Tensor):
                raise TypeError(f"PyTorch cannot see `{name}`, which {self._kernel} captures: pass it as an argument")
        return effects

    def _declared_effects_of(self, arguments: dict[str, Any]) -> Any:
        effects = self._effects_of(arguments)
        if undeclared := parameters_of(effects.written) - self.written:
            raise TypeError(f"{self._kernel} now writes `{min(undeclared)}`: register it with examples that show it")
        return effects

    def _signature(self, arguments: dict[str, Any]) -> Hashable:
        """What the kernel is traced for."""

        def kind(name: str, value: Any) -> object:
            if isinstance(value, torch.Tensor):
                return value.dtype, value.ndim
            return type(value) if name in self._effects.arguments else value

        return tuple((name, kind(name, value)) for name, value in leaves(arguments))

    def _run(self, *arguments: Any) -> Any:
        if torch.autograd.forward_ad._current_level >= 0:  # `torch.func.jvp` hides the tangents, and would give zeros
            raise TypeError(f"{self._kernel} cannot carry a tangent: use reverse-mode differentiation")
        bound = self._bound(as_argument(arguments))
        if (signature := self._signature(bound)) not in self._checked:
            self._declared_effects_of(bound)
            self._checked.add(signature)
        result = self._call(self._kernel, bound)
        return self._returned(as_outputs(_results(result), list(tensors_in(arguments))))

    def _foretell(self, *arguments: Any) -> Any:
        bound, like = self._bound(arguments), next(tensors_in(arguments))
        effects = self._declared_effects_of(bound)
        sizes = {name: value.shape if isinstance(value, torch.Tensor) else value for name, value in leaves(bound)}
        result = effects.result(sizes, decide=_decide, unknown=lambda: torch.library.get_ctx().new_dynamic_size())

        def empty(each: Any) -> Any:
            return like.new_empty(each.shape, dtype=getattr(torch, each.dtype.name))

        return self._returned([None if each is None else empty(each) for each in _results(result)])

    def _returned(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) != len(self.results):
            raise TypeError(f"{self._kernel} has {len(outputs)} results here, and {len(self.results)} for its examples")
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def _refuse_gradients(self, name: str, operator: Any) -> None:
        """Otherwise a written tensor would hold values that depend on the others, and autograd would not know."""
        namespace, _, own_name = name.partition("::")

        def guarded(*arguments: Any) -> Any:
            if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors_in(arguments)):
                raise TypeError(
                    f"{name} writes {self.writes}, which autograd cannot follow, and an argument requires grad: "
                    f"call it under torch.no_grad(), or {_RETURN_INSTEAD}"
                )
            with torch._C._AutoDispatchBelowAutograd():
                return getattr(getattr(torch.ops, namespace), own_name).default(*arguments)

        for key in ("AutogradCPU", "AutogradCUDA"):
            operator._lib.impl(own_name, guarded, key)  # its own library, so that registering again replaces these too


def _decide(comparison: Any) -> bool | None:
    """A comparison of symbolic sizes becomes a guard of the compiled graph, unless one depends on data."""
    return True if guard_or_false(comparison) else None if guard_or_true(comparison) else False


def _results(result: Any) -> list[Any]:
    results = [] if result is None else result if isinstance(result, tuple) else [result]
    return [None if each is None else with_shape(each) for each in results]


def _is_tensors(example: Any) -> bool:
    first = example[0] if isinstance(example, tuple) and example else example
    return first is None or isinstance(first, Spec)


def _require_gradients(count: int, arguments: Sequence[Any], takes_tensors: Sequence[bool]) -> None:
    tensors = [argument for argument, counts in zip(arguments, takes_tensors, strict=True) if counts]
    if count != (wanted := sum(len(each) if isinstance(each, tuple | list) else 1 for each in tensors)):
        raise TypeError(f"`backward` must return {wanted} values, a gradient or None for each tensor, and not {count}")


def _register_backward(operator: Any, takes_tensors: list[bool], backward: Callable[..., Any], saves: bool) -> None:
    def save(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        results = () if not saves else output if isinstance(output, tuple) else (output,)
        ctx.save_for_backward(*tensors_in((results, inputs)))
        ctx.rest = _with_tensors((results, inputs), lambda _: ...)

    def differentiate(ctx: Any, *given: Any) -> tuple[Any, ...]:
        saved = iter(ctx.saved_tensors)
        results, inputs = _with_tensors(ctx.rest, lambda _: next(saved))
        found = backward(*given, *results, *inputs)
        found = found if isinstance(found, tuple | list) else (found,)
        _require_gradients(len(found), inputs, takes_tensors)
        gradients = iter(found)

        def gradient(argument: Any) -> Any:
            if isinstance(argument, tuple | list):
                return list(map(gradient, argument))
            value = next(gradients)
            return None if argument is None else value

        return tuple(gradient(each) if counts else None for each, counts in zip(inputs, takes_tensors, strict=True))

    operator.register_autograd(differentiate, setup_context=save)


def _with_tensors(value: Any, replace: Callable[[Any], Any]) -> Any:
    """`...` holds the place of a tensor that autograd keeps."""
    if isinstance(value, tuple | list):
        return [_with_tensors(item, replace) for item in value]
    return replace(value) if value is ... or isinstance(value, torch.Tensor) else value
