"""Schedules that users write: their steps, what makes each legal, and the loops that they give."""
