"""The environment of a process that times one engine."""

import os


def worker_environment(folder):
    """Caches start empty, OpenBLAS picks its own kernels, and malloc keeps freed memory, so no result page-faults."""
    env = {name: value for name, value in os.environ.items() if name not in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE")}
    return env | {
        "KDSL_CACHE_DIR": f"{folder}/kdsl",
        "TORCHINDUCTOR_CACHE_DIR": f"{folder}/torch",
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": "4000000000",
    }
