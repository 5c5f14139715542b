"""Networks' files: where they are kept, and their download from the Hugging Face hub.

Requests carry no token, and say nothing of the machine.
"""

import logging
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from crossface.errors import InputError, MissingDependencyError
from crossface.files import draft_prefix, file_digest, models_folder, write_bytes

PREFIX = "hf:"

_PART = r"\w[\w.+ -]*"
_ADDRESS = re.compile(rf"{PREFIX}({_PART}/{_PART})(?:@({_PART}))?/((?:{_PART}/)*{_PART}\.onnx)")
_COMMIT = re.compile("[0-9a-f]{40}")
_downloading = threading.Lock()


@dataclass(frozen=True)
class HubFile:
    """One file of a repository. `str` gives `hf:OWNER/REPO@REVISION/FILE`."""

    repository: str
    filename: str
    revision: str = "main"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := _ADDRESS.fullmatch(text)):
            raise InputError(
                f"{text!a} isn't a network on the hub; write hf:OWNER/REPO/FILE.onnx, "
                "or hf:OWNER/REPO@REVISION/FILE.onnx"
            )
        return cls(match[1], match[3], match[2] or cls.revision)

    def __str__(self) -> str:
        return f"{PREFIX}{self.repository}@{self.revision}/{self.filename}"

    @property
    def path(self) -> Path:
        """Where `fetch` keeps it."""
        return self._folder / self.revision / self.filename

    def pinned(self) -> Self:
        """The file at a commit. A branch or a tag is looked up once, and then remembered."""
        if _COMMIT.fullmatch(self.revision):
            return self
        note = self._folder / f"{self.revision}.commit"
        if not note.exists():
            write_bytes(note, str(self._info().sha).encode(), private=False)
        return self.parse(str(replace(self, revision=note.read_text().strip())))

    def fetch(self) -> Path:
        """The network's file, downloaded with any external weights if it isn't there."""
        if not self.path.exists():
            from crossface.runtime.layers import external_files

            stated = getattr(self._info().card_data, "license", None)
            licence = ascii(stated).strip("'") if stated else "none stated"
            with self.download(self.path.parent, licence, self._cure) as graph:
                for file in external_files(graph):
                    name = Path(self.filename).parent / file.relative_to(graph.parent)
                    weights = replace(self, filename=name.as_posix())
                    with weights.download(weights.path.parent, licence, self._cure) as part:
                        part.replace(weights.path)
                # The graph comes last, so that an interrupted download is retried.
                graph.replace(self.path)
        return self.path

    @contextmanager
    def download(self, folder: Path, licence: str, cure: str) -> Iterator[Path]:
        """Show the licence, and download to a draft in `folder`. `cure` ends a failure's message.

        The hub's own cache holds symbolic links, through which ONNX refuses to read weights.
        """
        folder.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(".part", draft_prefix(folder), folder) as draft:
            with self._client(cure) as client:
                get = partial(
                    client.hf_hub_download, self.repository, self.filename, local_dir=draft
                )
                size = get(revision=self.revision, dry_run=True).file_size / 1e6
                # Unless the program has set logging up, this goes to stderr.
                logging.getLogger("crossface").warning(
                    f"Downloading {self.filename} ({size:.1f} MB) from {self.page}. "
                    f"Licence: {licence}."
                )
                downloaded = Path(get(revision=self.revision))
            yield downloaded

    @property
    def page(self) -> str:
        return f"https://huggingface.co/{self.repository}"

    @property
    def _folder(self) -> Path:
        return models_folder() / "hub" / self.repository

    @property
    def _cure(self) -> str:
        return f"check the name at {self.page}, or download the file yourself and give its path"

    def _info(self) -> Any:
        with self._client(self._cure) as client:
            return client.model_info(self.repository, revision=self.revision, timeout=30)

    @contextmanager
    def _client(self, cure: str) -> Iterator[Any]:
        from huggingface_hub import HfApi, constants

        # The client reads this variable only on import, which the program may have done already.
        os.environ["HF_HUB_DISABLE_TELEMETRY"], constants.HF_HUB_DISABLE_TELEMETRY = "1", True
        try:
            yield HfApi(token=False, headers={"user-agent": "crossface"})
        except Exception as error:  # The client's errors share no narrower base class.
            first: BaseException = error  # The client wraps it in general advice.
            while first.__cause__ and str(first.__cause__):
                first = first.__cause__
            cause = str(first).strip().partition("\n")[0][:200].rstrip(".") or type(first).__name__
            raise MissingDependencyError(
                f"{self.filename} can't be downloaded ({cause}); {cure}"
            ) from error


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
        with self.source.download(self.path.parent, self.licence, cure) as downloaded:
            if file_digest(downloaded) != self.sha256:
                raise MissingDependencyError(
                    f"{self.source.filename} was downloaded with the wrong SHA-256; {cure}"
                )
            downloaded.replace(self.path)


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
