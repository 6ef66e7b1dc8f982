"""The checksum of TensorBoard's records, a masked CRC-32C, for many short records at once.

A CRC is linear: it is the XOR of a term for each byte, by its value and its distance from the end,
and of a term for the length. So tables replace the loop over bytes.
"""

import functools

import numpy as np

LONGEST = 256  # bytes
_POLYNOMIAL, _MASK = np.uint32(0x82F63B78), np.uint32(0xA282EAD8)


def checksums(octets: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    of_bytes, of_lengths = _terms()
    lengths = ends - starts
    distances = np.arange(lengths.max(initial=0))
    values = octets.take(ends[:, None] - 1 - distances, mode="clip")
    values[distances >= lengths[:, None]] = 0
    crc = ~(np.bitwise_xor.reduce(of_bytes[distances, values], axis=1) ^ of_lengths[lengths])
    return ((crc >> 15) | (crc << 17)) + _MASK


@functools.cache
def _terms() -> tuple[np.ndarray, np.ndarray]:
    table = np.arange(256, dtype=np.uint32)
    for _ in range(8):
        table = np.where(table & 1, (table >> 1) ^ _POLYNOMIAL, table >> 1)
    rows = [np.append(table, np.uint32(0xFFFFFFFF))]  # the last column follows the initial value
    for _ in range(LONGEST):
        rows.append(table[rows[-1] & 0xFF] ^ (rows[-1] >> 8))
    terms = np.array(rows)
    return terms[:, :-1], terms[:, -1]
