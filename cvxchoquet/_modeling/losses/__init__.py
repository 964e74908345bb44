"""Losses: what a row costs, and the terms that sum it over rows."""
