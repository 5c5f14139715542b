"""Images in, decisions out."""

import os
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats, Mask
from crossface.datasets import Dataset
from crossface.datasets.manifest import PairList, read_pairs
from crossface.errors import Code, CrossfaceWarning, Failure, ImageError, InputError, Message
from crossface.features import sources
from crossface.features.extractors import Feature, parse_feature
from crossface.features.networks import Function, NetworkFunction, offered
from crossface.features.records import Record, split_failures
from crossface.features.sources import GivenVectors, Images, Probe
from crossface.features.store import FeatureStore, takes_landmarks_exactly
from crossface.files import StrPath, write_bytes
from crossface.matcher import decision
from crossface.matcher.collection import Grouping, group_files
from crossface.matcher.decision import Decision, Declined
from crossface.model import storage
from crossface.model.calibration import Threshold
from crossface.model.embed import embed, embed_vectors, for_search
from crossface.model.model import Account, Model, Parameters, untrained
from crossface.model.scoring import Evidence, score_matrix
from crossface.model.template import Template
from crossface.model.template_file import read_templates, write_templates
from crossface.tables import DataFrame
from crossface.training.cohorts import calibrate
from crossface.training.methods import find_method, method_text
from crossface.vision.faces import Face, Locator
from crossface.vision.images import ImageSource, is_one_image

_Data = StrPath | Dataset | DataFrame

_Matcher = TypeVar("_Matcher", bound="Matcher")


@dataclass(frozen=True, eq=False)
class Embedded:
    """A batch's templates as vectors. Those of failed images are zero.

    Attributes:
        failures: By row.
        views: The view that each image was taken to be in, or "" if it failed.
        qualities: Each image's, from 0 to 1. It is 0 for a failure, and for saved features.
    """

    templates: Floats
    failures: dict[int, Failure]
    views: list[str]
    qualities: Floats

    @property
    def usable(self) -> Mask:
        """Which images gave a template."""
        return ~np.isin(np.arange(len(self.templates)), list(self.failures))


@dataclass(eq=False, repr=False)
class Matcher:
    """Compares faces across views, after learning from people seen in several.

    Unfitted, it compares plain embeddings, with a threshold that is rough until it is calibrated.
    An image is a path, a PIL image or an RGB array. A view that isn't stated is recognised. Where
    views can't be told apart, the probe is in the first of `views` and the gallery in the last.
    The arguments are kept as attributes, and saved.

    Args:
        features: One feature or several. `auto` fuses them, and any other method joins them.
            A function is one too: from RGB crops, uint8 of shape (n, 112, 112, 3), to (n, d).
        method: `"auto"`, a learner such as `HDA(shrinkage=0.9)`, or the same as text:
            `"hda,shrinkage=0.9"`.
        detector: `"yunet"`, `"haar"`, or `"none"` for images that are already aligned.
        fast: One detector pass and no mirror image: about three times as quick, and less accurate.
        gallery_view: By default the view called photo, vis or visible, else the first listed.
        unpaired: Ignore the data's subjects. Data that name none need no such flag.
        degrade: Make the second view from the only one, as in `"size=32"` or `"blur=2,jpeg=30"`.
        adapt: Also train a copy of the network for each view that gains by it. It takes minutes,
            and needs the `adapt` extra.
        effort: How long `adapt` trains for, as a multiple of the usual.
        seed: Decides the examples that `adapt` draws.
    """

    features: str | Function | Sequence[str | Function] | None = None
    method: Any = "auto"
    detector: str = "yunet"
    fast: bool = False
    gallery_view: str | None = None
    unpaired: bool = False
    degrade: str | None = None
    adapt: bool = False
    effort: float = 1
    seed: int = 0

    def __post_init__(self) -> None:
        Locator(self.detector)  # Refuses an unknown detector now, and not at the first image.
        self._model: Model | None = None
        self._loaded: Parameters | None = None

    def fit(self, data: _Data | Sequence[_Data] | FeatureStore) -> Self:
        """Learn from manifests, folders or saved features; from the training split, if any.

        A pandas data frame is a manifest, with paths that start from the current folder.
        Images with no subject, and subjects who are in one view only, are learnt from too.
        """
        from crossface.training.adaptation.runs import Effort
        from crossface.training.audit import check_outcome
        from crossface.training.data import open_data, training_rows
        from crossface.training.trainer import train

        if self._loaded and self.method is self._loaded.method and ":" in self.method:
            raise InputError(
                f"a model file can't make crossface import {self.method}; to train with it again, "
                "set matcher.method yourself"
            )
        if not isinstance(data, FeatureStore):
            data = open_data(data, self.detector, self.fast, None, self.unpaired, self.degrade)
            data = data.for_features(self._parse_features(data))
        store, view = data.located_by(self.detector, self.fast), self._gallery_view_in(data.dataset)
        store, features = (
            training_rows(store, view, self.unpaired, self.degrade),
            self._parse_features(store),
        )
        effort = Effort(self.effort, self.seed) if self.adapt else None
        method = replace(find_method(self.method), unpaired=self.unpaired, adapt=effort)
        model = train(store, features, method, view)
        check_outcome(model, store.source)
        self._model = replace(model, parameters=self._parameters(features))
        if model.locator:  # The next `fit` must find faces the same way.
            self.detector, self.fast = model.locator.detector, model.locator.fast
        _warn(*self.account.failures, *self.account.mistakes)
        return self

    def calibrate(self, images: Images, view: str | None = None) -> Self:
        """Set thresholds for the people and conditions that some unlabelled images show.

        It takes ten different people or more in each view; 20 do better. They may be repeated.
        Templates don't change, and what the model knew before still holds.

        Args:
            images: Images, videos, folders or manifests. Rows marked `test` are left out.
            view: Their view; by default it is stated by the data, or recognised.

        Raises:
            InputError: They show too few people, or are in a view that the model doesn't have.
        """
        self._model, failures = calibrate(self.model, self._gather(images, view, "image"))
        _warn(*failures)
        return self

    @property
    def model(self) -> Model:
        """All that has been learnt."""
        if self._model is None:
            features = self._parse_features()
            locator = Locator(self.detector, self.fast, takes_landmarks_exactly(features))
            model = untrained(features, method_text(self.method), locator)
            self._model = replace(model, parameters=self._parameters(features))
        return self._model

    @property
    def trained(self) -> bool:
        """Whether anything has been learnt."""
        return self._model is not None and self._model.trained

    @property
    def views(self) -> tuple[str, ...]:
        """The probes' views, then the gallery's."""
        return self.model.views

    @property
    def account(self) -> Account:
        """What training chose, and its cross-validated figures."""
        if self._model is None or self._model.account is None:
            raise InputError("this matcher isn't trained; call fit first")
        return self._model.account

    def compare(
        self,
        probes: Images | GivenVectors | list[Template],
        gallery: Images | GivenVectors | list[Template],
        probe_view: str | None = None,
        gallery_view: str | None = None,
    ) -> Floats:
        """The (n_probes, n_gallery) scores. Higher is more alike.

        Each side is an image, a folder, a manifest, saved features, a `Dataset`, or a list of them.
        Of data that name their own views, a view given here picks the rows. Every score is on the
        scale of `threshold` called with the same views, whatever view each image is in.

        A model that was trained on your own vectors takes those, one a row, here and in `verify`.

        An image of a list that can't be used scores −inf, and is named in a warning. One that is
        given alone raises `ImageError`. A pair that can't be judged scores −inf too.
        """
        views = self._views(probe_view, gallery_view)
        columns = self._embed(gallery, gallery_view, views[1], "gallery image")
        rows = self._embed(probes, probe_view, views[0], "probe image", against=columns)
        for outcomes in (rows, columns):
            _warn(*(each for each in outcomes if isinstance(each, Failure)))
            if notes := _notes(outcomes, "other-view"):
                _warn(notes[0] + (f" (and so for {len(notes) - 1:,} more)" if notes[1:] else ""))
        return score_matrix(self.model, rows, columns, views)

    def verify(
        self,
        probe: Probe | GivenVectors,
        gallery_image: Probe | GivenVectors,
        fmr: float = 1e-3,
        probe_view: str | None = None,
        gallery_view: str | None = None,
        *,
        landmarks: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
    ) -> Decision:
        """Decide whether two images show one person, at a false match rate.

        Either may be a `FaceSet`, or a video of one person.

        Args:
            landmarks: Each image's eyes, if they are given, to say which face is meant.

        Raises:
            ImageError: An image can't be used, or the pair can't be judged. The message says why.
        """
        views = self._views(probe_view, gallery_view)
        self.threshold(fmr, *views)  # Refuses a bad rate before any image is read.
        records = [
            self._one(probe, probe_view, "probe", landmarks[0]),
            self._one(gallery_image, gallery_view, "gallery", landmarks[1]),
        ]
        first, second = (split_failures([t])[0][0] for t in list(embed(self.model, records, views)))
        (outcome,) = decision.decide_all(self.model, [(first, second)], fmr, views)
        if isinstance(outcome, Declined):
            raise ImageError(Message.of(outcome.code, f"can't judge {outcome}"))
        return outcome

    def verify_pairs(
        self,
        pairs: StrPath | DataFrame | PairList | Iterable[tuple[Any, Any]],
        fmr: float = 1e-3,
        probe_view: str | None = None,
        gallery_view: str | None = None,
    ) -> list[Decision | Declined]:
        """`verify` for many pairs, in their order, embedding each image once.

        If the pairs' own images show that the threshold is too loose for them, it is raised.

        Args:
            pairs: A table with the columns `probe` and `gallery`, or (probe, gallery image) tuples.

        Raises:
            ImageError: Most of the images can't be used.
        """
        views = self._views(probe_view, gallery_view)
        self.threshold(fmr, *views)
        if isinstance(pairs, str | os.PathLike | DataFrame):
            pairs = read_pairs(pairs)
        if isinstance(pairs, PairList):
            records = decision.records_of(pairs, probe_view, gallery_view)
        else:
            listed = [tuple(pair) if isinstance(pair, Iterable) else () for pair in pairs]
            if any(len(pair) != 2 for pair in listed):
                raise InputError("verify_pairs takes a table, or a list of (probe, gallery image)")
            probes = {id(each): self._one(each, probe_view, "probe") for each, _ in listed}
            others = {id(each): self._one(each, gallery_view, "gallery") for _, each in listed}
            records = [(probes[id(first)], others[id(second)]) for first, second in listed]
        return decision.decide_table(
            self.model, decision.embed_pairs(self.model, records, views), fmr, views
        )

    def group(
        self, images: Images, view: str | None = None, *, thumbnails: bool = False
    ) -> Grouping:
        """Say which faces of some photos and videos are one person. It prefers a split to a merge.

        Every face of a photo counts, and every person in a video. A file that can't be used is
        listed among the failures. A run that is interrupted goes on from where it stopped.

        Raises:
            ImageError: No file can be used.
        """
        self.threshold()  # Refuses a model that can't decide, before any image is read.
        return group_files(self.model, self._gather(images, view, "image"), thumbnails)

    def threshold(
        self, fmr: float = 1e-3, probe_view: str | None = None, gallery_view: str | None = None
    ) -> Threshold:
        """The score that different people reach at the rate `fmr`, in a pair of views."""
        model, views = self.model, self._views(probe_view, gallery_view)
        scale = model.calibration(*views)
        is_calibrated = model.cohorts and not model.trained
        evidence = Evidence("calibration", scale) if is_calibrated else Evidence.of(scale)
        return evidence.threshold(fmr, scale)

    def estimated_fmr(
        self, scores: ArrayLike, probe_view: str | None = None, gallery_view: str | None = None
    ) -> Floats:
        """How often different people reach each score: the inverse of `threshold`, down to 1e-9."""
        rates = self.model.calibration(*self._views(probe_view, gallery_view)).fmr(scores)
        return np.maximum(rates, 1e-9)

    def embed(self, images: Images, view: str | None = None) -> Embedded:
        """The templates of images in `view`: by default a sample's own, else the one recognised."""
        outcomes, encoder = self._embed(images, view, self.views[-1], "image"), self.model.gallery
        vectors = np.zeros((len(outcomes), encoder.size), encoder.dtype)
        made = Embedded(vectors, {}, [""] * len(outcomes), np.zeros(len(outcomes)))
        for row, outcome in enumerate(outcomes):
            if isinstance(outcome, Failure):
                made.failures[row] = outcome
            else:
                vectors[row], made.views[row] = outcome.vector, outcome.view
                made.qualities[row] = outcome.quality or 0
        return made

    def save_templates(
        self,
        images: Images,
        path: StrPath,
        view: str | None = None,
        *,
        subject_pattern: str | None = None,
    ) -> dict[str, Any]:
        """Write images' templates to an `.npz` file for a vector database, and return its header.

        Raises:
            ImageError: Most of the images can't be used.
        """
        records = sources.gather(
            images, self.model.locator, self.views, view, subject_pattern=subject_pattern
        )
        if not records:
            raise InputError("give some images")
        split_failures(outcomes := self._embed_records(records, self.views[-1]))
        return write_templates(path, self.model, [each.sample for each in records], outcomes)

    def load_templates(self, path: StrPath) -> list[Template]:
        """The rows of a file that this model wrote. `compare` takes lists of them."""
        return read_templates(path, self.model)

    def locate(self, image: ImageSource, landmarks: ArrayLike | None = None) -> Face:
        """The subject's face in an image, found near the landmarks if any are given."""
        return self.model.image_locator().locate(image, landmarks)

    def embed_vectors(self, vectors: ArrayLike, view: str | None = None) -> Floats:
        """The templates of plain feature vectors, one a row, for a model of one feature."""
        templates = embed_vectors(self.model, vectors, self.views[-1] if view is None else view)
        return np.array([each.vector for each in templates]).reshape(-1, self.model.gallery.size)

    def as_probes(self, templates: Floats) -> Floats:
        """Rows whose dot products with gallery templates are the scores in the learnt space."""
        return self.model.as_probes(templates)

    @property
    def fingerprint(self) -> str:
        """A digest that two matchers share if their templates can be compared."""
        return storage.fingerprint(self.model)

    def save(self, path: StrPath) -> None:
        """Write the model, readable by its owner only. Of a network, it holds only any change."""
        storage.check_replaceable(Path(path))
        write_bytes(path, storage.encode(self.model))

    @classmethod
    def load(cls, path: StrPath, features: Function | Sequence[Function] = ()) -> Self:
        """Read a saved model.

        Args:
            features: The functions that it was trained with, if any. Each must give the vectors
                that it gave then, on two test crops.
        """
        given = [NetworkFunction.of(each) for each in _listed(features) if callable(each)]
        with offered(given):
            model = storage.load(Path(path))
        for each in given:
            if each.function not in [used.function for used in model.functions]:
                raise InputError(
                    f"{path} wasn't trained with the function {each.name}, or it now gives other "
                    "vectors; give the function as it was, or train again"
                )
        return matcher_of(model, cls)

    def _parameters(self, features: tuple[Feature, ...]) -> Parameters:
        adapt = (float(self.effort), int(self.seed)) if self.adapt else None
        return Parameters(features, method_text(self.method), self.unpaired, self.degrade, adapt)

    def _gallery_view_in(self, dataset: Dataset) -> str | None:
        """Training again keeps the gallery's view, if the new data have it."""
        earlier = self.views[-1] if self.trained else None
        if self.gallery_view not in (None, earlier):
            return self.gallery_view
        return earlier if earlier in dataset.views.tolist() else None

    def _parse_features(self, store: FeatureStore | None = None) -> tuple[Feature, ...]:
        names = _listed(self.features)
        # A loaded model knows where its networks are, which their bare names don't say.
        loaded = self._loaded.features if self._loaded else ()
        known = {str(each): each for each in loaded if each.networks}
        parse = parse_feature if store is None else store.feature
        return tuple((isinstance(name, str) and known.get(name)) or parse(name) for name in names)

    def _views(self, probe_view: str | None, gallery_view: str | None) -> tuple[str, str]:
        """The views that are stated or, failing that, assumed."""
        gallery = self.views[-1] if gallery_view is None else self.model.resolve(gallery_view)
        return self.views[0] if probe_view is None else self.model.resolve(probe_view), gallery

    def _gather(self, images: Any, view: str | None, kind: str) -> list[Record]:
        if self.model.locator is None and sources.are_vectors(images):
            features = {f: None for each in self.model.encoders.values() for f in each.features}
            return sources.vector_records(
                images, list(features), view, kind.replace("image", "vector")
            )
        return sources.gather(images, self.model.locator, self.views, view, kind=kind)

    def _one(self, image: Any, view: str | None, side: str, landmarks: Any = None) -> Record:
        if self.model.locator is None and sources.are_vectors(image):
            if len(records := self._gather(image, view, f"{side} image")) == 1:
                return records[0]
        elif is_one_image(image):
            return sources.record_of(
                image, view, landmarks, None, f"{side} image", self.model.locator
            )
        raise InputError(
            "verify takes two single images; use compare for lists, or FaceSet to pool one"
        )

    def _embed(
        self,
        images: Any,
        view: str | None,
        assumed: str,
        kind: str,
        against: Sequence[Template | Failure] = (),
    ) -> list[Template | Failure]:
        if isinstance(images, list) and images and all(isinstance(t, Template) for t in images):
            return images
        if isinstance(images, FeatureStore) and view is None:  # A store keeps its features.
            self._gather(images, view, kind)
            images.extract({each: self.model.features(each) for each in set(images.dataset.views)})
        records = self._gather(images, view, kind)
        if views := {each.view for each in against if isinstance(each, Template)}:
            records = for_search(self.model, records, views)
        outcomes = self._embed_records(records, assumed)
        if len(outcomes) == 1 and sources.names_one_image(images):
            split_failures(outcomes)
        return outcomes

    def _embed_records(self, records: Sequence[Record], assumed: str) -> list[Template | Failure]:
        self.model.gallery.require_room(len(records), "enrol them into a gallery")
        outcomes = list(embed(self.model, records, assumed))
        _warn(*_notes(outcomes, "damaged-video"))
        return outcomes


def matcher_of(model: Model, kind: type[_Matcher]) -> _Matcher:
    """A matcher that holds a stored model, with the settings that it was trained with."""
    asked, locator = model.parameters, model.locator or Locator()
    view = model.views[-1] if model.trained else None
    matcher = kind(
        list(map(str, asked.features)) or None, asked.method, locator.detector, locator.fast, view
    )
    matcher.unpaired, matcher.degrade = asked.unpaired, asked.degrade
    matcher.adapt, (matcher.effort, matcher.seed) = bool(asked.adapt), asked.adapt or (1, 0)
    matcher._model, matcher._loaded = model, asked
    return matcher


def _notes(outcomes: Sequence[Template | Failure], code: Code) -> list[Message]:
    templates = (each for each in outcomes if isinstance(each, Template))
    return [note.about(t.name) for t in templates for note in t.notes if note.code == code]


def _warn(*problems: object) -> None:
    for problem in problems:
        warnings.warn(str(problem), CrossfaceWarning, stacklevel=3)


def _listed(features: str | Function | Sequence[str | Function] | None) -> Sequence[str | Function]:
    return [features] if isinstance(features, str) or callable(features) else features or ()
