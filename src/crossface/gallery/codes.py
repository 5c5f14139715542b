"""8-bit codes of templates and probes, and the pairs that they shortlist.

Vectors are cut into chunks of 128 values, each scaled to a length of at most 181 = √(2¹⁵). By
Cauchy–Schwarz two chunks' product then fits in 16 bits, so it can be summed in 16-bit lanes that
wrap around on the way. That gives AVX2 four times the products per instruction of float32.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from crossface.arrays import Floats, Indices
from crossface.gallery.code_scan import CHUNK, PROBES, SUPPORTED, TEMPLATES, scan
from crossface.jit import compiled

_LENGTH = 175  # Rounding adds at most √128 / 2, under 6.
# The instruction multiplies unsigned by signed bytes, and adds two products in 16 bits. Templates
# are stored plus 128, and 2 × 255 × 63 fits.
_LARGEST_TEMPLATE, _LARGEST_PROBE, _OFFSET = 127, 63, 128


@dataclass(frozen=True, eq=False)
class Coded:
    """Vectors as integers, in the order that the scan reads them.

    Attributes:
        scales: For each chunk, the value of one integer step.
        length: An upper bound on the length of a vector, and of its code.
        error: An upper bound on the distance from a vector to its code.
    """

    n_vectors: int
    codes: Indices
    scales: Floats
    length: Floats
    error: Floats


def encode_templates(templates: Floats) -> Coded | None:
    """Templates' codes, with one scale for a chunk of them all.

    None if the processor can't run the scan, or if a template isn't finite.
    """
    if not SUPPORTED:
        return None
    least = _least_scales(templates, _LARGEST_TEMPLATE)
    if not np.isfinite(least).all():
        return None
    scales = least.max(axis=0)
    whole, length, error = _quantise(templates, np.tile(scales, (len(least), 1)), TEMPLATES)
    pairs = (whole.view(np.uint8) + np.uint8(_OFFSET)).view(np.uint16)
    return Coded(len(templates), _interleave(pairs, TEMPLATES), scales, length.max(), error.max())


def encode_probes(probes: Floats) -> Coded:
    """Probes' codes, each with its own scales."""
    scales = _least_scales(probes, _LARGEST_PROBE)
    whole, length, error = _quantise(probes, scales, PROBES)
    # A chunk ends with the sum's starting value, which cancels the templates' offset.
    starts = (-_OFFSET * whole.sum(axis=2, keepdims=True)).astype(np.uint16)
    # Each 16-bit word is stored twice, because AVX2 can broadcast 32 bits as it loads them.
    words = np.concatenate([whole.view(np.uint16), starts], axis=2).astype(np.uint32) * 0x10001
    scales = np.vstack([scales, scales[:1].repeat(len(whole) - len(probes), axis=0)])
    return Coded(
        len(probes), _interleave(words, PROBES), _interleave(scales, PROBES), length, error
    )


def shortlist(probes: Coded, templates: Coded, floors: Floats, room: int) -> Indices | None:
    """Every (probe, template) whose score could reach the probe's floor. None if over `room`."""
    # |p·t − p̂·t̂| ≤ |p| |t − t̂| + |p − p̂| |t̂|, and the last term covers float32's rounding.
    slack = probes.length * (templates.error + 1e-3 * templates.length)
    slack += probes.error * templates.length
    limits = np.full(len(slack), np.inf, np.float32)
    limits[: len(floors)] = floors - slack[: len(floors)]
    pairs = np.empty((room, 2), np.int64)
    weights = probes.scales * templates.scales[:, None]
    n_pairs = scan(probes.codes, templates.codes, templates.n_vectors, weights, limits, pairs)
    return pairs[:n_pairs] if n_pairs >= 0 else None


def _interleave(rows: NDArray[Any], group: int) -> NDArray[Any]:
    """Rows in groups, with the place in the group as the last axis."""
    return np.moveaxis(rows.reshape(-1, group, *rows.shape[1:]), 1, -1).copy()


@compiled(fastmath={"reassoc"}, error_model="numpy")
def _least_scales(vectors: Floats, largest: int) -> Floats:
    """For each chunk of each vector, the finest scale that keeps its code within bounds."""
    scales = np.empty((len(vectors), -(-vectors.shape[1] // CHUNK)), np.float32)
    # The peak is found on the floats' bits, which sort the same way and let the loop vectorise.
    bits, peak = vectors.view(np.uint32), np.empty(1, np.uint32)
    for i, c in np.ndindex(scales.shape):
        chunk, chunk_bits = vectors[i, c * CHUNK :][:CHUNK], bits[i, c * CHUNK :][:CHUNK]
        squares, highest = np.float32(0), np.uint32(0)
        for j in range(len(chunk)):
            squares += chunk[j] * chunk[j]
            highest = max(highest, np.uint32(chunk_bits[j] & 0x7FFFFFFF))
        peak[0] = highest
        scales[i, c] = (
            np.maximum(squares**0.5 / _LENGTH, peak.view(np.float32)[0] / largest) + 1e-15
        )
    return scales


@compiled(fastmath={"reassoc"}, error_model="numpy")
def _quantise(vectors: Floats, scales: Floats, group: int) -> tuple[Indices, Floats, Floats]:
    """Codes, with zeros up to whole chunks and groups, and each vector's length and error."""
    n_rows = -(-len(vectors) // group) * group
    whole = np.zeros((n_rows, scales.shape[1], CHUNK), np.int8)
    lengths, errors = np.zeros(n_rows), np.zeros(n_rows)
    for i, c in np.ndindex(scales.shape):
        chunk, scale, code = vectors[i, c * CHUNK :][:CHUNK], scales[i, c], whole[i, c]
        squares, lost = np.float32(0), np.float32(0)
        for j in range(len(chunk)):
            rounded = np.rint(chunk[j] / scale)
            code[j] = rounded
            squares += chunk[j] * chunk[j]
            lost += (chunk[j] - rounded * scale) ** 2
        lengths[i] += squares
        errors[i] += lost
    return whole, np.sqrt(lengths) + np.sqrt(errors), np.sqrt(errors)
