import numpy as np
from agreement import like_python, refused, whole

import kdsl


@refused("`threads` loop must stand inside a `blocks` loop", np.zeros(3))
def test_threads_outside_blocks(x):
    for i in kdsl.parallel(1):
        for j in kdsl.threads(3):  # <-
            x[j] = i


@refused("cannot stand inside another", np.zeros((3, 3)))
def test_blocks_in_blocks(x):
    for i in kdsl.blocks(3):
        for j, _ in enumerate(kdsl.blocks(3)):  # <-
            x[i, j] = 1


@refused("`kdsl.shared` must stand inside a `blocks` loop", np.zeros(3))
def test_shared_outside_blocks(x):
    for i in kdsl.blocks(3):
        x[i] = 1
    return kdsl.shared(3, float)  # <-


@refused("outside its `threads` loops", np.zeros((3, 3)))
def test_shared_in_threads(x):
    for i in kdsl.blocks(3):
        for j in kdsl.threads(3):
            x[i, j] = len(kdsl.shared(3, float))  # <-


@refused("writes an element of `tile` that another reads", np.zeros(3))
def test_a_visible_race_between_threads(x):
    for i in kdsl.blocks(3):
        tile = kdsl.shared(64, float)
        tile[0] = 1
        for j in kdsl.threads(1, 64):
            tile[j] = tile[j - 1]  # <-
        x[i] = tile[63]


def fill_row(row, value):
    for n, j in enumerate(kdsl.threads(len(row) - 1, -1, -2)):
        row[j] = value + n


@like_python((whole(7, 9),), (whole(0, 3),), (whole(3, 0),))
def test_they_take_what_parallel_takes_in_helpers_too(x):
    for (i,) in kdsl.blocks((range(1, len(x), 2),)):
        fill_row(x[i], sum(x[i, j] for j in kdsl.threads(x.shape[1])))
