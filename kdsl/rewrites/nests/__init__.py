"""Rewrites of array operations and of the loop nests that they become: fusion, tiles and packing."""
