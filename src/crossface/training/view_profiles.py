"""Learn what each view's images look like. It needs no labels."""

from collections.abc import Mapping
from functools import partial
from itertools import chain, combinations

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.features.extractors import extractors_of
from crossface.features.records import vectors_of
from crossface.features.store import FeatureStore
from crossface.features.traits import STRANGENESS, Texture, Tone
from crossface.learners.held_out import subject_folds
from crossface.learners.projection import Center, LowRank, Projection, Scale
from crossface.model.calibration import N_FOLDS
from crossface.model.encoder import Embedding
from crossface.model.model import Model
from crossface.model.view_classifier import Profile, ViewClassifier, log_lengths

_MOST_IMAGES = 400
_RANK = 32
_FEATURE_WIDTH = 512
# Views are told apart only if fewer of their held-out images than this are taken for each other's.
_MOST_CONFUSED = 0.1
_USUAL_SHARE = 0.95
# The z-score past which an image is unfamiliar.
_LIMIT = 4.5

_Inputs = Mapping[str, tuple[Embedding, ...]]


def fit_view_classifier(model: Model, store: FeatureStore) -> ViewClassifier | None:
    """The classifier of a model's views, fitted on its usable training images."""
    if store.locator is None:
        return None
    order = np.random.default_rng(0).permutation(len(store))
    drawn = [order[store.dataset.views[order] == view][:_MOST_IMAGES] for view in model.views]
    store = store.take(np.sort(np.concatenate(drawn)))
    inputs = [_shared_inputs(model)]
    traits = {}
    if not store.saved:
        textures = {view: Texture.beside(each.features) for view, each in model.encoders.items()}
        store.extract(
            {v: [each.traits, Tone(), *textures[v]] for v, each in model.encoders.items()}
        )
        store = store.take(store.usable)
        if all(textures.values()):
            inputs.insert(0, {view: (Embedding(each[0], 0),) for view, each in textures.items()})
        for view, encoder in model.encoders.items():
            own = store.in_view(view).vectors(encoder.traits)[0]
            traits[view] = tuple(np.quantile(own[:, :STRANGENESS], _USUAL_SHARE, axis=0).tolist())
    profiles, (confused, *_) = zip(*(_fit(each, store) for each in inputs), strict=True)
    tone = None
    if not store.saved and len(set(inputs[0].values())) > 1:
        tone, by_tone = _fit(dict.fromkeys(model.views, (Embedding(Tone(), 0),)), store)
        # Preparing a view can make it look like the gallery's, and then its tone tells them apart.
        confused = np.minimum(confused, by_tone)
    confusable = frozenset(
        frozenset((model.views[i], model.views[j]))
        for i, j in combinations(range(len(model.views)), 2)
        if confused[i, j] + confused[j, i] > 2 * _MOST_CONFUSED
    )
    return ViewClassifier(profiles, _LIMIT, confusable, traits, tone)


def _shared_inputs(model: Model) -> _Inputs:
    """For each view, its embedding and the features of the channels that every view uses."""
    used = np.all([[c.weight for c in each.channels] for each in model.encoders.values()], axis=0)
    shared = {}
    for view, encoder in model.encoders.items():
        features = [each.feature for each, kept in zip(encoder.channels, used, strict=True) if kept]
        features += [encoder.embedding.feature] if encoder.embedding else []
        parts = (extractors_of([each]) if each.is_trainable else [each] for each in features)
        shared[view] = tuple(Embedding(f, _FEATURE_WIDTH) for f in dict.fromkeys(chain(*parts)))
    return shared


def _fit(inputs: _Inputs, store: FeatureStore) -> tuple[Profile, Floats]:
    """A profile, and the share of each view's held-out images that lie nearer each other view."""
    views = tuple(inputs)
    parts = [store.in_view(view) for view in views]
    vectors = {view: partial(vectors_of, p.records) for view, p in zip(views, parts, strict=True)}
    rows = np.vstack([np.hstack([each.rows(vectors[v]) for each in inputs[v]]) for v in views])
    codes = np.repeat(np.arange(len(views)), [len(part) for part in parts])
    folds = np.concatenate([_folds(part) for part in parts])
    held_out = np.empty((len(rows), len(views)))
    for fold in np.unique(folds):
        whitening = _whitening(rows[folds != fold], codes[folds != fold], views)
        for code, view in enumerate(views):
            whitened = whitening.transform(rows[folds == fold], view)
            held_out[folds == fold, code] = log_lengths(whitened)
    usual, confusion = {}, []
    for code, view in enumerate(views):
        own = held_out[codes == code]
        # Few images understate how far new ones stray.
        deviation = np.hypot(own[:, code].std() * (1 + 5 / len(own)), 0.05)
        usual[view] = float(own[:, code].mean()), float(deviation)
        confusion.append((own < own[:, [code]]).mean(axis=0))
    return Profile(inputs, _whitening(rows, codes, views), usual), np.array(confusion)


def _folds(part: FeatureStore) -> Indices:
    """Each image's fold. A subject's images stay together, unless that leaves a single fold."""
    subjects, folds = part.dataset.subjects, np.zeros(len(part), np.intp)
    if "" in subjects or len(set(subjects)) < 2:
        # Without labels, neighbours in the list may be frames of one person.
        subjects = np.arange(len(part)) * N_FOLDS // len(part)
    for k, (_, test) in enumerate(subject_folds(subjects, min(N_FOLDS, len(set(subjects))))):
        folds[test] = k
    return folds


def _whitening(rows: Floats, codes: Indices, views: tuple[str, ...]) -> Projection:
    """Standardise each column, then damp the leading axes of the pooled covariance."""
    means = np.array([rows[codes == code].mean(axis=0) for code in range(len(views))])
    residuals = rows - means[codes]
    residuals /= np.sqrt(len(views) * np.bincount(codes)[codes, None], dtype=rows.dtype)
    variances = np.square(residuals).sum(axis=0)
    factors = (variances + 0.05 * variances.mean() + 1e-12) ** -0.5
    residuals *= factors
    values, vectors = np.linalg.eigh(residuals @ residuals.T)
    rank = min(_RANK, rows.shape[1])
    values, vectors = np.maximum(values[-rank:], 1e-6), vectors[:, -rank:]
    axes = residuals.T @ vectors / np.sqrt(values)
    centres = {view: Center(mean) for view, mean in zip(views, means, strict=True)}
    return Projection((centres, Scale(factors), LowRank(axes, (1 + values) ** -0.5 - 1)), views)
