"""Heat spreads over a plate that is cut into chunks, each smoothed by a kernel in a worker of a Dask cluster."""

import dask.array as da
import numpy as np
from dask.distributed import Client

import kdsl


@kdsl.kernel
def diffuse(plate, steps):
    """The border stays as it is. Each step reaches one cell further, so a chunk needs `steps` cells around it."""
    now, later = plate.copy(), plate.copy()
    for _ in range(steps):
        for i, j in kdsl.parallel((range(1, now.shape[0] - 1), range(1, now.shape[1] - 1))):
            later[i, j] = 0.25 * (now[i - 1, j] + now[i + 1, j] + now[i, j - 1] + now[i, j + 1])
        now, later = later, now
    return now


def main(size=2000, steps=10):
    plate = np.random.default_rng(0).random((size, size), np.float32)
    with Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        chunks = da.from_array(plate, chunks=size // 4)
        spread = chunks.map_overlap(diffuse, depth=steps, boundary="none", steps=steps, meta=chunks).compute()
        threads = list(client.run(kdsl.get_num_threads).values())
    np.testing.assert_array_equal(spread, diffuse(plate, steps))
    print(f"{chunks.npartitions} chunks match one process bit for bit. The workers' kernels had {threads} threads.")


if __name__ == "__main__":
    main()
