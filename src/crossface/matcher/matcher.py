"""Images in, decisions out."""

import hashlib
import json
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats
from crossface.datasets import Dataset, check_dataset
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.files.atomic import StrPath, atomic_write
from crossface.learners.rows import as_rows
from crossface.matcher import modelfile
from crossface.matcher.account import Account
from crossface.matcher.calibration import Calibration, Threshold
from crossface.matcher.embedding import Embedded, Job, embed_images, embed_store
from crossface.matcher.model import UNTRAINED_VIEWS
from crossface.matcher.modelfile import Contents
from crossface.matcher.store import FeatureStore
from crossface.matcher.untrained import no_threshold, untrained
from crossface.memory import require_memory
from crossface.parallel import run_jobs
from crossface.vision.faces import Face, Locator
from crossface.vision.features import parse_feature
from crossface.vision.images import ImageSource, image_name

Images: TypeAlias = ImageSource | Iterable[ImageSource] | Dataset

# The two sides of a model.
_PROBE, _GALLERY = 0, 1


@dataclass(frozen=True)
class Decision:
    """The outcome of comparing two images. It is true if they match.

    Attributes:
        estimated_fmr: How often two different people are expected to score this high.
    """

    match: bool
    score: float
    threshold: Threshold
    estimated_fmr: float

    def __bool__(self) -> bool:
        return self.match


class Matcher:
    """Compares faces across two views, after learning from people seen in both.

    Unfitted, it compares plain embeddings, with a threshold that isn't calibrated. An image is a
    path, a PIL image or an RGB array. Where views are left out, the probe is in the first of
    `views` and the gallery in the second.

    Args:
        features: One feature or several. `auto` fuses them, and any other method joins them.
        method: `"auto"`, a learner such as `HDA(shrinkage=0.9)`, or a learner's name.
        detector: `"yunet"`, `"haar"`, or `"none"` for images that are already aligned.
        fast: One detector pass and no mirror image: about three times as quick, and less accurate.
        gallery_view: By default the view called photo, vis or visible, else the first listed.
    """

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        method: Any = "auto",
        detector: str = "yunet",
        fast: bool = False,
        gallery_view: str | None = None,
    ) -> None:
        self._features = [features] if isinstance(features, str) else list(features or ())
        self._method = method
        self._locator = Locator(detector, fast, exact=True)
        self._gallery_view = gallery_view
        self._held: Contents | None = None

    def fit(self, data: StrPath | Dataset | FeatureStore) -> Self:
        """Learn from a manifest, a folder or saved features; from the training split, if any."""
        if not isinstance(data, FeatureStore):
            data = FeatureStore.open(data, self._locator.detector, self._locator.fast)
        check_dataset(data.dataset)
        self.fit_rows(data.training())
        for failure in self.account.failures:
            warnings.warn(str(failure), CrossfaceWarning, stacklevel=2)
        return self

    def fit_rows(self, store: FeatureStore) -> Self:
        """Learn from every sample of a store, whatever its split."""
        from crossface.matcher.fitting import fit

        self._held = fit(store, self._features, self._method, self._gallery_view)
        return self

    @property
    def trained(self) -> bool:
        """Whether anything has been learnt."""
        return self._held is not None and self._held.account is not None

    @property
    def views(self) -> tuple[str, str]:
        """The probe's view and the gallery's."""
        return self._contents.model.views

    @property
    def account(self) -> Account:
        """What training chose, and its cross-validated figures."""
        if self._held is None or self._held.account is None:
            raise InputError("this matcher isn't trained; call fit first")
        return self._held.account

    def compare(
        self,
        probes: Images,
        gallery: Images,
        probe_view: str | None = None,
        gallery_view: str | None = None,
    ) -> Floats:
        """The (n_probes, n_gallery) scores. Higher is more alike.

        An image of a list that can't be used scores −inf, and is named in a warning. One that is
        given alone raises `ImageError`.
        """
        rows = self._embed(probes, probe_view, _PROBE)
        columns = self._embed(gallery, gallery_view, _GALLERY)
        for failure in (*rows.failures.values(), *columns.failures.values()):
            warnings.warn(str(failure), CrossfaceWarning, stacklevel=2)
        n_scores = len(rows.templates) * len(columns.templates)
        require_memory(4 * n_scores, f"a table of {n_scores:,} scores", "pass fewer probes at once")
        scores = self.as_probes(rows.templates) @ columns.templates.astype(np.float32).T
        scores[~rows.usable] = scores[:, ~columns.usable] = -np.inf
        return scores

    def verify(
        self,
        probe: ImageSource,
        gallery_image: ImageSource,
        fmr: float = 1e-3,
        probe_view: str | None = None,
        gallery_view: str | None = None,
    ) -> Decision:
        """Decide whether two images show one person, at a false match rate."""
        threshold = self.threshold(fmr, probe_view, gallery_view)
        if not (_is_one_image(probe) and _is_one_image(gallery_image)):
            raise InputError("verify takes two single images; use compare for lists of them")
        self._ready_locator()
        pair = (probe, probe_view, _PROBE), (gallery_image, gallery_view, _GALLERY)
        first, second = run_jobs(lambda job: self._embed(*job).templates[0], pair, "")
        score = float(self.as_probes(first) @ second.astype(np.float32))
        estimated = float(self.estimated_fmr(score, probe_view, gallery_view))
        return Decision(score >= threshold, score, threshold, estimated)

    def threshold(
        self, fmr: float = 1e-3, probe_view: str | None = None, gallery_view: str | None = None
    ) -> Threshold:
        """The score that different people reach at the rate `fmr`, in a pair of views."""
        return self._calibration(probe_view, gallery_view).threshold(fmr)

    def estimated_fmr(
        self, scores: ArrayLike, probe_view: str | None = None, gallery_view: str | None = None
    ) -> Floats:
        """How often different people reach each score: the inverse of `threshold`."""
        return self._calibration(probe_view, gallery_view).fmr(scores)

    def embed(self, images: Images | FeatureStore, view: str | None = None) -> Embedded:
        """The templates of images in `view`: by default the gallery's, or a sample's own."""
        if isinstance(images, FeatureStore):
            self._check_store(images)
            sides = [self._side(view or own, _GALLERY) for own in images.dataset.views.tolist()]
            return embed_store(self._contents.model, images, sides)
        return self._embed(images, view, _GALLERY)

    def locate(self, image: ImageSource, landmarks: ArrayLike | None = None) -> Face:
        """The subject's face in an image. Landmarks, if given, take the detector's place."""
        return (self._ready_locator() if self._held else self._locator).locate(image, landmarks)

    def embed_face(self, face: Face, view: str | None = None) -> Floats:
        """The template of a face that `locate` found."""
        model, side = self._contents.model, self._side(view, _GALLERY)
        vectors = model.describe(face, side, mirror=not self._ready_locator().fast)
        template: Floats = model.templates({k: v[None] for k, v in vectors.items()}, side)[0]
        return template

    def embed_vectors(self, vectors: ArrayLike, view: str | None = None) -> Floats:
        """The templates of plain feature vectors, one a row, for a model of one feature."""
        model, side = self._contents.model, self._side(view, _GALLERY)
        name, *others = model.features(side)
        if others:
            raise InputError(
                f"this model fuses {len(others) + 1} features, so one vector can't feed it; "
                "give it images, or train on saved vectors"
            )
        return model.templates({name: as_rows(vectors, "vectors")}, side)

    def as_probes(self, templates: Floats) -> Floats:
        """Rows whose dot products with gallery templates are the scores."""
        return self._contents.model.as_probes(templates)

    @property
    def template_size(self) -> int:
        """The number of values in a template."""
        return self._contents.model.size

    @property
    def template_dtype(self) -> np.dtype[np.floating]:
        """The type of those values."""
        return self._contents.model.dtype

    @property
    def fingerprint(self) -> str:
        """A digest that two matchers share if their templates can be compared."""
        header, arrays = modelfile.describe_model(self._contents)
        digest = hashlib.sha256(json.dumps(header, sort_keys=True).encode())
        for array in arrays.values():
            digest.update(array)
        return digest.hexdigest()

    def save(self, path: StrPath) -> None:
        """Write the model, readable by its owner only. The networks' weights aren't part of it."""
        modelfile.check_replaceable(Path(path))
        with atomic_write(path) as stream:
            stream.write(self.to_bytes())

    @classmethod
    def load(cls, path: StrPath) -> Self:
        """Read a saved model."""
        with Path(path).open("rb") as stream:
            modelfile.check_start(stream.read(9), str(path))
        require_memory(2 * Path(path).stat().st_size, f"loading {path}", "free some memory")
        return cls.from_bytes(Path(path).read_bytes(), str(path))

    def to_bytes(self) -> bytes:
        """The bytes that `save` writes."""
        return modelfile.encode(self._contents)

    @classmethod
    def from_bytes(cls, data: bytes, name: str = "the model") -> Self:
        """The matcher in the bytes of a model file, which messages call `name`."""
        matcher = cls()
        matcher._held = modelfile.decode(data, name)
        return matcher

    @property
    def _contents(self) -> Contents:
        if self._held is None:
            self._held = untrained("+".join(self._features) or "sface", self._locator)
        return self._held

    def _ready_locator(self) -> Locator:
        """The locator, once the networks are known to be those that the model was trained with."""
        if self._contents.locator is None:
            raise InputError(
                "this model was trained on vectors from elsewhere, so it can't read images; "
                "give it vectors, or train on images"
            )
        for name, digest in self._contents.model.networks.items():
            if (feature := parse_feature(name)).digest() != digest:
                raise InputError(
                    f"{feature.weights or feature.name} isn't the network that this model was "
                    f"trained with (SHA-256 {digest[:12]}…); restore that file or train again"
                )
        return self._contents.locator

    def _check_store(self, store: FeatureStore) -> None:
        """Refuse features that aren't made as the model's were. Those from elsewhere can't say."""
        own, source = self._contents.locator, store.dataset.source
        if not store.saved:
            self._ready_locator()
        if own and store.locator and store.locator != own:
            raise InputError(
                f"the features of {source} are made with {store.locator.options}, and the model's "
                f"with {own.options}; extract them the model's way, or give the images"
            )
        saved = store.saved.networks if store.saved else {}
        for name, digest in self._contents.model.networks.items():
            if saved.get(name, digest) != digest:
                raise InputError(
                    f"{source} has {name} from another network than the model's (SHA-256 "
                    f"{digest[:12]}…); extract it with that one, or give the images"
                )

    def _embed(self, images: Images, view: str | None, default: int) -> Embedded:
        alone = False
        if isinstance(images, Dataset):
            jobs = [
                Job(
                    s.name,
                    b"" if s.image is None else s.image,
                    self._side(view or s.view, default),
                    s.landmarks,
                )
                for s in images.samples
            ]
        else:
            side, alone = self._side(view, default), _is_one_image(images)
            sources: Any = [images] if alone else images
            kind = f"{UNTRAINED_VIEWS[default]} image"
            jobs = [Job(image_name(image, i, kind), image, side) for i, image in enumerate(sources)]
        embedded = embed_images(self._contents.model, self._ready_locator(), jobs)
        if alone and embedded.failures:
            raise ImageError(str(embedded.failures[0]))
        return embedded

    def _side(self, view: str | None, default: int) -> int:
        return self._contents.model.side(view) if view is not None and self.trained else default

    def _calibration(self, probe_view: str | None, gallery_view: str | None) -> Calibration:
        if not self._contents.calibrations:
            raise no_threshold(self._contents.model.features(_PROBE)[0])
        # The sides' sum is 1 across the views, whichever comes first.
        pair = self._side(probe_view, _PROBE) + self._side(gallery_view, _GALLERY)
        return self._contents.calibrations[pair]


def _is_one_image(images: Images) -> bool:
    if isinstance(images, np.ndarray) and images.dtype.kind not in "OU":
        return not (images.ndim == 4 or (images.ndim == 3 and images.shape[2] > 4))
    return isinstance(images, str | bytes) or not isinstance(images, Iterable)
