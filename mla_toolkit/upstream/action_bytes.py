"""Agents' actions as the bytes of a ListAgentActionProto. Protobuf reads these far faster than it
takes numbers from Python, one by one."""

import functools

import numpy as np

# Each field's first byte: its number in mlagents' .proto files, and that a length follows.
_ACTION, _ALL_AS_FLOATS, _CONTINUOUS, _DISCRETE = (number << 3 | 2 for number in (1, 1, 6, 7))
_SHIFTS = np.arange(0, 35, 7, dtype=np.uint32)  # every integer gets five bytes, which is allowed
_MORE = np.array([0x80] * 4 + [0], np.uint32)


def action_bytes(continuous: np.ndarray, discrete: np.ndarray) -> bytes:
    """Both are [agents, actions]."""
    floats = np.concatenate([continuous, discrete], axis=1).astype("<f4", order="C").view(np.uint8)
    template, places = _layout(continuous.shape[1], discrete.shape[1])
    rows = template.repeat(len(floats), axis=0)
    rows[:, places[0]] = floats
    rows[:, places[1]] = floats[:, : 4 * continuous.shape[1]]
    if discrete.size:
        septets = discrete.astype(np.uint32)[..., None] >> _SHIFTS & 0x7F | _MORE
        rows[:, places[2]] = septets.reshape(len(rows), -1)
    return rows.tobytes()


@functools.cache
def _layout(continuous: int, discrete: int) -> tuple[np.ndarray, list[slice]]:
    """One agent's bytes with its numbers blank, and where those go."""
    sizes = {
        _ALL_AS_FLOATS: 4 * (continuous + discrete),
        _CONTINUOUS: 4 * continuous,
        _DISCRETE: len(_SHIFTS) * discrete,
    }
    body, ends = b"", []
    for field, size in sizes.items():
        body += _header(field, size) + bytes(size)
        ends.append((len(body), size))
    header = _header(_ACTION, len(body))
    places = [slice(len(header) + end - size, len(header) + end) for end, size in ends]
    return np.frombuffer(header + body, np.uint8)[None], places


def _header(field: int, size: int) -> bytes:
    header = [field]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])
