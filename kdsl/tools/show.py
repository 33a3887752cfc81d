"""`kdsl show` and `kdsl export`: from a file's name and the words of a command line to a lowered kernel."""

import contextlib
import importlib.util
import re
import sys
import traceback
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.machinery import SourceFileLoader
from pathlib import Path
from types import FunctionType, ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from kdsl.interface.dtypes import NAMES, dtype_named
from kdsl.interface.program import Target
from kdsl.kernel import Kernel, kernel

if TYPE_CHECKING:
    from kdsl.compiler.lowered import Lowered

_METHODS = ("explain", "llvm", "asm", "ptx", "cuda", "html")
OUTPUTS = ("traced", "loops", "scheduled", "split", *_METHODS)
ARGUMENTS_HELP = """\
An argument is a Python expression, in which the file's names and those of types stand:
  'float32[:, :]'     an array in C order
  'float32[:, :].T'   a transposed one
  'uint8[2000, 3]'    one with these extents
  int  float  int32   a Python number, or a NumPy one
  3  "'same'"  n=3    a value, as a Static parameter needs; by position or by name
"""
_ANY_EXTENT = 7  # one that gets no version of its own
_PYTHON_TYPES = {"bool": bool, "int": int, "float": float, "complex": complex}


class BadInput(Exception):
    pass


def show(where: str, words: Sequence[str], output: str, target: Target | None, arch: str | None) -> str:
    with lowering(where, words, target or ("cuda" if output in ("ptx", "cuda") else None), arch) as lowered:
        return str(getattr(lowered, output)() if output in _METHODS else lowered.ir(output))


@contextlib.contextmanager
def lowering(where: str, words: Sequence[str], target: Target | None, arch: str | None) -> Iterator["Lowered"]:
    """What the kernel refuses, also inside the `with`, is BadInput."""
    file, name = (where, "") if ":" not in where or Path(where).is_file() else where.rsplit(":", 1)
    module = _imported(Path(file))
    chosen, args, kwargs = _kernel_in(module, name, file), [], {}
    for word in words:
        if keyword := re.fullmatch(r"(\w+)=(?!=)(.*)", word, re.DOTALL):
            kwargs[keyword[1]] = _argument(keyword[2], module)
        else:
            args.append(_argument(word, module))
    if (arch or "").startswith("sm_"):
        target = target or "cuda"
    try:
        yield chosen.lower(*args, target=target, arch=arch, **kwargs)
    except (TypeError, ValueError, OverflowError) as error:
        raise BadInput(error) from error


def _imported(path: Path) -> ModuleType:
    """As `python FILE` would run it, but not as `__main__`."""
    if not path.is_file():
        raise BadInput(f"there is no file {path}")
    name = path.stem if path.stem not in sys.modules else f"_shown_{path.stem}"
    loader = SourceFileLoader(name, str(path.absolute()))
    spec = importlib.util.spec_from_file_location(name, loader.path, loader=loader)  # type: ignore[arg-type]
    assert spec is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))
    arguments, sys.argv = sys.argv, [str(path)]
    try:
        with contextlib.redirect_stdout(sys.stderr):
            loader.exec_module(module)
    except (Exception, SystemExit) as error:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename == loader.path]
        lines = [*traceback.format_list(frames), *traceback.format_exception_only(error)]
        raise BadInput(f"importing {path} failed:\n{''.join(lines).rstrip()}") from error
    finally:
        sys.argv = arguments
    return module


def _kernel_in(module: ModuleType, name: str, file: str) -> Kernel[..., Any]:
    kernels = [key for key, value in vars(module).items() if isinstance(value, Kernel)]
    found: object = module
    for part in (name or (kernels[0] if len(kernels) == 1 else "")).split("."):
        found = getattr(found, part, None)
    if isinstance(found, Kernel):
        return found
    if isinstance(found, FunctionType):
        return kernel(found)
    problem = f"{file} has no kernel or function {name!r}" if name else f"say which kernel, as in {file}:NAME"
    raise BadInput(f"{problem}. Its kernels: {', '.join(kernels) or 'none'}")


@dataclass(frozen=True)
class _Type:
    name: str

    def __call__(self, *args: Any) -> Any:
        return (_PYTHON_TYPES.get(self.name) or dtype_named(self.name).type)(*args)

    def __getitem__(self, key: Any) -> np.ndarray[Any, Any]:
        shape = [_ANY_EXTENT if each == slice(None) else each for each in (key if type(key) is tuple else (key,))]
        if not all(isinstance(extent, int) for extent in shape):
            raise TypeError("each axis is a `:` or an extent")
        return np.empty(shape, dtype_named(self.name))


def _argument(word: str, module: ModuleType) -> Any:
    types = {name: _Type(name) for name in (*NAMES, *_PYTHON_TYPES)}
    try:
        return _as_value(eval(word, {"np": np, **vars(module), **types}))
    except Exception as error:
        message = error.msg if isinstance(error, SyntaxError) else error
        raise BadInput(f"cannot read the argument {word!r}: {message}\n{ARGUMENTS_HELP.rstrip()}") from error


def _as_value(value: Any) -> Any:
    if type(value) is tuple:
        return tuple(map(_as_value, value))
    return value(1) if isinstance(value, _Type) else value
