"""Ops and types, their syntax, and the builder that makes them."""

from kdsl.dialects import shortcuts

shortcuts.install()
