"""What the CPU scheduler needs to know of a machine."""

from dataclasses import dataclass

from kdsl.native.machine import Machine


@dataclass(frozen=True)
class Processor:
    vector_bits: int
    vector_registers: int
    has_fma: bool
    has_masked_memory: bool  # loads and stores of 32 bits or more
    converts_int64: bool  # to and from floats, in vectors

    @staticmethod
    def of(machine: Machine) -> "Processor":
        features = set(machine.features.split(","))
        if machine.triple.startswith(("aarch64", "arm64")):
            return Processor(128, 32, has_fma=True, has_masked_memory=False, converts_int64=True)
        if {"+avx512bw", "+avx512dq", "+avx512vl"} <= features:
            return Processor(512, 32, has_fma=True, has_masked_memory=True, converts_int64=True)
        avx2 = "+avx2" in features
        return Processor(256 if avx2 else 128, 16, "+fma" in features, has_masked_memory=avx2, converts_int64=False)


_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 101: 227, 103: 227, 110: 227}
_MULTIPROCESSORS = {70: 80, 75: 40, 80: 108, 86: 84, 89: 128, 90: 132, 100: 148, 103: 148}


@dataclass(frozen=True)
class Gpu:
    capability: int  # 90 for sm_90
    is_simulated: bool = False

    @staticmethod
    def of(machine: Machine) -> "Gpu":
        return Gpu(int(machine.cpu.removeprefix("sm_").rstrip("af")))

    @property
    def multiprocessors(self) -> int:
        """Those of a large GPU of this kind. Only speed depends on it."""
        return _MULTIPROCESSORS.get(self.capability, 128)

    @property
    def shared_bytes(self) -> int:
        """The most shared memory that a block can have."""
        return 1024 * _SHARED_KIB.get(self.capability, 48 if self.capability < 70 else 99)
