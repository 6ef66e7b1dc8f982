"""Advice that several of these rules share."""

EXPORT_AGAIN = "Export it again from its checkpoint: mla-onnx export CHECKPOINT.pt -o MODEL.onnx"
EARLIER_CHECKPOINT = (
    "Use an earlier checkpoint of the run. `mla-validate` with the environment finds the"
    " observations and rewards that usually cause this."
)


def typed(path: object) -> str:
    """A path for a suggested command. Double quotes serve in cmd, PowerShell and sh alike."""
    return f'"{path}"' if " " in str(path) else str(path)
