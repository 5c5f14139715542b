import numpy as np
import pytest
from numpy.testing import assert_allclose

from crossface.errors import InputError
from crossface.learners.lcsse import fit_encoder, layer_loss
from crossface.learners.projection import Projection
from tests.learners.samples import central_differences

SUBJECTS = np.repeat(np.arange(20), 3)


def patches(seed=0):
    """Three patches of 16 values, each of which varies along only three directions."""
    world, random = np.random.default_rng(9), np.random.default_rng(seed)
    causes = random.normal(size=(20, 3, 3))[SUBJECTS] + 0.2 * random.normal(size=(60, 3, 3))
    clean = np.einsum("npc,pcv->npv", causes, world.normal(size=(3, 3, 16)))
    return (clean + 0.5 * random.normal(size=clean.shape)).astype(np.float32)


def test_the_loss_is_the_literal_one_and_the_gradient_matches_finite_differences():
    random = np.random.default_rng(0)
    X, weights = random.normal(size=(2, 5, 4)), random.normal(size=(2, 2, 4, 3))
    subjects = np.array([0, 1, 0, 2, 1])

    def literal(weights):
        return sum(
            np.sum((rows - np.tanh(rows @ W) @ decoder.T) ** 2)
            + 0.3 * sum(np.linalg.norm(rows[subjects == s] @ W, axis=0).sum() for s in range(3))
            for rows, W, decoder in zip(X, *weights, strict=True)
        )

    value, gradient = layer_loss(weights, X, subjects, 0.3)
    assert value == pytest.approx(literal(weights), rel=1e-5)
    assert_allclose(gradient, central_differences(literal, weights), atol=1e-3)


def test_training_makes_the_code_hold_more_of_new_patches():
    new = patches(seed=1).reshape(60, -1)

    def unexplained(max_iter):
        code = fit_encoder(patches(), SUBJECTS, max_iter=max_iter).transform(new, "photo")
        assert code.shape == (60, 3 * 4)
        return np.linalg.lstsq(np.column_stack([code, np.ones(60)]), new)[1].sum()

    assert unexplained(20) < 0.7 * unexplained(0)


def test_the_encoder_is_seeded_free_of_units_and_can_be_stored():
    rows = patches().reshape(60, -1)
    code = fit_encoder(patches(), SUBJECTS, 1).transform(rows)
    scaled = Projection.from_arrays(*fit_encoder(256 * patches(), SUBJECTS, 1).to_arrays())
    assert code.dtype == np.float32
    assert_allclose(scaled.transform(256 * rows), code, atol=1e-4)
    assert not np.allclose(fit_encoder(patches(), SUBJECTS, 2).transform(rows), code)


def test_rows_that_are_not_patches_are_refused():
    with pytest.raises(InputError, match="shape"):
        fit_encoder(np.ones((60, 48)), SUBJECTS)
