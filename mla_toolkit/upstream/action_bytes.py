"""A step's message to Unity, written straight as bytes. Protobuf takes far longer to build it."""

import functools
from collections.abc import Mapping

import numpy as np

_ACTION, _ALL_AS_FLOATS, _CONTINUOUS, _DISCRETE = 1, 1, 6, 7  # fields in mlagents' .proto files
_RL_INPUT, _AGENT_ACTIONS, _SIDE_CHANNEL, _KEY, _VALUE = 1, 1, 5, 1, 2
_SHIFTS = np.arange(0, 35, 7, dtype=np.uint32)  # every integer gets five bytes, which is allowed
_MORE = np.array([0x80] * 4 + [0], np.uint32)


def step_bytes(actions: Mapping[str, bytes], side_channel: bytes | bytearray) -> bytes:
    """A UnityInputProto, from each behavior's `action_bytes`. With no command, it is a step."""
    fields = [
        delimited(_AGENT_ACTIONS, delimited(_KEY, name.encode()) + delimited(_VALUE, listed))
        for name, listed in actions.items()
    ]
    if side_channel:
        fields.append(delimited(_SIDE_CHANNEL, bytes(side_channel)))
    return delimited(_RL_INPUT, b"".join(fields))


def action_bytes(continuous: np.ndarray, discrete: np.ndarray) -> bytes:
    """A ListAgentActionProto. Both are [agents, actions]."""
    floats = np.concatenate([continuous, discrete], axis=1) if discrete.size else continuous
    floats = np.ascontiguousarray(floats, "<f4").view(np.uint8)
    template, places = _layout(continuous.shape[1], discrete.shape[1])
    rows = template.repeat(len(floats), axis=0)
    rows[:, places[0]] = floats
    if continuous.size:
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
        body += delimited(field, bytes(size))
        ends.append((len(body), size))
    row = delimited(_ACTION, body)
    start = len(row) - len(body)
    places = [slice(start + end - size, start + end) for end, size in ends]
    return np.frombuffer(row, np.uint8)[None], places


def delimited(field: int, content: bytes) -> bytes:
    """A field that holds a message or packed numbers."""
    return _header(field, len(content)) + content


@functools.lru_cache(maxsize=256)
def _header(field: int, size: int) -> bytes:
    header = [field << 3 | 2]
    while size > 0x7F:
        header.append(size & 0x7F | 0x80)
        size >>= 7
    return bytes([*header, size])
