"""The summands of a model's predictor: each as it is declared, and as it is fitted."""
