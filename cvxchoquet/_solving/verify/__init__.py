"""The last stage of a solve: checking the answer, breaking ties, and explaining a failure."""
