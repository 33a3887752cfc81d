"""Writes a failure as a script that needs nothing but kdsl."""

import inspect
import textwrap

import processors

from fuzzing import memory
from fuzzing.oracle import VARIANTS, options_of

_MAIN = """
if __name__ == "__main__":
    for label, function in (("CPython", kernel), ("kdsl", kdsl.kernel(kernel, **OPTIONS))):
        arguments, buffers = make_arguments(ARGUMENTS)
        try:
            print(label, "returns", repr(function(*arguments)))
        except Exception as error:
            print(label, "raises", repr(error), *getattr(error, "__notes__", ()))
        for name, argument in zip(ARGUMENTS, arguments):
            print(f"  {name} = {argument!r}")
"""


def script_of(case, failure):
    summary = textwrap.indent(f"{failure.variant}: {failure.kind}\n{failure.detail}".strip(), "# ", lambda _: True)
    options = options_of(failure.variant if failure.variant in VARIANTS else "cpu", failure.strict)
    arguments = "".join(f"    {name!r}: {each!r},\n" for name, each in case.inputs[failure.input].items())
    settings = f"OPTIONS = {options!r}\nARGUMENTS = {{\n{arguments}}}\n"
    if case.processor:
        settings += f"\n{inspect.getsource(processors)}\n\nplanning_for(**{case.processor!r}).start()\n"
    return "\n\n".join([summary, case.source, settings, inspect.getsource(memory), _MAIN])
