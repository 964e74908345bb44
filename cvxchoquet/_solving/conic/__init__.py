"""Conic programs as plain numbers: scaling them, solving them, and measuring the answer."""
