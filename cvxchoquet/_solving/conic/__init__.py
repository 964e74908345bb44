"""Scaling and solving a `ConicProgram`, and bounding the duality gap of the answer."""
