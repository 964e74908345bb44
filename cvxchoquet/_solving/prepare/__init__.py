"""The first stage: the objective and the constraints in the forms that the routes work on."""
