"""ONNX networks: their files, their graphs and their sessions."""
