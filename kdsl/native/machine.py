"""The processors that kdsl generates code for, and LLVM's way from IR to their code."""

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import llvmlite.binding as llvm

NVPTX_TRIPLE = "nvptx64-nvidia-cuda"
# The compute capabilities that llvmlite's LLVM has a processor for, from the oldest that CUDA 12 runs.
KNOWN_CAPABILITIES = (50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 101, 103, 110, 120, 121)
# The second `sroa` finds the small arrays whose addresses have folded to constants.
_CLEAN_UP = (
    "always_inliner",
    "sroa",
    "simplify_cfg",
    "instruction_combine",
    "sroa",
    "loop_rotate",
    "new_gvn",
    "simplify_cfg",
)


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str = ""

    def optimise(self, text: str, *, scheduled: bool = False) -> llvm.ModuleRef:
        """Parse and clean up LLVM IR, with no unrolling or vectorising.

        A `scheduled` kernel has had its loops' work done, and a few passes give what O2 gives in a sixth of the time.
        """
        machine = _target_machine(self)
        module = llvm.parse_assembly(text)
        module.triple, module.data_layout = self.triple, str(machine.target_data)
        module.verify()
        tuning = llvm.create_pipeline_tuning_options(speed_level=2)
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = False
        tuning.loop_unrolling = False
        builder = llvm.create_pass_builder(machine, tuning)
        passes = llvm.create_new_module_pass_manager() if scheduled else builder.getModulePassManager()
        for name in _CLEAN_UP if scheduled else ():
            getattr(passes, f"add_{name}_pass")()
        passes.run(module, builder)
        llvm.NewPassManager._dispose(passes)  # llvmlite's own `close` finds an empty method first, and leaks them
        passes.detach()
        return module

    def object_code(self, text: str, *, scheduled: bool = False) -> bytes:
        module = self.optimise(text, scheduled=scheduled)
        with _keeping_order(scheduled):
            return bytes(_target_machine(self).emit_object(module))

    def assembly(self, text: str, *, scheduled: bool = False) -> str:
        module = self.optimise(text, scheduled=scheduled)
        with _keeping_order(scheduled):
            return str(_target_machine(self).emit_assembly(module))


@contextmanager
def _keeping_order(scheduled: bool) -> Iterator[None]:
    """To save registers, LLVM's scheduler would run one after the other the vectors that are meant to overlap.

    The option is the whole process's, so nobody else, such as Numba, may use LLVM meanwhile.
    """
    with llvm.ffi.lib._lock:
        llvm.set_option("kdsl", f"-misched-regpressure={not scheduled}")
        try:
            yield
        finally:
            llvm.set_option("kdsl", "-misched-regpressure=True")


_initialising = threading.Lock()


@functools.cache
def _target_machine(machine: Machine) -> llvm.TargetMachine:
    with _initialising:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(machine.triple).create_target_machine(
        cpu=machine.cpu, features=machine.features, opt=2, reloc="pic", codemodel="small"
    )


@functools.cache
def host_machine() -> Machine:
    return Machine(llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten())


_X86, _ARM = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
ARCHITECTURES = {
    "x86-64-v2": Machine(_X86, "x86-64-v2", "+sse4.2"),
    "x86-64-v3": Machine(_X86, "x86-64-v3", "+avx2,+fma"),
    "x86-64-v4": Machine(_X86, "x86-64-v4", "+avx2,+fma,+avx512f,+avx512bw,+avx512dq,+avx512vl"),
    "aarch64": Machine(_ARM, "generic", "+neon"),
}


def cpu_machine(arch: str | None) -> Machine:
    if arch is not None and arch not in ARCHITECTURES:
        raise ValueError(f"arch for the CPU is one of {', '.join(ARCHITECTURES)}, or None for this one; not {arch!r}")
    return host_machine() if arch is None else ARCHITECTURES[arch]


def gpu_machine(arch: str | None) -> Machine:
    known = [f"sm_{capability}" for capability in KNOWN_CAPABILITIES]
    if arch is not None and arch.rstrip("af") not in known:
        raise ValueError(f"arch for a GPU is one of {', '.join(known)}; not {arch!r}")
    # Shuffles need PTX 6, and LLVM would take the oldest PTX that has the architecture.
    return Machine(NVPTX_TRIPLE, arch or "sm_80", "+ptx60" if arch in known[: known.index("sm_70")] else "")
