"""The GPU scheduler: from parallel loops to grids of threads."""
