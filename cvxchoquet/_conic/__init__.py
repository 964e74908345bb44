"""Conic programs as plain numbers: scaling them, and measuring how good an answer is."""
