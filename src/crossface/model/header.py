"""A model as a JSON header and named arrays, and back."""

import hashlib
import json
import math
from collections.abc import Mapping
from dataclasses import asdict, replace
from itertools import combinations_with_replacement
from pathlib import Path
from typing import Any

import numpy as np

from crossface.features.appearance import Texture, Tone
from crossface.features.extractors import Extractor, Feature, Layer, Lcsse
from crossface.features.names import read_feature
from crossface.features.quality import LOOK_UNITS, STRANGENESS
from crossface.features.restoration import Restorer
from crossface.learners.projection import Projection
from crossface.model.account import Account
from crossface.model.calibration import Calibration
from crossface.model.cohort import Cohort, Population
from crossface.model.encoder import Channel, Embedding, Encoder
from crossface.model.model import Model, Parameters, ViewPair
from crossface.model.normaliser import Normaliser
from crossface.model.profile import Profile
from crossface.model.recogniser import Recogniser
from crossface.runtime.weight_change import WeightChange
from crossface.vision.faces import Locator

Json = dict[str, Any]

_MAX_WIDTH = 1 << 24


def write_model(model: Model) -> tuple[Json, dict[str, Any]]:
    """The header and the arrays."""
    writer = _Writer()
    # Failures name files, and files are often named for their subjects.
    account = model.account and asdict(replace(model.account, failures=(), mistakes=()))
    header = {
        "locator": model.locator and asdict(model.locator),
        "encoders": [writer.encoder(each) for each in model.encoders.values()],
        "calibrations": _write_calibrations(model.calibrations),
        "plain_calibrations": _write_calibrations(model.plain_calibrations),
        "account": account,
        "features": [writer.feature(each) for each in model.parameters.features],
        "method": model.parameters.method,
        "unpaired": model.parameters.unpaired,
        "degrade": model.parameters.degrade,
        "recogniser": model.recogniser and writer.recogniser(model.recogniser),
        "cohorts": list(map(writer.cohort, model.cohorts)),
        "populations": list(writer.populations.values()),
        "projections": list(writer.projections.values()),
        "changes": list(writer.changes.values()),
        "adapt": model.parameters.adapt,
    }
    return header, writer.arrays


def fingerprint(model: Model) -> str:
    """A digest of all that decides a template's vector. Networks count by their content."""
    writer = _Writer(file_names=False)
    encoders = [writer.encoder(replace(each, embedding=None)) for each in model.encoders.values()]
    parts = model.locator and model.locator.options, encoders, list(writer.projections.values())
    digest = hashlib.sha256(json.dumps(parts).encode())
    for array in writer.arrays.values():
        digest.update(array)
    return digest.hexdigest()


def read_model(header: Json, arrays: Mapping[str, Any], folder: Path) -> Model:
    """The inverse of `write_model`. Networks are looked for in `folder` first."""
    reader = _Reader(header, arrays, folder)
    encoders = list(map(reader.encoder, header["encoders"]))
    model = Model(
        {each.view: each for each in encoders},
        None if header["locator"] is None else Locator(**header["locator"]),
        _read_calibrations(header["calibrations"]),
        _read_calibrations(header["plain_calibrations"]),
        None if header["account"] is None else Account.from_json(header["account"]),
        Parameters(
            tuple(map(reader.feature, header["features"])),
            str(header["method"]),
            bool(header["unpaired"]),
            str(header["degrade"] or "") or None,
            (float(adapt[0]), int(adapt[1])) if (adapt := header["adapt"]) else None,
        ),
        None if header["recogniser"] is None else reader.recogniser(header["recogniser"]),
        tuple(reader.cohort(each, encoders[-1]) for each in header["cohorts"]),
    )
    pairs = set(map(frozenset, combinations_with_replacement(model.views, 2)))
    shapes = {(each.size, each.dtype, each.embedding and each.embedding.size) for each in encoders}
    sound = (
        len(model.encoders) == len(encoders) > 1
        and len(shapes) == 1
        and all(tuple(each.inputs) == model.views for each in reader.profiles)
        and (set(model.calibrations) == pairs or not (model.calibrations or model.trained))
        and set(model.plain_calibrations) <= (pairs if model.gallery.embedding else set())
    )
    if not sound:
        raise ValueError("the parts don't fit together")
    return model


class _Writer:
    """Gathers the arrays that a header names. A projection that views share is stored once."""

    def __init__(self, file_names: bool = True) -> None:
        self.arrays: dict[str, Any] = {}
        self.projections: dict[Projection, Json] = {}
        self.changes: dict[WeightChange, Json] = {}
        self.populations: dict[Population, Json] = {}
        self._restorers: dict[Restorer, Json] = {}
        self._file_names = file_names

    def encoder(self, encoder: Encoder) -> Json:
        normaliser, embedding = encoder.normaliser, encoder.embedding
        channels = [
            vars(each)
            | {
                "feature": self.feature(each.feature),
                "projection": self._projection(each.projection),
            }
            for each in encoder.channels
        ]
        return {
            "view": encoder.view,
            "channels": channels,
            "normaliser": normaliser and vars(normaliser) | {"axes": self._array(normaliser.axes)},
            "embedding": embedding and self._embedding(embedding),
        }

    def recogniser(self, recogniser: Recogniser) -> Json:
        return vars(recogniser) | {
            "profiles": list(map(self._profile, recogniser.profiles)),
            "confusable": sorted(map(sorted, recogniser.confusable)),
            "tone": recogniser.tone and self._profile(recogniser.tone),
        }

    def cohort(self, cohort: Cohort) -> Json:
        # As an array, since a model can gather more cohorts than a header has room for.
        knots = self._array([cohort.calibration.rates, cohort.calibration.scores])
        calibration = asdict(cohort.calibration) | {"rates": [], "scores": [], "knots": knots}
        sides = list(map(self._population, cohort.sides))
        return vars(cohort) | {"sides": sides, "calibration": calibration}

    def _population(self, population: Population) -> int:
        if population not in self.populations:
            self.populations[population] = {
                name: self._array(value) if isinstance(value, np.ndarray) else value
                for name, value in vars(population).items()
            }
        return list(self.populations).index(population)

    def feature(self, feature: Feature) -> Json:
        parts, name = list(feature.walk()), str(feature)
        restorers = (each.preparation.restorer for each in parts if isinstance(each, Extractor))
        encoders = (each.encoder for each in parts if isinstance(each, Lcsse))
        networks: Any = {layer: each.digest for layer, each in feature.networks.items()}
        if not self._file_names:
            networks = list(networks.values())
            for network in feature.networks.values():
                output = f"#{network.output}" if network.output else ""
                name = name.replace(f":{network.label}", output) if network.label else name
        entry = {
            "name": name,
            "networks": networks,
            "restorer": next((self._restorer(each) for each in restorers if each), None),
            "encoders": [self._projection(each) for each in encoders if each],
        }
        # Keys are added only where they say something, since a fingerprint covers this entry.
        for layer in parts:
            if isinstance(layer, Layer) and (change := layer.preparation.change):
                entry["change"] = self._change(change)
        return entry

    def _change(self, change: WeightChange) -> int:
        if change not in self.changes:
            layers = {name: list(map(self._array, each)) for name, each in change.layers.items()}
            self.changes[change] = {"network": change.network, "layers": layers}
        return list(self.changes).index(change)

    def _profile(self, profile: Profile) -> Json:
        inputs = {view: list(map(self._embedding, each)) for view, each in profile.inputs.items()}
        return vars(profile) | {"inputs": inputs, "whitening": self._projection(profile.whitening)}

    def _embedding(self, embedding: Embedding) -> Json:
        feature, kind = embedding.feature, "named"
        if isinstance(feature, Texture):
            feature, kind = Layer(feature.network, preparation=feature.preparation), "texture"
        elif isinstance(feature, Tone):
            kind = "tone"
        return {"feature": self.feature(feature), "kind": kind, "size": embedding.size}

    def _projection(self, projection: Projection) -> int:
        if projection not in self.projections:
            number = len(self.projections)
            self.projections[projection], arrays = projection.to_arrays()
            self.arrays |= {f"{number}/{name}": array for name, array in arrays.items()}
        return list(self.projections).index(projection)

    def _restorer(self, restorer: Restorer) -> Json:
        if restorer not in self._restorers:
            self._restorers[restorer] = {
                "eyes": restorer.eyes,
                "aligning": self._array(restorer.aligning),
                "sharpening": self._array(restorer.sharpening),
            }
        return self._restorers[restorer]

    def _array(self, array: Any) -> str:
        name = f"array{len(self.arrays)}"
        self.arrays[name] = np.ascontiguousarray(array)
        return name


class _Reader:
    """Checks each part as it is rebuilt, since a file can say anything."""

    def __init__(self, header: Json, arrays: Mapping[str, Any], folder: Path) -> None:
        self._arrays = arrays
        self._folder = folder
        self.profiles: list[Profile] = []
        self._restorers: dict[str, Restorer] = {}
        self._projections = {
            number: Projection.from_arrays(entry, self._arrays_under(f"{number}/"))
            for number, entry in enumerate(header["projections"])
        }
        self._changes = list(map(self._change, header["changes"]))
        self._populations = list(map(self._population, header["populations"]))

    def encoder(self, entry: Json) -> Encoder:
        encoder = Encoder(str(entry["view"]), tuple(map(self._channel, entry["channels"])))
        if not any(channel.weight for channel in encoder.channels):
            raise ValueError("a view has no channel")
        if (fields := entry["normaliser"]) is not None:
            axes, floor = self._arrays[fields["axes"]], float(fields["floor"])
            if not (
                axes.shape[:-1] == (encoder.size,) and np.isfinite(axes).all() and 0 < floor <= 1
            ):
                raise ValueError("a normaliser is out of range")
            encoder = replace(encoder, normaliser=Normaliser(axes, floor))
        if entry["embedding"] is not None:
            encoder = replace(encoder, embedding=self._embedding(entry["embedding"]))
        return encoder

    def recogniser(self, entry: Json) -> Recogniser:
        traits = {view: _finite(each, STRANGENESS) for view, each in entry["usual_traits"].items()}
        first, *others = map(self._profile, entry["profiles"])
        return Recogniser(
            (first, *others),
            float(entry["limit"]),
            frozenset(map(frozenset, entry["confusable"])),
            traits,
            None if entry["tone"] is None else self._profile(entry["tone"]),
        )

    def cohort(self, entry: Json, encoder: Encoder) -> Cohort:
        first, second = (self._populations[number] for number in entry["sides"])
        rates, scores = self._arrays[entry["calibration"]["knots"]]
        calibration = Calibration.from_json(
            entry["calibration"] | {"rates": rates, "scores": scores}
        )
        plain, (usual,) = bool(entry["plain"]), _finite([entry["usual"]], 1)
        width = encoder.embedding.size if plain and encoder.embedding else encoder.size
        if not len(first.mean) == len(second.mean) == width - 2 * (encoder.is_euclidean > plain):
            raise ValueError("a cohort doesn't fit its model")
        return Cohort((first, second), plain, calibration, usual)

    def _population(self, entry: Json) -> Population:
        look, spread, mean = (self._arrays[entry[name]] for name in ("look", "spread", "mean"))
        *_, affinity = _finite(
            [*look, *spread, mean.sum(), entry["affinity"]], 2 * len(LOOK_UNITS) + 2
        )
        return Population(
            tuple(map(str, entry["views"])), int(entry["n_people"]), look, spread, mean, affinity
        )

    def feature(self, entry: Json) -> Feature:
        digests = {name: str(digest) for name, digest in dict(entry["networks"]).items()}
        restorer = None if entry["restorer"] is None else self._restorer(entry["restorer"])
        encoders = [self._projections[number] for number in entry["encoders"]]
        feature = read_feature(str(entry["name"]), digests, restorer, encoders, self._folder)
        return feature.adapted(self._changes[entry["change"]]) if "change" in entry else feature

    def _change(self, entry: Json) -> WeightChange:
        layers = {
            name: (self._arrays[codes], self._arrays[channels])
            for name, (codes, channels) in entry["layers"].items()
        }
        return WeightChange(str(entry["network"]), layers, is_saved=True)

    def _profile(self, entry: Json) -> Profile:
        inputs = {view: tuple(map(self._embedding, each)) for view, each in entry["inputs"].items()}
        usual = {view: _finite(entry["usual"][view], 2) for view in inputs}
        if not all(inputs.values()) or min(deviation for _, deviation in usual.values()) <= 0:
            raise ValueError("a profile is out of range")
        self.profiles.append(Profile(inputs, self._projections[entry["whitening"]], usual))
        return self.profiles[-1]

    def _embedding(self, entry: Json) -> Embedding:
        feature, size = self.feature(entry["feature"]), int(entry["size"])
        if not 0 <= size <= _MAX_WIDTH:
            raise ValueError("an embedding's size is out of range")
        if entry["kind"] == "texture" and isinstance(feature, Layer):
            feature = Texture(feature.network, preparation=feature.preparation)
        return Embedding(Tone() if entry["kind"] == "tone" else feature, size)

    def _channel(self, entry: Json) -> Channel:
        weight, width = float(entry["weight"]), int(entry["width"])
        if not (0 <= weight < math.inf and 0 <= width <= _MAX_WIDTH):
            raise ValueError("a channel's weight or width is out of range")
        projection = self._projections[entry["projection"]]
        return Channel(self.feature(entry["feature"]), projection, weight, width)

    def _restorer(self, entry: Json) -> Restorer:
        name = entry["aligning"]
        if name not in self._restorers:
            weights = self._arrays[name], self._arrays[entry["sharpening"]]
            self._restorers[name] = Restorer(float(entry["eyes"]), *weights)
        return self._restorers[name]

    def _arrays_under(self, prefix: str) -> dict[str, Any]:
        return {k.removeprefix(prefix): a for k, a in self._arrays.items() if k.startswith(prefix)}


def _finite(values: Any, length: int) -> tuple[Any, ...]:
    numbers = tuple(map(float, values))
    if len(numbers) != length or not all(map(math.isfinite, numbers)):
        raise ValueError("a list of numbers is damaged")
    return numbers


def _write_calibrations(calibrations: Mapping[ViewPair, Calibration]) -> list[Json]:
    return [{"views": sorted(pair), **asdict(each)} for pair, each in calibrations.items()]


def _read_calibrations(entries: list[Json]) -> dict[ViewPair, Calibration]:
    return {frozenset(entry["views"]): Calibration.from_json(entry) for entry in entries}
