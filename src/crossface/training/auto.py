"""The default method: several channels, each whitened, fused into one template."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.errors import InputError
from crossface.features.extractors import Feature, Layer, default_channels
from crossface.features.preparations import PLAIN, Preparation
from crossface.features.records import Record
from crossface.features.store import FeatureStore
from crossface.learners.projection import Center, Projection, condition
from crossface.model.encoder import Channel, Encoder, Normaliser
from crossface.model.model import Model
from crossface.training import unpaired
from crossface.training.cross_validation import MIN_SUBJECTS, Roster, learnt_vectors
from crossface.training.data import copies_in
from crossface.training.fusion import Whitening, choose_fusion, priors_of
from crossface.training.preparation_choice import choose_preparations
from crossface.training.whitening import fit_whitening

MAX_EMBEDDING_SIZE = 1024
MAX_TEMPLATE_VALUES = 8192

_MIN_UNPAIRED = 10
# Choices are made on a sample this large; the channels are then fitted on everything.
_CHOOSING_SUBJECTS = 1000
_CHOOSING_IMAGES = 2400
_CHOOSING_UNPAIRED = 200
_CONSTANT = 1e-8

_Fusion = Mapping[str, Mapping[Whitening, float]]


@dataclass(frozen=True, eq=False)
class Plan:
    """A model that is yet to be fitted.

    Attributes:
        store: The usable samples.
        fit: Makes an uncalibrated model from some rows of the store.
        baseline: The feature whose plain cosine is the unlearnt baseline.
        embeddings: Each view's feature for the pairs that learning doesn't serve.
        choices: A line for each thing that was chosen.
        candidates: Every feature that was considered, as each view prepares it.
        flattered: Probes whose subjects' photos a network was trained on. They are learnt from,
            and serve as impostors, but their genuine scores are too high to count.
        replan: Makes the plan again from other samples and candidates, if the method can.
        unlike: Unpaired samples of another kind than the pairs. They are used only to calibrate.
    """

    store: FeatureStore
    roster: Roster
    fit: Callable[[Indices], Model]
    baseline: Feature
    embeddings: Mapping[str, Feature]
    choices: tuple[str, ...]
    candidates: Sequence[Mapping[str, Feature]]
    replan: "Callable[[FeatureStore, Sequence[Mapping[str, Feature]]], Plan] | None" = None
    flattered: frozenset[Record] = frozenset()
    unlike: tuple[Record, ...] = ()


def roster_of(store: FeatureStore, views: Sequence[str]) -> Roster:
    """A store's samples, if each probe view has enough labelled pairs, or unlabelled images."""
    roster = Roster.of(store.dataset, views)
    for view in views[:-1]:
        if view not in roster.measurable and not roster.guessed.any():
            raise InputError(
                f"{store.source} has {len(roster.paired_in(view))} training subjects with a usable "
                f"image in both {view} and {views[-1]}; a threshold takes at least {MIN_SUBJECTS}, "
                "and ten or more are needed to learn much. Without pairs, use --unpaired"
            )
    _check_enough_people(roster, store.source)
    return roster


def _check_enough_people(roster: Roster, source: str) -> None:
    """Refuse a view that has neither enough labelled pairs nor enough unlabelled people."""
    for probes in roster.views[:-1]:
        for view in () if probes in roster.measurable else (probes, roster.views[-1]):
            if (n_people := len(roster.subjects_in(view))) < _MIN_UNPAIRED:
                raise InputError(
                    f"the usable {view} images of {source} show about {n_people} people; training "
                    f"without pairs takes at least {_MIN_UNPAIRED} in each view, and 50 do better"
                )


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
        # Preparations are judged on the first feature, and those that share its network's pass.
        sources = [each.network if isinstance(each, Layer) else each for each in features]
        judged = [f for f, source in zip(features, sources, strict=True) if source == sources[0]]
        preparations = choose_preparations(unpaired.limit_unlabelled(store)[0], views, judged)
    prepared = [{v: feature.prepared(preparations[v]) for v in views} for feature in features]
    return _plan_channels(views, features, preparations, store, prepared)


def _plan_channels(
    views: tuple[str, ...],
    features: Sequence[Feature],
    preparations: Mapping[str, Preparation],
    store: FeatureStore,
    prepared: Sequence[Mapping[str, Feature]],
) -> Plan:
    store, notes = unpaired.limit_unlabelled(store)
    store.extract({view: [each[view] for each in prepared] for view in views})
    store = store.take(store.usable)
    roster = roster_of(store, views)

    matrices = [store.matrix(each) for each in prepared]
    # Whitening would turn the rounding errors of a constant feature into a whole channel.
    useful = [i for i, each in enumerate(matrices) if not i or each.var(axis=0).sum() > _CONSTANT]
    features, prepared = [features[i] for i in useful], [prepared[i] for i in useful]
    matrices = [matrices[i] for i in useful]
    widths = [matrix.shape[1] for matrix in matrices]
    width = _widest_that_fits(widths, widths[0] if features[0].networks else max(widths))
    priors = priors_of(features, matrices, roster)
    matrices = [condition(matrix, width) for matrix in matrices]

    def whitened(fusion: _Fusion, rows: Indices, roster: Roster) -> Model:
        channels: dict[str, list[Channel]] = {view: [] for view in views}
        for way in dict.fromkeys(channel for weights in fusion.values() for channel in weights):
            matrix, total = matrices[way.source][rows], priors[way.source].total
            projection = Projection((Center(np.zeros_like(matrix[0])),), views)
            if way.ridge is not None:
                projection = fit_whitening(matrix, roster.take(rows), total, way.ridge)
            for view, weight in _weights(fusion, way, views).items():
                feature = prepared[way.source][view]
                channels[view].append(Channel(feature, projection, weight, width))
        return Model({view: Encoder(view, tuple(own)) for view, own in channels.items()})

    def learn(roster: Roster) -> Floats:
        unlabelled = replace(roster, guessed=np.ones(len(roster), bool))
        fusion = choose_fusion(matrices, priors, unlabelled)
        return learnt_vectors(whitened(fusion, np.arange(len(roster)), roster), store)

    def fit(rows: Indices) -> Model:
        model = whitened(fusion, rows, roster)
        if all(way.ridge is None for weights in fusion.values() for way in weights):
            return model
        shown = rows[roster.take(rows).sample(_CHOOSING_SUBJECTS, 1)]
        return _normalised(model, learnt_vectors(model, store.take(shown)), roster.take(shown))

    if roster.guessed.any():
        roster = unpaired.guess_subjects(roster, matrices[0], learn, copies_in(store.dataset))
    unlike = unpaired.unlike_the_pairs(roster, matrices[0])
    notes += unpaired.describe_unpaired(roster, unlike)
    others = store.take(unlike).records
    if unlike.any():
        store, roster = store.take(~unlike), roster.take(~unlike)
        matrices = [matrix[~unlike] for matrix in matrices]
    _check_enough_people(roster, store.source)

    rows = _choosing_rows(roster)
    fusion = choose_fusion([matrix[rows] for matrix in matrices], priors, roster.take(rows))
    # A network's output is worth keeping even if the fusion has no use for it.
    used = (channel.source for weights in fusion.values() for channel in weights)
    embedded = 0 if features[0].networks else min(used)
    choices = *notes, *_describe(preparations, features, fusion)
    replan = partial(_plan_channels, views, features, preparations)
    baseline, embeddings = features[0], prepared[embedded]
    return Plan(store, roster, fit, baseline, embeddings, choices, prepared, replan, unlike=others)


def _weights(fusion: _Fusion, channel: Whitening, views: Sequence[str]) -> dict[str, float]:
    """Each view's weight, such that a probe's and the gallery's have the chosen geometric mean."""
    chosen = {view: weights.get(channel, 0) for view, weights in fusion.items()}
    gallery = sum(chosen.values()) / len(chosen)
    return {view: weight**2 / gallery for view, weight in chosen.items()} | {views[-1]: gallery}


def _normalised(model: Model, vectors: Floats, roster: Roster) -> Model:
    """Normalise each probe view against the gallery's, and the gallery's against them all."""
    gallery, encoders = roster.in_view(roster.views[-1]), {}
    for view, encoder in model.encoders.items():
        others = ~gallery if view == roster.views[-1] else gallery
        normaliser = Normaliser.fit(vectors[roster.in_view(view)], vectors[others], roster.size)
        encoders[view] = replace(encoder, normaliser=normaliser)
    return Model(encoders)


def _choosing_rows(roster: Roster) -> Indices:
    n_subjects = max(len(roster.labelled.paired), min(roster.size, _CHOOSING_UNPAIRED))
    n_subjects = min(n_subjects, _CHOOSING_SUBJECTS)
    if len(rows := roster.sample(n_subjects, len(roster))) <= _CHOOSING_IMAGES:
        return rows
    return roster.sample(n_subjects, _CHOOSING_IMAGES // (len(roster.views) * n_subjects) or 1)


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
