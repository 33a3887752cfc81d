"""Register tiles, cache blocks and packing on the CPU, for any nest with the reuse of a matrix product."""
