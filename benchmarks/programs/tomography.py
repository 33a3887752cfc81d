"""Parallel-beam computed tomography, by filtered back-projection."""

import numpy as np

SIZE, SMALL, TOLERANCE = 192, 16, 3e-6


def ramp_filter(n, spacing):
    """The Ram-Lak filter's 2n - 1 taps."""
    k = np.arange(-(n - 1), n)
    taps = np.zeros(k.shape)
    odd = k % 2 == 1
    taps[odd] = -1 / (np.pi * k[odd]) ** 2
    taps[n - 1] = 0.25
    return taps / spacing


def tomography(counts, flat_field, angles_deg, mu_water):
    """Return the slice in Hounsfield units, from the photon counts at each angle and detector."""
    n_angles, n = counts.shape
    sinogram = -np.log(np.clip(counts / flat_field, 1e-6, None))
    detectors = np.linspace(-1, 1, n)
    taps = ramp_filter(n, detectors[1] - detectors[0])
    X, Y = np.meshgrid(detectors, detectors)

    mu = np.zeros((n, n))
    for projection, theta in zip(sinogram, np.deg2rad(angles_deg), strict=True):
        filtered = np.convolve(projection, taps, mode="valid")
        t = X * np.cos(theta) + Y * np.sin(theta)
        mu += np.interp(t, detectors, filtered)
    mu *= np.pi / n_angles
    mu[X**2 + Y**2 > 0.95] = 0
    return (1000 * (mu - mu_water) / mu_water).astype(np.float32)


def inputs(rng, size):
    """A disc of water that holds a smaller disc of twice its density."""
    angles = np.linspace(0, 180, size, endpoint=False)
    t, theta = np.linspace(-1, 1, size), np.deg2rad(angles)[:, None]
    depth = 0.0
    for x, y, radius in (0.0, 0.0, 0.8), (0.3, -0.2, 0.2):
        depth = depth + 2 * np.sqrt(np.maximum(radius**2 - (t - x * np.cos(theta) - y * np.sin(theta)) ** 2, 0))
    flat_field = rng.uniform(0.9e6, 1.1e6, size)
    return rng.poisson(flat_field * np.exp(-depth)).astype(np.float32), flat_field.astype(np.float32), angles, 1.0
