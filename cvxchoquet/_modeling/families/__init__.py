"""A family is a loss with its link. Fits, the additive model's prior and searches use it."""
