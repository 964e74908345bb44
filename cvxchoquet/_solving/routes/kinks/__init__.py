"""The absolute, the quantile and a narrow Huber loss, with the solver seeing few rows."""
