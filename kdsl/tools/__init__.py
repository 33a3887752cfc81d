"""Programs around the compiler: the `kdsl` command, and what `xdsl-opt` gets to know."""
