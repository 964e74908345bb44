"""The second stage: the ways to an optimum."""
