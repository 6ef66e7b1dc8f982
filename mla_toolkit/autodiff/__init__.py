"""Tracing torch code into one graph, differentiating it, and running it on onnxruntime."""
