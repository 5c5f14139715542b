"""The model file: safetensors, with a JSON header stored as one of its arrays.

The header holds the `Model`'s dataclasses field by field. Arrays appear in it by name, and the
projections and changes in weights that views share by their place in a list.
"""

import hashlib
import json
import zlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import msgspec
import numpy as np
import safetensors.numpy
from safetensors import SafetensorError

from crossface.errors import InputError
from crossface.features.extractors import Extractor, Feature, Layer, Lcsse, read_feature
from crossface.features.preparations import Restorer
from crossface.features.traits import LOOK_UNITS, N_TRAITS, Texture, Tone
from crossface.learners.projection import Projection
from crossface.memory import require_memory
from crossface.model.migration import Json, add_checks, from_version_1, from_version_2
from crossface.model.model import Model, view_pairs
from crossface.runtime.weight_change import WeightChange

FORMAT_VERSION = 3
MAX_HEADER_BYTES = 1 << 23
_DAMAGE = (
    SafetensorError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)

_fingerprints = WeakKeyDictionary[Model, str]()


def encode(model: Model) -> bytes:
    """The file's bytes."""
    writer = _Writer()
    # Failures name files, and files are often named for their subjects.
    account = model.account and replace(model.account, failures=(), mistakes=())
    header, arrays = writer.write(replace(model, account=account)), writer.arrays
    header |= {"projections": [*writer.projections.values()], "changes": [*writer.changes.values()]}
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    arrays["crossface"] = np.array([FORMAT_VERSION, _checksum(arrays)], np.uint32)
    return safetensors.numpy.save(arrays)


def decode(source: bytes | Path, name: str, folder: Path) -> Model:
    """The model in a file or its bytes. Messages call it `name`, and it lies in `folder`."""
    try:
        is_file = isinstance(source, Path)
        read: Any = safetensors.numpy.load_file if is_file else safetensors.numpy.load
        arrays = read(source)
        version, checksum = arrays.pop("crossface")
        if version <= FORMAT_VERSION:
            if checksum != _checksum(arrays) or arrays["header"].nbytes > MAX_HEADER_BYTES:
                raise ValueError("wrong checksum")
            header = msgspec.json.decode(arrays["header"].data)
            for upgrade in (from_version_1, from_version_2)[version - 1 :]:
                header = upgrade(header)
            model = _checked(_Reader(header, arrays, folder).read())
            return add_checks(model) if version == 1 else model
    except _DAMAGE as error:
        raise InputError(
            f"{name} is damaged, or isn't a crossface model; copy it again or train a new one"
        ) from error
    raise InputError(f"{name} has format {version}, from a newer crossface; upgrade to open it")


def load(path: Path) -> Model:
    """The model in a file. One of another kind is refused before it is read whole."""
    if not is_model_file(path):
        raise InputError(f"{path} isn't a crossface model; make one with 'crossface train'")
    require_memory(path.stat().st_size, f"loading {path}", "free some memory")
    return decode(path, str(path), path.absolute().parent)


def is_model_file(path: Path) -> bool:
    """Whether a file begins as safetensors do, and lists an array called crossface."""
    with path.open("rb") as stream:
        start = stream.read(1 << 20)
    return start[8:9] == b"{" and b'"crossface":' in start


def check_replaceable(path: Path) -> None:
    """Refuse to write a model over a file of another kind, such as a gallery."""
    if path.is_file() and path.stat().st_size and not is_model_file(path):
        raise InputError(f"{path} exists and isn't a model; write to another file, or delete it")


def fingerprint(model: Model) -> str:
    """A digest of all that decides a template's vector. Networks count by their content.

    Galleries and template files hold it, so it must stay the same from release to release.
    """
    if model in _fingerprints:
        return _fingerprints[model]
    writer = _Writer(file_names=False)
    encoders = [writer.write(replace(each, embedding=None)) for each in model.encoders.values()]
    parts = model.locator and model.locator.options, encoders, list(writer.projections.values())
    digest = hashlib.sha256(json.dumps(parts).encode())
    for array in writer.arrays.values():
        digest.update(array)
    return _fingerprints.setdefault(model, digest.hexdigest())


class _Writer:
    """Turns a model's parts into JSON values, and gathers the arrays that they name."""

    def __init__(self, file_names: bool = True) -> None:
        self.arrays: dict[str, Any] = {}
        self.projections: dict[Projection, Json] = {}
        self.changes: dict[WeightChange, Json] = {}
        self._names: dict[int, str] = {}
        self._file_names = file_names

    def write(self, value: Any) -> Any:
        match value:
            case Feature():
                return self._feature(value)
            case Projection():
                if value not in self.projections:
                    number = len(self.projections)
                    self.projections[value], arrays = value.to_arrays()
                    self.arrays |= {f"{number}/{name}": array for name, array in arrays.items()}
                return list(self.projections).index(value)
            case np.ndarray():
                name = self._names.setdefault(id(value), f"array{len(self.arrays)}")
                self.arrays[name] = np.ascontiguousarray(value)
                return name
            case Mapping():  # A pair of views is a key. No view's name has a tab.
                keys = ("\t".join(sorted(k)) if isinstance(k, frozenset) else k for k in value)
                return dict(zip(keys, map(self.write, value.values()), strict=True))
            case frozenset():
                return sorted(map(self.write, value))
            case tuple():
                return list(map(self.write, value))
        if is_dataclass(value):
            return {f.name: self.write(getattr(value, f.name)) for f in fields(value) if f.init}
        return value

    def _feature(self, feature: Feature) -> Json:
        if isinstance(feature, Texture):
            layer = Layer(feature.network, preparation=feature.preparation)
            return self._feature(layer) | {"kind": "texture"}
        parts, name = list(feature.walk()), str(feature)
        preparations = [each.preparation for each in parts if isinstance(each, Extractor)]
        networks: Any = {layer: each.digest for layer, each in feature.networks.items()}
        if not self._file_names:
            networks = list(networks.values())
            for network in feature.networks.values():
                output = f"#{network.output}" if network.output else ""
                name = name.replace(f":{network.label}", output) if network.label else name
        entry = {
            "name": name,
            "networks": networks,
            "restorer": self.write(next((p.restorer for p in preparations if p.restorer), None)),
            "encoders": [
                self.write(f.encoder) for f in parts if isinstance(f, Lcsse) and f.encoder
            ],
        }
        # Further keys are added only where they say something, since a fingerprint covers them.
        for change in filter(None, (each.change for each in preparations)):
            if change not in self.changes:
                self.changes[change] = self.write(change)
            entry["change"] = list(self.changes).index(change)
        return entry | ({"kind": "tone"} if isinstance(feature, Tone) else {})


class _Reader:
    """The inverse of `_Writer`. msgspec checks each part, since a file can say anything."""

    def __init__(self, header: Json, arrays: Mapping[str, Any], folder: Path) -> None:
        self._header, self._arrays, self._folder = header, arrays, folder
        self._projections = [
            Projection.from_arrays(
                entry, {k.removeprefix(f"{n}/"): arrays[k] for k in arrays if k.startswith(f"{n}/")}
            )
            for n, entry in enumerate(header["projections"])
        ]
        saved = [entry | {"is_saved": True} for entry in header["changes"]]
        self._changes = msgspec.convert(saved, list[WeightChange], dec_hook=self._part)

    def read(self) -> Model:
        keyed = {
            name: {tuple(pair.split("\t")): each for pair, each in self._header[name].items()}
            for name in ("calibrations", "plain_calibrations")
        }
        return msgspec.convert(self._header | keyed, Model, dec_hook=self._part)

    def _part(self, kind: Any, entry: Any) -> Any:
        if kind is Projection:
            return self._projections[entry]
        if kind is not Feature:
            if not np.isfinite(self._arrays[entry]).all():
                raise ValueError("an array isn't finite")
            return self._arrays[entry]
        if entry.get("kind") == "tone":
            return Tone()
        digests = msgspec.convert(entry["networks"], dict[str, str])
        restorer = entry["restorer"] and msgspec.convert(
            entry["restorer"], Restorer, dec_hook=self._part
        )
        encoders = [self._projections[number] for number in entry["encoders"]]
        feature: Any = read_feature(entry["name"], digests, restorer, encoders, self._folder)
        feature = feature.adapted(self._changes[entry["change"]]) if "change" in entry else feature
        is_texture = entry.get("kind") == "texture"
        return Texture(feature.network, preparation=feature.preparation) if is_texture else feature


def _checked(model: Model) -> Model:
    """The model, if its parts fit together."""
    encoders, pairs, classifier = (
        model.encoders,
        set(view_pairs(model.views)),
        model.view_classifier,
    )
    gallery, profiles = model.gallery, [*classifier.profiles, classifier.tone] if classifier else []
    widths = {
        False: gallery.size - 2 * gallery.is_euclidean,
        True: gallery.stored_size - gallery.size - N_TRAITS,
    }
    sound = (
        len(encoders) > 1
        and all(
            view == each.view and any(c.weight for c in each.channels)
            for view, each in encoders.items()
        )
        and len({(each.size, each.dtype, each.stored_size) for each in encoders.values()}) == 1
        and all(len(e.normaliser.axes) == e.size for e in encoders.values() if e.normaliser)
        and all(tuple(p.inputs) == tuple(p.usual) == model.views for p in profiles if p)
        and (set(model.calibrations) == pairs or not (model.calibrations or model.trained))
        and set(model.plain_calibrations) <= (pairs if gallery.embedding else set())
        and all(
            (side.mean.shape, side.look.shape, side.spread.shape)
            == ((widths[c.plain],), *[LOOK_UNITS.shape] * 2)
            for c in model.cohorts
            for side in c.sides
        )
    )
    if not sound:
        raise ValueError("the parts don't fit together")
    return model


def _checksum(arrays: Mapping[str, Any]) -> int:
    checksum = 0
    for name, array in sorted(arrays.items()):
        checksum = zlib.crc32(f"{name}{array.dtype}{array.shape}".encode(), checksum)
        checksum = zlib.crc32(array, checksum)
    return checksum
