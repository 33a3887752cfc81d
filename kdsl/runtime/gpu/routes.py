"""How later calls reach a GPU through the native entry."""

import ctypes
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from kdsl.interface.program import Binary
from kdsl.runtime.gpu.libraries import Lazy, library_of
from kdsl.runtime.gpu.streams import gpu_of
from kdsl.runtime.launching import Launch


class Route:
    """For arrays of CuPy and PyTorch, of which the first gives the stream and makes new arrays."""

    def __init__(self, arrays: Sequence[Any], binaries: Mapping[int, Binary]) -> None:
        gpu, launches = gpu_of(arrays), list[Launch]()
        self._libraries = list(dict.fromkeys(filter(None, map(library_of, arrays))))
        self.device, self.library = gpu.index, (library := self._libraries[0])

        def launch_of(tier: int) -> int:
            launches.append(launch := gpu.launch_of(binaries[tier], library, None))
            return ctypes.addressof(launch)

        self.handle_of_tier: Callable[[int], int] = Lazy(launch_of).__getitem__

    @property
    def is_mixed(self) -> bool:
        return len(self._libraries) > 1

    def has_one_stream(self) -> bool:
        """Otherwise the Python path puts the libraries' streams in order."""
        return len({library.stream(self.device) for library in self._libraries}) == 1
