"""Reading a fitted model on data: explanations, partial dependence and the summary."""
