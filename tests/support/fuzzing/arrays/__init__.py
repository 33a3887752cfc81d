"""Writes array programs. Each expression is made for a shape and a dtype, so most programs run to their end."""
