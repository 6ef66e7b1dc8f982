"""Keep stock's ONNX export working on torch 2.9 and later.

There `torch.onnx.export` defaults to an exporter that needs onnxscript, which conflicts with the
onnx that mlagents pins, so a run dies at its first checkpoint. We hand mlagents' serializer, and
nobody else, a `torch` whose export asks for the TorchScript exporter of earlier versions.
"""

from types import SimpleNamespace
from typing import Any

from mlagents.torch_utils import torch
from mlagents.trainers.torch_entities import model_serialization
from mlagents_envs.logging_util import get_logger
from packaging.version import Version

logger = get_logger(__name__)


def defaults_to_dynamo() -> bool:
    return Version(torch.__version__).release >= (2, 9)


def export_with_torchscript(*args: Any, **kwargs: Any) -> Any:
    """`torch.onnx.export` as it was before torch 2.9. The oldest versions lack the switch."""
    if defaults_to_dynamo():
        kwargs.setdefault("dynamo", False)
    return torch.onnx.export(*args, **kwargs)


class _TorchForSerializer:
    def __init__(self) -> None:
        self.onnx = SimpleNamespace(export=self._export)
        self._announced = False

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def _export(self, *args: Any, **kwargs: Any) -> Any:
        if not self._announced:
            self._announced = True
            logger.info(
                "mla-toolkit: exporting with torch's TorchScript exporter, since mlagents cannot"
                f" use the default one of torch {torch.__version__}."
            )
        return export_with_torchscript(*args, **kwargs)


def install() -> None:
    """Apply the patch where it is needed. A second call does nothing."""
    if defaults_to_dynamo() and model_serialization.torch is torch:
        model_serialization.torch = _TorchForSerializer()
