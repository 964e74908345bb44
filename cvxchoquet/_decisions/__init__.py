"""Preference elicitation: the capacities that fit a decision maker's statements."""
