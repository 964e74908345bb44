"""The first stage of a solve: putting the objective and constraints in the form routes need."""
