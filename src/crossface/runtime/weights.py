"""The published networks' files: where they are, and how they get there."""

import hashlib
import os
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from crossface.errors import MissingDependencyError
from crossface.files.atomic import atomic_write
from crossface.files.folders import models_folder

_downloading = threading.Lock()


@dataclass(frozen=True)
class Weights:
    """One file on the Hugging Face hub. `alternative` is what works without it."""

    filename: str
    repository: str
    licence: str
    sha256: str
    alternative: str

    @property
    def path(self) -> Path:
        return models_folder() / self.filename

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
                "delete it and run 'crossface models download'"
            )
        return self.path

    def _download(self) -> None:
        # The client reads this on import. Without it, it also reports on the machine.
        os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
        from huggingface_hub import hf_hub_download

        with TemporaryDirectory() as scratch:
            try:
                # The file is public, so no token is sent; nor is the client's usual user agent.
                downloaded = hf_hub_download(
                    self.repository,
                    self.filename,
                    local_dir=scratch,
                    token=False,
                    headers={"user-agent": "crossface"},
                )
            except Exception as error:  # The client's errors share no narrower base class.
                raise self._unavailable(f"can't be downloaded ({type(error).__name__})") from error
            if file_digest(Path(downloaded)) != self.sha256:
                raise self._unavailable("was downloaded with the wrong SHA-256")
            with (
                Path(downloaded).open("rb") as source,
                atomic_write(self.path, private=False) as to,
            ):
                shutil.copyfileobj(source, to)

    def _unavailable(self, problem: str) -> MissingDependencyError:
        return MissingDependencyError(
            f"{self.filename} {problem}; get it from https://huggingface.co/{self.repository} and "
            f"put it in {self.path.parent}, or use what needs no download: {self.alternative}"
        )


def file_digest(path: Path) -> str:
    """A file's SHA-256."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


WEIGHTS = {
    "yunet": Weights(
        "face_detection_yunet_2023mar.onnx",
        "opencv/face_detection_yunet",
        "MIT",
        "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
        "--detector haar --features dsift",
    ),
    "sface": Weights(
        "face_recognition_sface_2021dec_int8bq.onnx",
        "opencv/face_recognition_sface",
        "Apache-2.0",
        "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
        "--features dsift --detector haar",
    ),
}
