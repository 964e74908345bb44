"""Handing one `ConicProgram` to one solver."""
