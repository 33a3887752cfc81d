"""NumPy's array functions, written in the kernel language on the primitives in `kdsl.language.arrays`."""
