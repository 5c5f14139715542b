"""8-bit codes of templates and probes, and the pairs that they shortlist.

Vectors are cut into chunks of 128 values, each scaled to a length of at most 181 = √(2¹⁵). By
Cauchy–Schwarz two chunks' product then fits in 16 bits, so it can be summed in 16-bit lanes that
wrap around on the way. That gives AVX2 four times the products per instruction of float32.
"""

from dataclasses import dataclass

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.gallery.code_scan import CHUNK, PROBES, TEMPLATES, scan

_LENGTH = 175  # Rounding adds at most √128 / 2, under 6.
# The instruction multiplies unsigned by signed bytes, and adds two products in 16 bits. Templates
# are stored plus 128, and 2 × 255 × 63 fits.
_LARGEST_TEMPLATE, _LARGEST_PROBE, _OFFSET = 127, 63, 128


@dataclass(frozen=True, eq=False)
class Coded:
    """Vectors as integers, in the order that the scan reads them.

    Attributes:
        scales: What a unit of each chunk is worth.
        length: At least the length of a vector, or of its code.
        error: At least the distance from a vector to its code.
    """

    n_vectors: int
    codes: Indices
    scales: Floats
    length: Floats
    error: Floats


def encode_templates(templates: Floats) -> Coded | None:
    """Templates' codes, with one scale for a chunk of them all. None if any isn't finite."""
    if not np.isfinite(templates).all():
        return None
    whole, scales, length, error = _quantise(templates, TEMPLATES, _LARGEST_TEMPLATE, shared=True)
    pairs = (whole + _OFFSET).astype(np.uint8).view(np.uint16)
    codes = pairs.reshape(-1, TEMPLATES, *pairs.shape[1:]).transpose(0, 2, 3, 1)
    return Coded(len(templates), codes.copy(), scales[0], length.max(), error.max())


def encode_probes(probes: Floats) -> Coded:
    """Probes' codes, each with its own scales."""
    whole, scales, length, error = _quantise(probes, PROBES, _LARGEST_PROBE, shared=False)
    pairs = whole.astype(np.int8).view(np.uint16)
    # A chunk ends with the sum's starting value, which cancels the templates' offset.
    starts = (-_OFFSET * whole.sum(axis=2, keepdims=True)).astype(np.int32).astype(np.uint16)
    # Doubled into 32 bits, a word is spread over a register by the load alone.
    words = np.concatenate([pairs, starts], axis=2).astype(np.uint32) * 0x10001
    codes = words.reshape(-1, PROBES, *words.shape[1:]).transpose(0, 2, 3, 1)
    return Coded(len(probes), codes.copy(), scales, length, error)


def shortlist(probes: Coded, templates: Coded, floors: Floats, room: int) -> Indices | None:
    """Every (probe, template) whose score could pass the probe's floor. None if over `room`."""
    # |p·t − p̂·t̂| ≤ |p| |t − t̂| + |p − p̂| |t̂|, and the last term covers float32's rounding.
    slack = probes.length * (templates.error + 1e-3 * templates.length)
    slack += probes.error * templates.length
    limits = np.full(len(slack), np.inf, np.float32)
    limits[: len(floors)] = floors - slack[: len(floors)]
    pairs = np.empty((room, 2), np.int64)
    weights = (probes.scales * templates.scales).reshape(-1, PROBES, len(templates.scales))
    weights = np.ascontiguousarray(weights.transpose(0, 2, 1))
    n_pairs = scan(probes.codes, templates.codes, templates.n_vectors, weights, limits, pairs)
    return pairs[:n_pairs] if n_pairs >= 0 else None


def _quantise(
    vectors: Floats, group: int, largest: int, *, shared: bool
) -> tuple[Floats, Floats, Floats, Floats]:
    padded = np.pad(vectors, ((0, -len(vectors) % group), (0, -vectors.shape[1] % CHUNK)))
    chunks = padded.reshape(len(padded), -1, CHUNK)
    over = (0, 2) if shared else 2
    lengths = np.sqrt(np.vecdot(chunks, chunks))[..., None]
    scales = np.maximum(
        lengths.max(over, keepdims=True) / _LENGTH,
        np.abs(chunks).max(over, keepdims=True) / largest,
    ).clip(min=1e-15)
    whole = np.rint(chunks / scales)
    lost = (chunks - whole * scales).reshape(padded.shape)
    error = np.sqrt(np.vecdot(lost, lost))
    return whole, scales[..., 0], np.sqrt(np.vecdot(padded, padded)) + error, error
