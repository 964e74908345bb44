"""The models of one Choquet integral: the two regressors and the choquistic classifier."""
