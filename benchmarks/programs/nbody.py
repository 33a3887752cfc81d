"""Gravitating particles, by direct summation and kick-drift-kick leapfrog steps."""

import numpy as np

SIZE, SMALL, TOLERANCE = 400, 17, 1e-14
G = 1.0


def accelerations(pos, mass, softening):
    diff = pos[np.newaxis, :, :] - pos[:, np.newaxis, :]
    inv_r3 = (np.sum(diff**2, axis=-1) + softening**2) ** -1.5
    np.fill_diagonal(inv_r3, 0.0)
    return G * np.sum(diff * (mass * inv_r3)[:, :, None], axis=1)


def energies(pos, vel, mass, softening):
    kinetic = 0.5 * np.sum(mass * np.sum(vel**2, axis=1))
    r = np.linalg.norm(pos[:, None] - pos[None, :], axis=2)
    potential = -G * np.sum(np.triu(np.outer(mass, mass) / np.sqrt(r**2 + softening**2), k=1))
    return kinetic, potential


def nbody(pos, vel, mass, dt, n_steps, softening):
    """Advance pos and vel in place; return the energy before and after, and the angular momentum."""
    vel -= np.average(vel, axis=0, weights=mass)
    ke, pe = energies(pos, vel, mass, softening)
    initial_energy = ke + pe

    acc = accelerations(pos, mass, softening)
    for _ in range(n_steps):
        vel += 0.5 * dt * acc
        pos += dt * vel
        acc = accelerations(pos, mass, softening)
        vel += 0.5 * dt * acc

    ke, pe = energies(pos, vel, mass, softening)
    angular_momentum = (mass[:, None] * np.cross(pos, vel)).sum(axis=0)
    return initial_energy, ke + pe, angular_momentum


def inputs(rng, size):
    pos = rng.standard_normal((size, 3))
    vel = np.cross([0, 0, 0.2], pos) + 0.1 * rng.standard_normal((size, 3))
    return pos, vel, rng.uniform(0.5, 1.5, size) / size, 0.01, 8, 0.1
