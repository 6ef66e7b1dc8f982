"""Observations as each version of the Unity package puts them on the wire."""

import io
import re

import numpy as np
from mlagents_envs.communicator_objects.observation_pb2 import PNG, ObservationProto
from PIL import Image

from mla_toolkit.config.mock_options import sends_png
from mla_toolkit.config.package_versions import scrambles_raw_images
from mla_toolkit.specs import ObservationSpec, SensorKind


class SensorWriter:
    def __init__(self, sensor: ObservationSpec, package_version: str) -> None:
        image = sensor.kind is SensorKind.IMAGE
        self._png = sends_png(sensor)
        self._pixel_major = image and (
            sensor.channels_last or scrambles_raw_images(package_version)
        )
        self._header = ObservationProto(
            name=sensor.name,
            shape=sensor.shape,
            dimension_properties=sensor.dimension_properties,
            observation_type=int(sensor.goal),
        )
        self._frames = 1
        if self._png:
            self._header.compression_type = PNG
            channels = sensor.shape[-1 if sensor.channels_last else 0]
            self._frames = _stacked_frames(sensor.name, channels)
            if self._frames > 1:
                self._header.compressed_channel_mapping.extend(_mapping(self._frames, channels))

    def write(self, values: np.ndarray, observation: ObservationProto) -> None:
        observation.CopyFrom(self._header)
        if self._png:
            observation.compressed_data = b"".join(map(_pngs, np.split(values, self._frames)))
        else:
            ordered = values.transpose(1, 2, 0) if self._pixel_major else values
            observation.float_data.data.extend(ordered.ravel().tolist())


def _stacked_frames(name: str, channels: int) -> int:
    stacking = re.match(r"StackingSensor_size([1-9]\d{0,3})_", name)
    return int(stacking[1]) if stacking and channels % int(stacking[1]) == 0 else 1


def _mapping(frames: int, channels: int) -> list[int]:
    """Which channel each PNG plane belongs to. Equal numbers are averaged, and -1 is dropped."""
    depth = channels // frames
    planes = [0, 0, 0] if depth == 1 else [*range(depth), *[-1] * (-depth % 3)]
    return [-1 if at < 0 else at + frame * depth for frame in range(frames) for at in planes]


def _pngs(frame: np.ndarray) -> bytes:
    """RGB PNGs, one after another. Grey is sent as three equal planes."""
    planes = np.rint(np.clip(frame, 0, 1) * 255).astype(np.uint8)
    if len(planes) == 1:
        planes = planes.repeat(3, axis=0)
    elif spare := -len(planes) % 3:
        planes = np.pad(planes, ((0, spare), (0, 0), (0, 0)))
    encoded = io.BytesIO()
    for first in range(0, len(planes), 3):
        picture = Image.fromarray(planes[first : first + 3].transpose(1, 2, 0))
        picture.save(encoded, format="PNG", compress_level=1)
    return encoded.getvalue()
