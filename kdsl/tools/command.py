"""The `kdsl` command."""

import argparse
import os
import re
import sys
from collections.abc import Sequence
from typing import get_args

from kdsl.cache import store
from kdsl.interface.program import Target
from kdsl.language.errors import CompileError
from kdsl.tools.doctor import report, size_of
from kdsl.tools.show import ARGUMENTS_HELP, OUTPUTS, BadInput, lowering, show


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("kdsl", description="Look at kernels, and at this installation.")
    commands = parser.add_subparsers(dest="command", required=True)

    def compiling(name: str, help: str) -> argparse.ArgumentParser:
        command = commands.add_parser(
            name,
            help=help,
            description="Imports the file, and compiles a kernel in it without running it.",
            epilog=ARGUMENTS_HELP,
            formatter_class=argparse.RawDescriptionHelpFormatter,
        )
        command.add_argument(
            "kernel", metavar="FILE[:KERNEL]", help="the name may be left out if the file has one kernel"
        )
        command.add_argument("arguments", metavar="ARGUMENT", nargs="*", help="a type or a value, for each parameter")
        command.add_argument("-t", "--target", choices=get_args(Target))
        command.add_argument("-a", "--arch", help="such as x86-64-v4, aarch64 or sm_90")
        return command

    shown = compiling("show", "compile a kernel, and print a level or an output")
    shown.add_argument("-e", "--emit", "--level", choices=OUTPUTS, default="explain", help="by default, explain")
    shown.add_argument("-o", "--output", metavar="PATH", help="write to this file")
    exported = compiling("export", "write a kernel as a library with a C header")
    exported.add_argument("-o", "--output", metavar="PATH", required=True, help="a .so or a .o")
    exported.add_argument("-n", "--name", help="of the functions; by default, the kernel's")
    commands.add_parser("doctor", help="report the CPU, the threads, CUDA and the cache")
    cache = commands.add_parser("cache", help="manage the disk cache")
    cache.add_argument("action", choices=["clear"], help="delete the compiled kernels")
    return parser


def _run(options: argparse.Namespace) -> str:
    if options.command == "doctor":
        return report()
    if options.command == "cache":
        return f"Removed {size_of(store.clear())} from {store.folder()}.\n"
    if options.command == "export":
        with lowering(options.kernel, options.arguments, options.target, options.arch) as lowered:
            lowered.export(options.output, name=options.name)
        return ""
    text = show(options.kernel, options.arguments, options.emit, options.target, options.arch)
    if options.output is None:
        return text
    with open(options.output, "w", encoding="utf-8", errors="backslashreplace") as file:
        file.write(text)
    return ""


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _parser()
    options, rest = parser.parse_known_args(arguments)  # which has a kernel's arguments that follow an option
    if rest and ("kernel" not in options or any(re.match(r"--?[a-z]", word) for word in rest)):
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    options.arguments = [*getattr(options, "arguments", ()), *rest]
    try:
        text = _run(options)
    except (BadInput, CompileError, OSError) as error:
        print(f"kdsl {options.command}: {error}", file=sys.stderr)
        return 1
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), end="", flush=True)
    except BrokenPipeError:  # as under `head`; Python would flush again at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    return 0
