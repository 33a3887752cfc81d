"""The stand-in for NVIDIA's driver as a shared library, which is how exported kernels reach it."""

import ctypes
import subprocess

from exported import tool

from kdsl.runtime.gpu import driver


def install_driver_library(fake, folder, monkeypatch):
    """What is exported from now on opens a library whose functions are those of this FakeCuda."""
    lines = [f"int (*table[{len(driver.PROTOTYPES)}])();"]
    for at, (name, prototype) in enumerate(driver.PROTOTYPES.items()):
        words = [f"a{number}" for number in range(len(prototype._argtypes_))]
        parameters = ", ".join(f"long {word}" for word in words)
        lines.append(f"int {name}({parameters}) {{ return table[{at}]({', '.join(words)}); }}")
    path = folder / "libcuda.so.1"
    command = [tool("cc"), "-std=c99", "-shared", "-fPIC", "-xc", "-", "-o", path]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
    table = (ctypes.c_void_p * len(driver.PROTOTYPES)).in_dll(ctypes.CDLL(path), "table")
    table[:] = [driver.address_of(fake._library[name]) for name in driver.PROTOTYPES]
    monkeypatch.setattr(driver, "LIBRARY", str(path))
