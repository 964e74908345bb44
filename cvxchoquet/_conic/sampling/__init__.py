"""Uniform draws from a polytope."""
