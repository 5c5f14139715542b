"""Bring an earlier model up to date. Version 1 has exactly two views, and version 2 no cohorts."""

import math
import re
from dataclasses import replace
from itertools import chain
from typing import Any

import numpy as np

from crossface.arrays import Floats
from crossface.features.extractors import Layer, extractors_of
from crossface.features.traits import LOOK, N_TRAITS, SFACE, SFACE_OUTPUT, STRANGENESS
from crossface.learners.projection import Center, Projection
from crossface.model.encoder import Channel, Embedding, Encoder
from crossface.model.impostors import RULES
from crossface.model.model import SFACE_WIDTH, Model
from crossface.model.view_classifier import Profile, ViewClassifier

Json = dict[str, Any]

_CHANNEL_LINE = re.compile(r"Channel (.*): weight|Dropped, as they didn't help: (.*)")
# The standard deviation of an image's log distance from its view's mean, for wide features.
_DEVIATION = 0.18

_NO_LIMIT = 1e9


def from_version_2(old: Json) -> Json:
    """The same model's header in version 3."""
    if classifier := old["recogniser"]:
        for profile in filter(None, [*classifier["profiles"], classifier["tone"]]):
            for each in chain(*profile["inputs"].values()):
                each["feature"]["kind"] = each["kind"]
        usual = {view: each[:STRANGENESS] for view, each in classifier["usual_traits"].items()}
        # A version 1 model that was saved again has estimated profiles.
        rough = {"limit": _NO_LIMIT, "is_rough": True} if classifier["estimated"] else {}
        classifier |= {"usual_traits": usual, **rough}
    calibrations = {
        name: {"\t".join(each["views"]): each for each in old[name]}
        for name in ("calibrations", "plain_calibrations")
    }
    encoders = {each["view"]: each for each in old["encoders"]}
    moved = {"encoders": encoders, "view_classifier": classifier, "parameters": old}
    return {"changes": []} | old | calibrations | moved


def from_version_1(old: Json) -> Json:
    """The same model's header in version 2. Its arrays keep their names."""
    probe_view, gallery_view = old["views"]
    pairs = (probe_view, probe_view), (probe_view, gallery_view), (gallery_view, gallery_view)
    account = old["account"]
    if account is not None:
        figures = [{**account[k], "n_subjects": account["n_subjects"]} for k in ("before", "after")]
        account = {**account, "figures": {probe_view: figures}}
    # Given landmarks stay unrefined if the model was trained on given ones, or uses no network
    # and so may have no detector downloaded.
    choices = account["choices"] if account else ()
    exact = (
        any(line.startswith("Landmarks came") for line in choices)
        if account
        else not old["networks"]
    )
    return {
        "locator": old["locator"] and {**old["locator"], "exact": exact},
        "encoders": [_encoder(old, side) for side in (0, 1)],
        "projections": [channel["projection"] for channel in old["channels"]],
        "calibrations": [
            each | {"views": pair, "lowest_measured": each["rates"][-1]}
            for pair, each in zip(pairs, old["calibrations"], strict=False)
        ],
        "plain_calibrations": [],
        "account": account,
        "recogniser": None,
        "features": [_feature(old, name) for name in _features_asked_for(old)],
        "method": account["method"] if account else "auto",
    }


def add_checks(model: Model) -> Model:
    """Give a model every check that needs no statistics of its training images."""
    if not model.account or model.locator is None:
        return model
    n_subjects = model.account.n_subjects
    encoders = {view: _with_embedding(each) for view, each in model.encoders.items()}
    model = replace(model, encoders=encoders)
    if model.gallery.embeds_with_sface:
        same_view = {frozenset([view]): RULES.calibration for view in model.views}
        model = replace(model, plain_calibrations=same_view)
    return replace(model, view_classifier=_view_classifier(model, n_subjects))


def _with_embedding(encoder: Encoder) -> Encoder:
    """Add SFace's output if the encoder runs SFace anyway, unless it reads just one other feature.

    `embed_vectors` works only on a model of one feature.
    """
    for layer in extractors_of(encoder.features):
        if isinstance(layer, Layer) and layer.network == SFACE:
            output = SFACE_OUTPUT.prepared(layer.preparation)
            if len(encoder.features) > 1 or encoder.features == [output]:
                return replace(encoder, embedding=Embedding(output, SFACE_WIDTH))
    return encoder


def _view_classifier(model: Model, n_subjects: int) -> ViewClassifier | None:
    """Rough profiles from the view means that a version 1 model holds. Every image is familiar.

    It profiles all the channels together and then each alone, since blur may disturb only one.
    """
    means: dict[str, list[tuple[Channel, Floats]]] = {}
    for view, encoder in model.encoders.items():
        firsts = ((each, each.projection.steps(view)[0]) for each in encoder.channels)
        means[view] = [(c, s.mean) for c, s in firsts if isinstance(s, Center) and s.mean.any()]
    if not (n_channels := min(map(len, means.values()))):
        return None
    parts = [slice(None), *(slice(i, i + 1) for i in range(n_channels * (n_channels > 1)))]
    profiles = [_profile({v: own[part] for v, own in means.items()}, n_subjects) for part in parts]
    first, second = (np.concatenate([mean for _, mean in own]) for own in means.values())
    spread = np.exp(profiles[0].usual[model.views[0]][0])
    is_apart = np.square(first - second).sum() > spread * (0.05 + 4 / n_subjects)
    confusable = frozenset([] if is_apart else [frozenset(model.views)])
    return ViewClassifier(tuple(profiles), _NO_LIMIT, confusable, {}, is_rough=True)


def _profile(means: dict[str, list[tuple[Channel, Floats]]], n_subjects: int) -> Profile:
    """Features have unit length, so the length of a view's mean gives its images' spread."""
    inputs, centres, usual = {}, {}, {}
    for view, own in means.items():
        inputs[view] = tuple(Embedding(each.feature, each.width) for each, _ in own)
        mean = np.concatenate([mean for _, mean in own])
        total = sum(1 if each.width else len(each.feature.parts) or 1 for each, _ in own)
        spread = max(total - float(mean @ mean), 1e-6) * (n_subjects + 1) / max(n_subjects - 1, 1)
        centres[view] = Center(mean)
        usual[view] = math.log(spread), math.hypot(_DEVIATION, 3 / len(mean) ** 0.5)
    return Profile(inputs, Projection((centres,), tuple(means)), usual)


def _encoder(old: Json, side: int) -> Json:
    channels = [
        {**channel, "feature": _feature(old, channel["features"][side]), "projection": number}
        for number, channel in enumerate(old["channels"])
    ]
    floors = old["crowding"]
    return {
        "view": old["views"][side],
        "channels": channels,
        "normaliser": {"axes": f"crowding/{side}", "floor": floors[side]} if floors else None,
        "embedding": None,
    }


def _feature(old: Json, name: str) -> Json:
    arrays = {"aligning": "restorer/aligning", "sharpening": "restorer/sharpening"}
    restorer = None if old["restorer"] is None else {"eyes": old["restorer"], **arrays}
    # A layer that training dropped has no digest of its own, but its file has.
    by_file = {layer.partition(":")[2]: digest for layer, digest in old["networks"].items()}
    shared = {name: by_file[file]} if (file := name.partition(":")[2]) in by_file else {}
    return {
        "name": name,
        "networks": shared | old["networks"],
        "restorer": restorer,
        "encoders": [],
    }


def _features_asked_for(old: Json) -> list[str]:
    """The features given to training, which version 1 records only in its account's text."""
    if old["account"] is None:
        return [old["channels"][0]["features"][0]]
    names = [old["account"]["plain_features"]]
    for line in old["account"]["choices"]:
        if found := _CHANNEL_LINE.match(line):
            names += [found[1]] if found[1] else found[2].split(", ")
    return list(dict.fromkeys(names))


def without_embeddings(model: Model) -> Model:
    """The model for a version 1 gallery, which holds no plain embeddings for it to compare."""
    encoders = {view: replace(each, embedding=None) for view, each in model.encoders.items()}
    cohorts = tuple(each for each in model.cohorts if not each.plain)
    return replace(model, encoders=encoders, plain_calibrations={}, cohorts=cohorts)


def stored_widths(encoder: Encoder) -> tuple[int, int, int]:
    """The width of a template in galleries of versions 1, 2 and 3. Each is the next one's start."""
    return encoder.size, encoder.stored_size - N_TRAITS + LOOK.start, encoder.stored_size
