"""The CPU's schedule: threads, lanes, and the ways in which lanes reach memory."""
