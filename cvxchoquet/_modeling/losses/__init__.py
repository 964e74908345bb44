"""Loss functions of one row's prediction, and the objective terms that sum them over the rows."""
