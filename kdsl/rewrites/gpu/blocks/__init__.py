"""Work that is placed by hand: each iteration of a `blocks` loop gets a block, whose threads share its loops."""
