"""A fitted model as SQL or as an ONNX graph. `scoring` states it once, for both backends."""
