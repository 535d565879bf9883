"""A model as ONNX, SQL or LightGBM text, all written from one description of what it computes."""
