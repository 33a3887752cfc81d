"""Runs what users write: rules by example, functions of ops, and xDSL's patterns and passes."""
