"""ONNX models without torch: Unity's contract, the runner and repair."""
