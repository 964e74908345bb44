"""Decision analysis: capacities from statements about a table of alternatives."""
