"""Incompressible flow in a lid-driven cavity, by Chorin's projection method."""

import numpy as np

SIZE, SMALL, TOLERANCE = 129, 13, 1e-13


def laplacian(f, dx, dy):
    d2x = (f[1:-1, 2:] - 2 * f[1:-1, 1:-1] + f[1:-1, :-2]) / dx**2
    d2y = (f[2:, 1:-1] - 2 * f[1:-1, 1:-1] + f[:-2, 1:-1]) / dy**2
    return d2x + d2y


def central_differences(f, dx, dy):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * dx), (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * dy)


def pressure_poisson(p, b, dx, dy, nit=30):
    for _ in range(nit):
        pn = p.copy()
        p[1:-1, 1:-1] = (
            (pn[1:-1, 2:] + pn[1:-1, :-2]) * dy**2 + (pn[2:, 1:-1] + pn[:-2, 1:-1]) * dx**2 - b * dx**2 * dy**2
        ) / (2 * (dx**2 + dy**2))
        p[:, 0] = p[:, 1]
        p[:, -1] = p[:, -2]
        p[0, :] = p[1, :]
        p[-1, :] = p[-2, :]
    p -= p.mean()


def cavity_flow(u, v, p, nt, nu, rho, lid_speed):
    """Advance u, v and p in place; return the vorticity and the time reached."""
    ny, nx = u.shape
    dx, dy = 1.0 / (nx - 1), 1.0 / (ny - 1)
    h = min(dx, dy)
    u[-1, :] = lid_speed
    t = 0.0
    for _ in range(nt):
        dt = min(0.2 * h**2 / nu, 0.5 * h / np.max(np.hypot(u, v)))
        uc, vc = u[1:-1, 1:-1], v[1:-1, 1:-1]
        dudx, dudy = central_differences(u, dx, dy)
        dvdx, dvdy = central_differences(v, dx, dy)
        du = nu * laplacian(u, dx, dy) - uc * dudx - vc * dudy
        dv = nu * laplacian(v, dx, dy) - uc * dvdx - vc * dvdy
        uc += dt * du
        vc += dt * dv

        dudx, _ = central_differences(u, dx, dy)
        _, dvdy = central_differences(v, dx, dy)
        pressure_poisson(p, rho / dt * (dudx + dvdy), dx, dy)
        dpdx, dpdy = central_differences(p, dx, dy)
        uc -= dt / rho * dpdx
        vc -= dt / rho * dpdy
        t += dt
    vorticity = np.gradient(v, dx, axis=1) - np.gradient(u, dy, axis=0)
    return vorticity, t


def inputs(rng, size):
    u, v, p = (np.zeros((size, size)) for _ in range(3))
    return u, v, p, 25, 0.05, 1.0, rng.uniform(0.9, 1.1)
