"""From what a user states about the capacity to what the solver gets."""
