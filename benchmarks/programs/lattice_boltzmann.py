"""Flow past a cylinder in a periodic box: D2Q9 lattice Boltzmann steps with BGK collisions."""

import numpy as np

SIZE, SMALL, TOLERANCE = 128, 10, 1e-5

CX = np.array([0, 1, 0, -1, 0, 1, -1, -1, 1])
CY = np.array([0, 0, 1, 0, -1, 1, 1, -1, -1])
WEIGHTS = np.array([4 / 9] + [1 / 9] * 4 + [1 / 36] * 4, dtype=np.float32)
OPPOSITE = [0, 3, 4, 1, 2, 7, 8, 5, 6]


def moments(f):
    rho = np.sum(f, axis=0)
    ux = (f[1] + f[5] + f[8] - f[3] - f[6] - f[7]) / rho
    uy = (f[[2, 5, 6]].sum(axis=0) - f[[4, 7, 8]].sum(axis=0)) / rho
    return rho, ux, uy


def equilibrium(rho, ux, uy):
    usq = 1.5 * (ux**2 + uy**2)
    feq = np.empty((9, *rho.shape), dtype=rho.dtype)
    for i, (cx, cy, w) in enumerate(zip(CX, CY, WEIGHTS, strict=True)):
        cu = 3 * (cx * ux + cy * uy)
        feq[i] = w * rho * (1 + cu + 0.5 * cu**2 - usq)
    return feq


def lattice_boltzmann(f, obstacle, tau, n_steps):
    """Advance the populations f in place; return the density and the velocity."""
    for _ in range(n_steps):
        rho, ux, uy = moments(f)
        bounced = f[:, obstacle][OPPOSITE]
        f += (equilibrium(rho, ux, uy) - f) / tau
        f[:, obstacle] = bounced
        for i in range(9):
            f[i] = np.roll(np.roll(f[i], CX[i], axis=1), CY[i], axis=0)

    rho, ux, uy = moments(f)
    ux[obstacle] = 0
    uy[obstacle] = 0
    return rho, np.stack([ux, uy], axis=-1)


def inputs(rng, size):
    y, x = np.mgrid[:size, : 3 * size]
    obstacle = np.hypot(x - size, y - size / 2) < size / 6
    rho, ux, uy = (rng.normal(mean, 0.002, x.shape).astype(np.float32) for mean in (1.0, 0.1, 0.0))
    return equilibrium(rho, ux, uy), obstacle, 0.7, 15
