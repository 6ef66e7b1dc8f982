import io

import numpy as np
import pytest
from mlagents_envs import rpc_utils
from PIL import Image

from mla_toolkit.upstream.png import decode_png


def png(seed, bands=3):
    pixels = np.random.default_rng(seed).integers(256, size=(9, 30, bands), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return file.getvalue()


@pytest.mark.parametrize(
    ("data", "channels", "mapping", "by_stock"),
    [
        (png(0), 3, [], False),
        (png(0), 3, [0, 1, 2], False),
        (png(0), 3, [2, 1, 0], True),
        (png(0), 1, [], True),
        (png(0), 2, [], True),
        (png(0, bands=4), 3, [], True),
        (png(0) + png(1), 3, [], True),
        (png(0) + png(1), 6, [], True),
    ],
    ids=lambda value: "png" if isinstance(value, bytes) else str(value),
)
def test_the_values_are_stocks_to_the_last_bit(monkeypatch, data, channels, mapping, by_stock):
    expected, calls = rpc_utils.process_pixels(data, channels, mapping), []
    original = rpc_utils.process_pixels
    monkeypatch.setattr(rpc_utils, "process_pixels", lambda *a: calls.append(a) or original(*a))
    got = decode_png(data, channels, mapping)
    np.testing.assert_array_equal(got, expected)
    assert (got.dtype, bool(calls)) == (expected.dtype, by_stock)


def test_a_picture_that_is_cut_short_is_refused():
    with pytest.raises(OSError, match="truncated"):
        decode_png(png(0)[:200], 3, [])
