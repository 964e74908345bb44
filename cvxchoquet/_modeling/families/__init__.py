"""A family joins a loss to its link. Fits, priors, searches and predictions read from it."""
