"""The simulated processor: one native library, which every simulated kernel calls."""
