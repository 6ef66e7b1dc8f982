"""Observation statistics that start from the data and do not drift in float32."""

import numpy as np
import torch
from mlagents.trainers.torch_entities.encoders import Normalizer
from mlagents.trainers.torch_entities.networks import NetworkBody


def normalizers(body: NetworkBody) -> list[Normalizer | None]:
    """One entry for each sensor."""
    return [getattr(processor, "normalizer", None) for processor in body.processors]


class RunningMoments:
    """Updates one of stock's normalizers in place, from totals kept in float64."""

    def __init__(self, normalizer: Normalizer) -> None:
        self._normalizer = normalizer
        self._count = -1
        self._mean = self._squares = np.zeros(0)

    def update(self, rows: np.ndarray) -> None:
        normalizer = self._normalizer
        if self._count != int(normalizer.normalization_steps):  # new, or loaded from a checkpoint
            self._count = int(normalizer.normalization_steps)
            self._mean = normalizer.running_mean.cpu().numpy().astype(np.float64)
            self._squares = normalizer.running_variance.cpu().numpy().astype(np.float64)
        rows = rows.astype(np.float64)
        if self._count == 1:
            # Stock starts from one made-up sample at zero, which swamps a sensor far from zero.
            self._mean = rows.mean(axis=0)
        self._count += len(rows)
        offsets = rows - self._mean
        self._mean = self._mean + offsets.sum(axis=0) / self._count
        self._squares = self._squares + (offsets * (rows - self._mean)).sum(axis=0)
        normalizer.running_mean.copy_(torch.from_numpy(self._mean))
        normalizer.running_variance.copy_(torch.from_numpy(self._squares))
        normalizer.normalization_steps.fill_(self._count)
