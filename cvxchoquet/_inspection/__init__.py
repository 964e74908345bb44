"""Reading a fitted model on data: explanations, partial dependence, the summary, coverage."""
