"""The second stage of a solve: the algorithms, called routes, that find an optimum."""
