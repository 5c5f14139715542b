"""The published networks: where their files are kept, and their download and checksums."""

import hashlib
import os
import threading
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

from crossface.errors import MissingDependencyError
from crossface.files.folders import models_folder
from crossface.runtime.hub import HubFile, keep

_downloading, _hashing = threading.Lock(), threading.Lock()


@dataclass(frozen=True)
class Weights:
    """A network that crossface knows by name.

    Attributes:
        alternative: The options that an error suggests if it can't be downloaded.
        installed: Where its publisher's own package keeps it.
    """

    source: HubFile
    licence: str
    sha256: str
    alternative: str
    installed: str = ""

    @property
    def path(self) -> Path:
        ours = models_folder() / Path(self.source.filename).name
        theirs = Path(os.path.expanduser(self.installed))  # noqa: PTH111 (Path's needs a home)
        return theirs if theirs.is_file() and not ours.exists() else ours

    def status(self) -> str:
        """Whether the file is ready, missing or damaged."""
        if not self.path.exists():
            return "missing"
        return "ready" if file_digest(self.path) == self.sha256 else "damaged"

    def fetch(self) -> Path:
        """The checked file, downloaded first if it isn't there."""
        with _downloading:
            if not self.path.exists():
                self._download()
        if self.status() != "ready":
            raise MissingDependencyError(
                f"{self.path} isn't the published file (its SHA-256 differs); "
                "move it away, and crossface will download that"
            )
        return self.path

    def _download(self) -> None:
        cure = (
            f"get it from {self.source.page} and put it in {self.path.parent}, "
            f"or use what needs no download: {self.alternative}"
        )
        with TemporaryDirectory() as scratch:
            downloaded = self.source.download(Path(scratch), self.licence, cure)
            if file_digest(downloaded) != self.sha256:
                raise MissingDependencyError(
                    f"{self.source.filename} was downloaded with the wrong SHA-256; {cure}"
                )
            keep(downloaded, self.path)


def file_digest(path: Path) -> str:
    """A file's SHA-256. It is read again only if it has changed."""
    status = path.stat()
    with _hashing:
        return _digest(path, status.st_ino, status.st_mtime_ns, status.st_size)


@lru_cache(64)
def _digest(path: Path, *stamp: int) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


WEIGHTS = {
    "yunet": Weights(
        HubFile(
            "opencv/face_detection_yunet",
            "face_detection_yunet_2023mar.onnx",
            "3cc26e7f1014a5ee5d74a42acee58bafc9d0a310",
        ),
        "MIT",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "--detector haar --features dsift",
    ),
    "sface": Weights(
        HubFile("opencv/face_recognition_sface", "face_recognition_sface_2021dec_int8bq.onnx"),
        "Apache-2.0",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
        "--features dsift --detector haar",
    ),
    "auraface": Weights(
        HubFile("fal/AuraFace-v1", "glintr100.onnx", "af6d057c9b0ec4071d4c49c80e3539258798b609"),
        "Apache-2.0",
        "a7933ea5330113b01c9b60351d8f4c33003f145d8470ac5f0e52ee2effe25c60",
        "--features dsift",
    ),
    # insightface publishes a zip archive on GitHub. This is a third party's copy of the same bytes.
    "buffalo_l": Weights(
        HubFile(
            "public-data/insightface",
            "models/buffalo_l/w600k_r50.onnx",
            "33c1063c49c785b7652d3fd529f86fa4f149392b",
        ),
        "non-commercial research only",
        "4c06341c33c2ca1f86781dab0e829f88ad5b64be9fba56e56bc9ebdefc619e43",
        "--features dsift",
        installed="~/.insightface/models/buffalo_l/w600k_r50.onnx",
    ),
}
DEFAULT_WEIGHTS = ("yunet", "sface")
