"""What a dispatcher remembers: a trace for each signature, and its machine code for each target and layout."""

import builtins
import ctypes
from collections.abc import Callable, Hashable, Mapping
from typing import Any

from kdsl.interface import abi
from kdsl.interface.program import Binary, Layout, Program, Target, Tier, holds
from kdsl.interface.signature import Signature
from kdsl.native.loader import Library, load
from kdsl.runtime import spares
from kdsl.runtime.arguments import accept_captured
from kdsl.runtime.entry import runtime_symbols
from kdsl.runtime.errors import OwnFramesHidden, kernel_error
from kdsl.runtime.lock import COMPILING
from kdsl.runtime.threads import run_tasks_address


class Version:
    """A program for one target and one set of layouts. Each tier is built when a call first reaches it."""

    def __init__(self, program: Program, target: Target, arch: str | None, layouts: Mapping[int, Layout]) -> None:
        self.program = program
        self.layouts = layouts
        self.target: Target = target
        self._arch = arch
        self._libraries: list[Library] = []
        self._imported: list[object] = []
        self.binaries: dict[int, Binary] = {}
        self.functions = (ctypes.c_void_p * len(Tier))()
        self.brief_extents = (ctypes.c_int64 * len(Tier))()
        self.flat_entry: Callable[..., Any] | None = None

    def build(self, tier: int) -> None:
        with OwnFramesHidden(), COMPILING:
            if self.functions[tier]:
                return
            binary = self.program.build(self.target, self._arch, self.layouts, Tier(tier))
            symbols = runtime_symbols()
            symbols |= {"malloc": symbols[spares.TAKE], "free": symbols[spares.KEEP]}
            if abi.RUN_TASKS.encode() in binary.object_code:  # a serial kernel does not pay for compiling the pool
                symbols[abi.RUN_TASKS] = run_tasks_address()
            if binary.imports:
                from kdsl.runtime.linking import find_imports

                self._imported.append(imported := find_imports(binary.imports, self._arch))
                symbols |= {slot: ctypes.addressof(function) for slot, function in imported.items()}
            library = load(binary.object_code, symbols)
            self._libraries.append(library)
            self.binaries[tier], self.brief_extents[tier] = binary, binary.brief_extent
            self.functions[tier] = library.address(binary.entry)

    def make_error(self, failure: tuple[bytes, bytes]) -> BaseException:
        kind, message = (text.decode(errors="replace") for text in failure)
        return kernel_error(self.program.exceptions.get(kind) or getattr(builtins, kind), message)


class Trace:
    def __init__(self, signature: Signature, program: Program) -> None:
        self.signature = signature  # keeps its constants alive, since some are compared by address
        self.program = program
        # Found now, under the lock that a fork waits for.
        self.written, self.unread, self.broadcasts = program.written, program.unread, program.broadcasts
        self.captured_specs = [array.spec for array in accept_captured(program.captured)]
        self.rows: dict[Hashable, Any] = {}
        self._versions: dict[Hashable, Version] = {}

    def is_current(self) -> bool:
        """A captured array can stay the same object and still change its dtype or rank."""
        return all(map(holds, self.program.reads)) and self.captured_specs == [
            array.spec for array in accept_captured(self.program.captured)
        ]

    def version(self, target: Target, arch: str | None, layouts: Mapping[int, Layout]) -> Version:
        key = (target, arch, *layouts.values())
        return self._versions.get(key) or self._versions.setdefault(key, Version(self.program, target, arch, layouts))
