"""Files on the Hugging Face hub. Requests carry no token, and say nothing of the machine."""

import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, Self

from crossface.errors import InputError, MissingDependencyError
from crossface.files.atomic import atomic_write
from crossface.files.folders import models_folder

PREFIX = "hf:"

_PART = r"\w[\w.+ -]*"
_ADDRESS = re.compile(rf"{PREFIX}({_PART}/{_PART})(?:@({_PART}))?/((?:{_PART}/)*{_PART}\.onnx)")
_COMMIT = re.compile("[0-9a-f]{40}")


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
            commit = self._info().sha
            with atomic_write(note, private=False) as stream:
                stream.write(str(commit).encode())
        return self.parse(str(replace(self, revision=note.read_text().strip())))

    def fetch(self) -> Path:
        """The network's file, downloaded with any external weights if it isn't there."""
        if self.path.exists():
            return self.path
        from crossface.runtime.graphs import external_files

        stated = getattr(self._info().card_data, "license", None)
        licence = ascii(stated).strip("'") if stated else "none stated"
        with TemporaryDirectory() as scratch:
            graph = self.download(Path(scratch), licence, self._cure)
            names = [file.relative_to(scratch).as_posix() for file in external_files(graph)]
            # Save the graph last, so that an interrupted download is retried.
            for name in names:
                weights = replace(self, filename=name)
                keep(weights.download(Path(scratch), licence, self._cure), weights.path)
            keep(graph, self.path)
        return self.path

    def download(self, folder: Path, licence: str, cure: str) -> Path:
        """Show the licence, then download the file. `cure` ends a failure's message."""
        with self._client(cure) as client:
            get = partial(
                client.hf_hub_download,
                self.repository,
                self.filename,
                revision=self.revision,
                local_dir=folder,
            )
            size = get(dry_run=True).file_size / 1e6
            # Unless the program has set logging up, this goes to stderr.
            logging.getLogger("crossface").warning(
                f"Downloading {self.filename} ({size:.1f} MB) from {self.page}. Licence: {licence}."
            )
            return Path(get())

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
            raise MissingDependencyError(
                f"{self.filename} can't be downloaded ({_cause(error)}); {cure}"
            ) from error


def keep(downloaded: Path, target: Path) -> None:
    """Copy a finished download to its place."""
    with downloaded.open("rb") as source, atomic_write(target, private=False) as stream:
        shutil.copyfileobj(source, stream)


def _cause(error: BaseException) -> str:
    """The first line of the first error in a chain. The client wraps it in general advice."""
    while error.__cause__ and str(error.__cause__):
        error = error.__cause__
    return str(error).strip().partition("\n")[0][:200].rstrip(".") or type(error).__name__
