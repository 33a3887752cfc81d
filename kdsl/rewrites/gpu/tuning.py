TUNING = {"rows": 4, "scalars": 8, "pieces": 1, "reducing_pieces": 2, "row_pieces": 2, "slots": 8, "tile": 64}
TUNING |= {"threads": 18, "resident": 1, "copies": 16, "steps": 2, "warp": 1, "histogram": 11}
