TUNING = dict(rows=4, pieces=1, reducing_pieces=2, row_pieces=2, slots=4, tile=64, threads=18)  # noqa: C408
