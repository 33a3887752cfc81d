"""Contractions on a GPU: tiles in shared memory, multiplied in registers or on tensor cores."""
