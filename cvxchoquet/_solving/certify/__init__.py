"""Solving a `ConicProgram` to a measured gap."""
