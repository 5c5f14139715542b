"""A network's file, identified by its digest so that it can be found again after it is moved."""

import hashlib
import os
import re
import warnings
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache
from pathlib import Path
from typing import Self

from crossface.errors import CrossfaceWarning, InputError, MissingDependencyError
from crossface.features.networks import Network, load_network
from crossface.files import cache_folder, file_digest, models_folder, write_bytes
from crossface.runtime.weight_change import WeightChange
from crossface.runtime.weights import PREFIX, WEIGHTS, HubFile

# A file doesn't say whether it takes BGR or RGB.
_ADAFACE_CHANNELS = (
    "adaface: feeds BGR, as the AdaFace repository's files expect; CVLface's AdaFace files take "
    "RGB, so write cvlface: for those"
)
# Where this process has seen each digest, for when the cache folder can't be written.
_seen: dict[str, Path] = {}


@dataclass(frozen=True)
class NetworkFile:
    """A preset and the digest of its weights. Two are equal whatever their files are called.

    Attributes:
        hint: The first place to look for the file. None stands for the publisher's own.
        output: Which output is the embedding, counted from 1. 0 is the last.
        hub: Where to download the file from, if it isn't found.
    """

    preset: str
    digest: str
    hint: Path | None = field(default=None, compare=False)
    output: int = 0
    hub: HubFile | None = field(default=None, compare=False)

    @classmethod
    def named(cls, preset: str, weights: str) -> Self:
        """The network that a user names. With no `weights`, it is the published one."""
        if not weights:
            if preset not in WEIGHTS:
                raise InputError(
                    f"{preset} needs your own copy of its weights: {preset}:weights.onnx"
                )
            return cls(preset, WEIGHTS[preset].sha256)
        if preset == "adaface":
            warnings.warn(_ADAFACE_CHANNELS, CrossfaceWarning, stacklevel=2)
        weights, output = split_output(weights)
        hub = HubFile.parse(weights).pinned() if weights.startswith(PREFIX) else None
        # A shell leaves the tilde of arcface:~/net.onnx as it is.
        given = hub.fetch() if hub else Path(os.path.expanduser(weights)).absolute()  # noqa: PTH111
        if not (path := next(filter(Path.is_file, (given, models_folder() / given.name)), None)):
            raise _missing(weights)
        # The path is noted on this machine, since a model file holds only the file's name.
        _seen[digest := _digests(path)[0]] = path
        with suppress(OSError):
            write_bytes(_note_path(digest), os.fsencode(path))
        # The choice becomes part of the name, so a saved model always reads the same output.
        output = output or Network(preset, path, digest, False, 0).embedding_output()
        network = cls(preset, digest, path, output, hub)
        network.load(inner=False)
        return network

    @classmethod
    def stored(cls, preset: str, label: str, digest: str, folder: Path) -> Self:
        """The network that a file in `folder` names by its `label`. Nothing is opened."""
        weights, output = split_output(label)
        hub = HubFile.parse(weights) if weights.startswith(PREFIX) else None
        return cls(
            preset, digest, folder / (Path(hub.filename).name if hub else weights), output, hub
        )

    @property
    def label(self) -> str:
        """What follows the colon in a feature's name. It holds no folder of this machine."""
        name = str(self.hub or (self.hint.name if self.hint else ""))
        return f"{name}#{self.output}" if self.output else name

    @property
    def has_inner_layers(self) -> bool:
        return self.hint is None or self.load(inner=True).has_inner_layers

    def load(self, inner: bool, change: WeightChange | None = None) -> Network:
        """The network, ready to run. `inner` adds its inner layers to its outputs.

        A change that was made for another network is ignored.
        """
        own = change if change and change.network == self.digest else None
        return load_network(self.preset, *self.find(), inner, self.output, own)

    def find(self) -> tuple[Path, str]:
        """The file, fetched if it is a published one, and the digest of all its weights."""
        if self.hint is None:
            return _fetch(self.preset, models_folder()), self.digest
        if self.digest not in _seen:
            with suppress(OSError):
                _seen[self.digest] = Path(os.fsdecode(_note_path(self.digest).read_bytes()))
        name = self.hint.name
        places = self.hint, _seen.get(self.digest), models_folder() / name, Path(name)
        found = [path for path in places if path and path.is_file()]
        for path in found:
            if self.digest in (digests := _digests(path)):
                return path, digests[0]
        if self.hub:
            return replace(self, hint=self.hub.fetch(), hub=None).find()
        if not found:
            raise _missing(str(self.hint))
        raise InputError(
            f"{found[0]} isn't the network that this model was trained with "
            f"(SHA-256 {self.digest[:12]}…); restore that file or train again"
        )


def split_output(weights: str) -> tuple[str, int]:
    """`net.onnx#2` as the file and the output's number, which is 0 where none is given."""
    match = re.fullmatch(r"(.*\.onnx)#(\d{1,3})", weights)
    return (match[1], int(match[2])) if match else (weights, 0)


def _missing(weights: str) -> MissingDependencyError:
    return MissingDependencyError(
        f"there is no network at {weights}; put it there or in {models_folder()}"
    )


@cache
def _fetch(name: str, folder: Path) -> Path:
    return WEIGHTS[name].fetch()


def _note_path(digest: str) -> Path:
    return cache_folder() / "networks" / f"{hashlib.sha256(digest.encode()).hexdigest()[:32]}.path"


def _digests(path: Path) -> tuple[str, str]:
    """The digest of the graph with its external weights, and that of the graph's file alone.

    They are equal for a network in one file. A stored model may hold either.
    """
    graph = file_digest(path)
    try:
        weights = [file_digest(file) for file in _external_files(path, graph)]
    except FileNotFoundError as error:
        raise MissingDependencyError(
            f"{path} keeps its weights in {error.filename}, which is missing; put it there"
        ) from error
    whole = hashlib.sha256("".join([graph, *weights]).encode()).hexdigest() if weights else graph
    return whole, graph


@lru_cache(16)
def _external_files(path: Path, digest: str) -> list[Path]:
    # Importing onnx takes longer than a verification, so it is left to files that may need it.
    if b"\x08location" not in path.read_bytes():
        return []
    from crossface.runtime.layers import external_files

    return external_files(path)
