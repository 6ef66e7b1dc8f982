"""The update as one onnxruntime graph, traced from the same objective that torch runs."""
