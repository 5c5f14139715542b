"""The local class-sparsity supervised encoder (Majumdar, Singh and Vatsa, 2017)."""

from typing import Any

import numpy as np
from scipy import sparse

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.learners.descent import lbfgs
from crossface.learners.projection import Center, PatchLayer, Projection, Step
from crossface.learners.rows import as_rows, encode_labels
from crossface.memory import require_memory

_SHRINK_PER_LAYER = (0.5, 0.5)
_SMOOTHING = 1e-6  # keeps the norm differentiable where a unit is silent
_TOLERANCE = 1e-3
_SPARSITY = 0.1  # λ, for patches scaled to unit variance


def fit_encoder(patches: Any, subjects: Any, seed: int = 0, *, max_iter: int = 20) -> Projection:
    """Train a two-layer autoencoder for each patch position. Each layer halves the width.

    A layer minimises `‖X − tanh(X W) W'‖² + λ Σ_subjects ‖X_subject W‖₂,₁`, which asks all of a
    subject's images to use the same few units.

    Args:
        patches: (n_samples, n_patches, patch_size).
        subjects: Each sample's subject.
        seed: The seed of the first weights.
        max_iter: The most iterations for each layer.

    Returns:
        The projection, for any view, from `patches.reshape(n_samples, -1)` to the code.
    """
    shape = np.shape(patches)
    if len(shape) != 3 or 0 in shape:
        raise InputError(f"patches has shape {shape}; pass (samples, patches, values a patch)")
    X = as_rows(np.reshape(patches, (shape[0], -1)), "patches")
    codes = encode_labels(subjects, len(X), "subjects")[1]
    require_memory(8 * X.nbytes, f"an encoder for {len(X):,} images", "train on fewer images")
    random = np.random.default_rng(seed)
    steps: list[Step] = [Center(X.mean(axis=0))]
    for share in _SHRINK_PER_LAYER:
        X = steps[-1](X)
        unit = float(X.std()) or 1.0
        inputs = np.ascontiguousarray(X.reshape(*shape[:2], -1).swapaxes(0, 1)) / unit
        n_hidden = max(round(share * inputs.shape[2]), 1)
        weights = _fit_layer(inputs, codes, n_hidden, max_iter, random)
        steps.append(PatchLayer(weights / unit))
    return Projection(tuple(steps))


def _fit_layer(
    X: Floats, subjects: Indices, n_hidden: int, max_iter: int, random: np.random.Generator
) -> Floats:
    # Small weights start tanh in its linear range, and their transpose roughly undoes them.
    axes = np.linalg.qr(random.normal(size=(X.shape[2], n_hidden)))[0]
    first = np.stack([np.broadcast_to(k * axes, (len(X), *axes.shape)) for k in (0.5, 2.0)])

    def objective(point: Floats) -> tuple[float, Floats]:
        value, gradient = layer_loss(point.reshape(first.shape), X, subjects, _SPARSITY)
        return value, gradient.ravel()

    point = lbfgs(objective, first.astype(X.dtype).ravel(), max_iter, _TOLERANCE).point
    encoder: Floats = point.reshape(first.shape)[0]
    return encoder


def layer_loss(
    weights: Floats, X: Floats, subjects: Indices, sparsity: float
) -> tuple[float, Floats]:
    """One layer's loss and gradient, for `X` of (patches, samples, values).

    `weights` stacks the encoder W and the transposed decoder, each (patches, values, units).
    """
    encoder, decoder = weights
    drive = X @ encoder
    code = np.tanh(drive)
    error = code @ decoder.swapaxes(1, 2) - X
    members = sparse.csr_array((np.ones(len(subjects), X.dtype), (subjects, range(len(subjects)))))
    norms = np.sqrt(np.stack([members @ patch for patch in drive**2]) + _SMOOTHING)
    value = np.square(error).sum(dtype=np.float64) + sparsity * norms.sum(dtype=np.float64)
    by_drive = 2 * (error @ decoder) * (1 - code**2) + sparsity * drive / norms[:, subjects]
    return float(value), np.stack([X.swapaxes(1, 2) @ by_drive, 2 * error.swapaxes(1, 2) @ code])
