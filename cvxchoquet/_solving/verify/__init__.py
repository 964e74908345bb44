"""The last stage: checking the answer, choosing among optima, and explaining a failure."""
