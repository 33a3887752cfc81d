"""Joins kdsl to other packages, through its public names alone."""
