"""An image pipeline: grey, Gaussian blur, Sobel gradients, histogram equalisation and Otsu's threshold."""

import numpy as np

SIZE, SMALL, TOLERANCE = 800, 24, 1e-14


def to_grey(rgb):
    return np.dot(rgb[..., :3], [0.299, 0.587, 0.114])


def gaussian_blur(image, sigma):
    radius = int(np.ceil(3 * sigma))
    x = np.arange(-radius, radius + 1)
    kernel = np.exp(-(x**2) / (2 * sigma**2))
    kernel /= kernel.sum()
    h, w = image.shape
    padded = np.pad(image, radius, mode="reflect")
    rows = np.zeros((h + 2 * radius, w))
    for i, weight in enumerate(kernel):
        rows += weight * padded[:, i : i + w]
    return sum(kernel[i] * rows[i : i + h] for i in range(kernel.size))


def sobel(image):
    kx = np.array([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(image, 1, mode="edge"), (3, 3))
    gx = np.einsum("ijkl,kl->ij", windows, kx)
    gy = np.einsum("ijkl,kl->ij", windows, kx.T)
    return np.hypot(gx, gy)


def equalise(image):
    hist, _ = np.histogram(image.ravel(), bins=256, range=(0, 256))
    cdf = hist.cumsum()
    cdf_min = cdf[cdf > 0].min()
    lut = np.clip(np.round((cdf - cdf_min) * 255 / (image.size - cdf_min)), 0, 255).astype(np.uint8)
    return lut[image]


def otsu(image):
    hist = np.bincount(image.flatten(), minlength=256)
    below = np.cumsum(hist)
    above = image.size - below
    moment = np.cumsum(hist * np.arange(256))
    mean_below = moment / np.maximum(below, 1)
    mean_above = (moment[-1] - moment) / np.maximum(above, 1)
    return int(np.argmax(below * above * (mean_below - mean_above) ** 2))


def edge_detection(rgb, sigma):
    """Return the edges' strength, its equalised image, and the mask of strong edges."""
    magnitude = sobel(gaussian_blur(to_grey(rgb), sigma))
    equalised = equalise(np.rint(255 * magnitude / magnitude.max()).astype(np.uint8))
    return magnitude, equalised, np.where(equalised > otsu(equalised), 255, 0).astype(np.uint8)


def inputs(rng, size):
    tiles = rng.uniform(30, 225, (size // 8 + 1, size // 8 + 2, 3))
    image = tiles.repeat(8, axis=0).repeat(8, axis=1)[:size, : size + 5]
    return (image + rng.uniform(-20, 20, image.shape)).astype(np.uint8), 1.2
