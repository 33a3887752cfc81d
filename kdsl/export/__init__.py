"""A kernel as a library and a C header. LLVM makes its versions and the pool, and `cc` adds the runtime in `c/`."""
