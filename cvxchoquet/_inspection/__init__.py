"""Inspection of a fitted model: explanations, partial dependence, the summary and coverage."""
