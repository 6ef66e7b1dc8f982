"""Tracing torch code into one graph, differentiating it, and running it on onnxruntime."""

from mla_toolkit.autodiff import functions  # noqa: F401  It tells symbols of torch's functions.
