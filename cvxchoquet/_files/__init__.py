"""Saved capacities and models. docs/saving.md describes the format."""
