"""Compressed observations, with the values that stock gives them."""

import io

import mlagents_envs
import numpy as np
from mlagents_envs import rpc_utils
from PIL import Image

_DECODES_CHANNELS_LAST = mlagents_envs.__version__.startswith("0.")
_AS_THEY_COME = (), (0, 1, 2)  # mappings that leave red, green and blue where they are


def decode_png(data: bytes, channels: int, mapping: list[int]) -> np.ndarray:
    """To (C, H, W), on any version of mlagents-envs."""
    if channels == 3 and tuple(mapping) in _AS_THEY_COME and data.rfind(rpc_utils.PNG_HEADER) == 0:
        # An ordinary camera. Stock would copy its floats five times over.
        picture = Image.open(io.BytesIO(data))
        if picture.mode == "RGB":
            planes = np.asarray(picture).transpose(2, 0, 1).astype(np.float32, order="C")
            planes /= 255
            return planes
    image = rpc_utils.process_pixels(data, channels, mapping)
    return np.moveaxis(image, -1, 0) if _DECODES_CHANNELS_LAST else image
