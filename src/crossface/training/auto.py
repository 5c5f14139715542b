"""The default method: several channels, each whitened, fused into one template."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.features.extractors import Feature, Layer
from crossface.features.names import default_channels
from crossface.features.preparations import PLAIN, Preparation
from crossface.features.store import FeatureStore
from crossface.learners.projection import Projection
from crossface.learners.steps import Center
from crossface.model.encoder import Channel, Encoder, condition
from crossface.model.model import Model
from crossface.model.normaliser import Normaliser
from crossface.training.cross_validation import by_view, learnt_vectors
from crossface.training.degradation import copies_in
from crossface.training.folds import Roster
from crossface.training.fusion import Whitening, choose_fusion, prior_fusion
from crossface.training.plan import MAX_EMBEDDING_SIZE, Plan, check_enough_people, roster_of
from crossface.training.preparation import choose_preparations
from crossface.training.priors import priors_of
from crossface.training.unpaired import (
    describe_unpaired,
    guess_subjects,
    limit_unlabelled,
    unlike_the_pairs,
)
from crossface.training.whitening import fit_whitening

MAX_TEMPLATE_VALUES = 8192

# Choices are made on a sample this large; the channels are then fitted on everything.
_CHOOSING_SUBJECTS = 1000
_CHOOSING_IMAGES = 2400
_CHOOSING_UNPAIRED = 200
_CONSTANT = 1e-8

_Fusion = Mapping[str, Mapping[Whitening, float]]


@dataclass(frozen=True, eq=False)
class _ChannelPlan:
    """A channel yet to be fitted, with each view's feature and weight."""

    features: Mapping[str, Feature]
    weights: Mapping[str, float]
    matrix: Floats
    total: float
    ridge: float | None


def plan_auto(store: FeatureStore, views: tuple[str, ...], asked: Sequence[Feature]) -> Plan:
    """Choose preparations, ridges and weights on a store's samples."""
    if any(feature.is_trainable for feature in asked):
        raise InputError("auto can't use lcsse; name a method too, such as hda")
    if store.widths_differ:
        raise InputError(
            f"the views of {store.source} differ in width; use --method mcm2l or kmcm2l"
        )
    if store.saved:
        features, preparations = list(asked or store.saved.values()), dict.fromkeys(views, PLAIN)
    else:
        features = default_channels(asked)
        preparations = choose_preparations(limit_unlabelled(store)[0], views, _first_pass(features))
    prepared = [{v: feature.prepared(preparations[v]) for v in views} for feature in features]
    return _plan_channels(views, features, preparations, store, prepared)


def _plan_channels(
    views: tuple[str, ...],
    features: Sequence[Feature],
    preparations: Mapping[str, Preparation],
    store: FeatureStore,
    prepared: Sequence[Mapping[str, Feature]],
) -> Plan:
    store, notes = limit_unlabelled(store)
    store.extract({view: [each[view] for each in prepared] for view in views})
    store = store.take(store.usable)
    roster = roster_of(store, views)

    matrices = [by_view(store, partial(_vectors, each)) for each in prepared]
    # Whitening would turn the rounding errors of a constant feature into a whole channel.
    useful = [i for i, each in enumerate(matrices) if not i or each.var(axis=0).sum() > _CONSTANT]
    features, prepared = [features[i] for i in useful], [prepared[i] for i in useful]
    matrices = [matrices[i] for i in useful]
    widths = [matrix.shape[1] for matrix in matrices]
    width = _widest_that_fits(widths, widths[0] if features[0].networks else max(widths))
    priors = priors_of(features, matrices, roster)
    matrices = [condition(matrix, width) for matrix in matrices]

    def channels_of(fusion: _Fusion) -> list[_ChannelPlan]:
        return [
            _ChannelPlan(
                prepared[c.source],
                _weights(fusion, c, views),
                matrices[c.source],
                priors[c.source].total,
                c.ridge,
            )
            for c in dict.fromkeys(channel for weights in fusion.values() for channel in weights)
        ]

    def learn(roster: Roster) -> Floats:
        channels = channels_of(prior_fusion(matrices, priors, roster))
        return learnt_vectors(_whitened(channels, width, roster, np.arange(len(roster))), store)

    if roster.guessed.any():
        roster = guess_subjects(roster, matrices[0], learn, copies_in(store.dataset))
    unlike = unlike_the_pairs(roster, matrices[0])
    notes += describe_unpaired(roster, unlike)
    others = store.take(unlike).records
    if unlike.any():
        store, roster = store.take(~unlike), roster.take(~unlike)
        matrices = [matrix[~unlike] for matrix in matrices]
    check_enough_people(roster, store.source)

    rows = _choosing_rows(roster)
    fusion = choose_fusion([matrix[rows] for matrix in matrices], priors, roster.take(rows))
    # A network's output is worth keeping even if the fusion has no use for it.
    used = (channel.source for weights in fusion.values() for channel in weights)
    embedded = 0 if features[0].networks else min(used)
    fit = partial(_fit, channels_of(fusion), width, store, roster)
    choices = *notes, *_describe(preparations, features, fusion)
    replan = partial(_plan_channels, views, features, preparations)
    baseline, embeddings = features[0], prepared[embedded]
    return Plan(store, roster, fit, baseline, embeddings, choices, prepared, replan, unlike=others)


def _vectors(features: Mapping[str, Feature], view: str, part: FeatureStore) -> Floats:
    return part.vectors(features[view])[0]


def _weights(fusion: _Fusion, channel: Whitening, views: Sequence[str]) -> dict[str, float]:
    """Each view's weight, such that a probe's and the gallery's have the chosen geometric mean."""
    chosen = {view: weights.get(channel, 0) for view, weights in fusion.items()}
    gallery = sum(chosen.values()) / len(chosen)
    return {view: weight**2 / gallery for view, weight in chosen.items()} | {views[-1]: gallery}


def _fit(
    plans: Sequence[_ChannelPlan], width: int, store: FeatureStore, roster: Roster, rows: Indices
) -> Model:
    model = _whitened(plans, width, roster, rows)
    if all(plan.ridge is None for plan in plans):
        return model
    shown = rows[roster.take(rows).sample(_CHOOSING_SUBJECTS, 1)]
    return _normalised(model, learnt_vectors(model, store.take(shown)), roster.take(shown))


def _whitened(plans: Sequence[_ChannelPlan], width: int, roster: Roster, rows: Indices) -> Model:
    roster = roster.take(rows)
    channels: dict[str, list[Channel]] = {view: [] for view in roster.views}
    for plan in plans:
        if plan.ridge is None:
            projection = Projection((Center(np.zeros_like(plan.matrix[0])),), roster.views)
        else:
            projection = fit_whitening(plan.matrix[rows], roster, plan.total, plan.ridge)
        for view, own in channels.items():
            own.append(Channel(plan.features[view], projection, plan.weights[view], width))
    return Model({view: Encoder(view, tuple(own)) for view, own in channels.items()})


def _normalised(model: Model, vectors: Floats, roster: Roster) -> Model:
    """Normalise each probe view against the gallery's, and the gallery's against them all."""
    gallery, encoders = roster.in_view(roster.views[-1]), {}
    for view, encoder in model.encoders.items():
        others = ~gallery if view == roster.views[-1] else gallery
        own = roster.in_view(view)
        normaliser = Normaliser.fit(vectors[own], vectors[others], roster.size)
        encoders[view] = replace(encoder, normaliser=normaliser)
    return Model(encoders)


def _choosing_rows(roster: Roster) -> Indices:
    n_subjects = max(len(roster.labelled.paired), min(roster.size, _CHOOSING_UNPAIRED))
    n_subjects = min(n_subjects, _CHOOSING_SUBJECTS)
    if len(rows := roster.sample(n_subjects, len(roster))) <= _CHOOSING_IMAGES:
        return rows
    return roster.sample(n_subjects, _CHOOSING_IMAGES // (len(roster.views) * n_subjects) or 1)


def _first_pass(features: Sequence[Feature]) -> list[Feature]:
    """The features that preparations are judged on: the first, and all that come free with it."""
    first = features[0]
    if not isinstance(first, Layer):
        return [first]
    return [each for each in features if isinstance(each, Layer) and each.network == first.network]


def _widest_that_fits(widths: Sequence[int], embedding_width: int) -> int:
    """The largest cap on each channel's width that keeps a template within its limit."""
    caps = np.arange(1, MAX_TEMPLATE_VALUES + 1)
    # The first feature may be used twice, as it is and whitened, beside the plain embedding.
    room = MAX_TEMPLATE_VALUES - min(embedding_width, MAX_EMBEDDING_SIZE)
    return int(caps[np.minimum.outer(caps, [widths[0], *widths]).sum(axis=1) <= room][-1])


def _describe(
    preparations: Mapping[str, Preparation], features: Sequence[Feature], fusion: _Fusion
) -> tuple[str, ...]:
    """A line for each preparation and each channel."""
    lines = [
        f"Preparation of {v}: {each.name}" for v, each in preparations.items() if each != PLAIN
    ]
    for view, weights in fusion.items():
        whose = f" for {view}" if len(fusion) > 1 else ""
        if all(channel.ridge is None for channel in weights):
            lines.append(
                f"Learning didn't help{whose}, so the plain {features[0]} embedding is kept."
            )
            continue
        for channel, weight in sorted(weights.items(), key=lambda pair: -pair[1]):
            how = "as it is" if channel.ridge is None else f"ridge {channel.ridge:g}"
            lines.append(f"Channel {features[channel.source]}{whose}: weight {weight:.2f}, {how}")
        kept = {channel.source for channel in weights}
        if dropped := [str(each) for source, each in enumerate(features) if source not in kept]:
            lines.append(f"Dropped{whose}, as they didn't help: {', '.join(dropped)}")
    return tuple(lines)
