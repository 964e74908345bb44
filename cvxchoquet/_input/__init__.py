"""Validation and conversion of input: arguments, tables, labels and stored records."""
