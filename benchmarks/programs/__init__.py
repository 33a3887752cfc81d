"""Whole programs in ordinary NumPy, written with no compiler in mind.

Each module has an entry function of its own name, `inputs(rng, size)` that makes the arguments, the timed `SIZE`,
a `SMALL` size for tests, and a `TOLERANCE` on the norm of each result's error over the norm of that result.
"""

NAMES = (
    "cavity_flow",
    "lu_solve",
    "cholesky",
    "convnet",
    "nbody",
    "kmeans",
    "conjugate_gradients",
    "perceptron",
    "lattice_boltzmann",
    "edge_detection",
    "transformer_block",
    "gaussian_mixture",
    "option_pricing",
    "tomography",
)
