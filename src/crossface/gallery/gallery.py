"""The gallery as users hold it."""

import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats
from crossface.errors import Failure, ImageError, InputError
from crossface.files.atomic import StrPath
from crossface.gallery import database
from crossface.gallery.blocks import Blocks
from crossface.gallery.carried import CarriedModel, insist_on, load_model
from crossface.gallery.catalog import Catalog, Subject
from crossface.gallery.database import read_settings, transaction
from crossface.gallery.enrolment import Enrolment, commit, enrol_pictures, prepare
from crossface.gallery.entries import Entry, subject_name
from crossface.gallery.identification import Identification, check_search, decide
from crossface.gallery.pictures import Picture, Probe, make_probe, make_probes
from crossface.gallery.reenrolment import reenrol
from crossface.gallery.search import Searcher
from crossface.gallery.sources import Images, check_assumed_view, collect_pictures, known_view
from crossface.matcher import Matcher
from crossface.memory import require_memory
from crossface.vision.images import ImageSource, image_name


@dataclass(frozen=True)
class Summary:
    """A gallery in figures. `templates` counts each view's, and `model` is a fingerprint."""

    n_subjects: int
    n_templates: int
    templates: dict[str, int]
    probe_view: str
    gallery_view: str
    trained: bool
    model: str
    template_size: int
    template_dtype: str
    thumbnails: bool
    file_bytes: int


class Gallery:
    """Enrolled subjects in one file, with the model that made their templates.

    Threads and processes can share a gallery. Nothing stays open between calls, and each call
    sees all that was finished before it began.

    Args:
        path: The gallery's file.
        matcher: A `Matcher` or a model file. With one, a missing gallery is made, and one
            with templates of another model is refused.
        thumbnails: False stores no pictures of faces. A gallery made so never does.

    Example:
        ```py
        gallery = Gallery("people.db", "sketch.cfm")
        gallery.enroll("photos")
        print(gallery.identify("sketch.png").match)
        ```
    """

    def __init__(
        self, path: StrPath, matcher: Matcher | StrPath | None = None, *, thumbnails: bool = True
    ) -> None:
        self.path = Path(path).absolute()
        self._searcher = Searcher()
        self._loaded: CarriedModel | None = None
        self._loading = threading.Lock()
        if matcher is not None:
            given = _as_matcher(matcher)
            if database.holds_nothing(self.path):
                database.create(self.path, given, thumbnails)
            insist_on(self.path, given)
        with transaction(self.path) as db:
            self._thumbnails = bool(read_settings(db).thumbnails) and thumbnails

    def __len__(self) -> int:
        """The number of subjects."""
        return self.info().n_subjects

    @property
    def matcher(self) -> Matcher:
        """The model that the gallery carries."""
        return self._model().matcher

    def enroll(
        self,
        images: Images,
        subject: str | None = None,
        *,
        view: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        landmarks: Floats | None = None,
        subject_pattern: str | None = None,
    ) -> Enrolment:
        """Add images. One that its subject already has adds nothing.

        Args:
            images: One or a list of: image files, folders, manifests, saved features, `Dataset`s
                and images in memory.
            subject: Whom they all show. The default is what the data say, or a file's stem.
            view: The images' view; by default the gallery's. Of data that name their own views,
                only this one is enrolled.
            metadata: JSON values to keep with each image, beside a manifest's other columns.
            landmarks: For one image, (x, y) rows to use instead of the detector's.
            subject_pattern: In a folder, a regular expression for the subject's part of a name.

        Raises:
            ImageError: Most of the images, or the only one, can't be used.
        """
        model = self._model()
        matcher = model.matcher
        assumed = matcher.views[1] if view is None else known_view(matcher, view)
        pictures = collect_pictures(
            matcher,
            images,
            assumed,
            other_views=view is None,
            labelled=subject is None,
            subject_pattern=subject_pattern,
        )
        if view is None:
            check_assumed_view(matcher, pictures, assumed)
        if landmarks is not None:
            if len(pictures) != 1:
                raise InputError("landmarks= is for one image; give several images' in a manifest")
            pictures = [replace(pictures[0], landmarks=landmarks)]
        pictures = [prepare(picture, matcher, subject, metadata or {}) for picture in pictures]
        return enrol_pictures(model, pictures, self._thumbnails)

    def enroll_vectors(
        self,
        vectors: ArrayLike,
        subjects: Sequence[object],
        *,
        view: str | None = None,
        metadata: Sequence[Mapping[str, Any]] | None = None,
    ) -> Enrolment:
        """Add plain vectors (N, d) of the model's feature, each with a subject: all, or none."""
        model = self._model()
        matcher = model.matcher
        view = matcher.views[1] if view is None else known_view(matcher, view)
        templates = matcher.embed_vectors(vectors, view)
        notes = [{}] * len(templates) if metadata is None else metadata
        if isinstance(subjects, str) or not len(templates) == len(subjects) == len(notes):
            raise InputError(
                f"give a subject, and metadata if any, for each of {len(templates)} rows"
            )
        entries = (
            Entry(subject_name(subject), view, template, note)
            for subject, template, note in zip(subjects, templates, notes, strict=True)
        )
        return commit(model, entries, Enrolment())

    def identify(
        self,
        probe: ImageSource,
        *,
        view: str | None = None,
        top: int = 10,
        fpir: float = 0.01,
        landmarks: Floats | None = None,
        thumbnails: bool = True,
    ) -> Identification:
        """Rank the subjects that an image may show, and say whether the first is a match.

        Args:
            probe: The image.
            view: Its view; by default the model's probe view.
            top: How many subjects to list.
            fpir: How often a probe of someone who isn't enrolled may be called a match.
            landmarks: (x, y) rows to use instead of the detector's: the two eyes, say.
            thumbnails: Whether to include the faces.

        Raises:
            ImageError: The image can't be used.
        """
        model, view = self._prepare(view, top, fpir)
        picture = Picture(image_name(probe, 0), probe, "", view, landmarks)
        made = make_probe(model.matcher, thumbnails, picture)
        if isinstance(made, Failure):
            raise ImageError(str(made))
        return self._search(model, [made], view, top, fpir, thumbnails)[0]

    def identify_all(
        self,
        probes: Images,
        *,
        view: str | None = None,
        top: int = 10,
        fpir: float = 0.01,
        thumbnails: bool = False,
    ) -> list[Identification | Failure]:
        """`identify` for many images, in one pass. An image that can't be used gives a `Failure`.

        Folders, manifests and a `Dataset` stand for their images of `view`.

        Raises:
            ImageError: Most of the images can't be used.
        """
        model, view = self._prepare(view, top, fpir)
        pictures = collect_pictures(model.matcher, probes, view, other_views=False, labelled=False)
        require_memory(
            8 * len(pictures) * model.matcher.template_size, "the search", "split the probes"
        )
        made = make_probes(model.matcher, pictures, thumbnails)
        usable = [each for each in made if isinstance(each, Probe)]
        answers = iter(self._search(model, usable, view, top, fpir, thumbnails))
        return [each if isinstance(each, Failure) else next(answers) for each in made]

    def identify_vectors(
        self, vectors: ArrayLike, *, view: str | None = None, top: int = 10, fpir: float = 0.01
    ) -> list[Identification]:
        """`identify` for plain vectors (N, d) of the model's feature."""
        model, view = self._prepare(view, top, fpir)
        templates = model.matcher.embed_vectors(vectors, view)
        probes = [Probe(f"row {i}", template) for i, template in enumerate(templates)]
        return self._search(model, probes, view, top, fpir, thumbnails=False)

    def subjects(self, containing: str = "", limit: int | None = None) -> list[Subject]:
        """The subjects in order of name, or the first `limit` whose names contain some text."""
        with transaction(self.path) as db:
            return Catalog(db).subjects(containing, limit)

    def remove(self, *subjects: str) -> int:
        """Erase subjects from the file, and return how many templates went.

        If one of them isn't enrolled, nobody is removed.
        """
        with transaction(self.path, write=True) as db:
            return Catalog(db).remove(dict.fromkeys(map(subject_name, subjects)))

    def reenroll(self, matcher: Matcher | StrPath) -> int:
        """Embed every image again under a new model, and return the number of templates.

        Nothing changes if an image is missing, altered or unusable.
        """
        return reenrol(self.path, _as_matcher(matcher))

    def info(self) -> Summary:
        """What the gallery holds."""
        with transaction(self.path) as db:
            settings = read_settings(db)
            (n_subjects,) = db.execute("SELECT count(*) FROM subjects").fetchone()
            counts: Counter[str] = Counter()
            for block in Blocks(db, settings):
                counts += Counter({block.view: block.n_templates})
        return Summary(
            n_subjects=n_subjects,
            n_templates=counts.total(),
            templates=dict(counts),
            probe_view=settings.probe_view,
            gallery_view=settings.gallery_view,
            trained=bool(settings.trained),
            model=settings.fingerprint,
            template_size=settings.size,
            template_dtype=np.dtype(settings.dtype).name,
            thumbnails=bool(settings.thumbnails),
            file_bytes=self.path.stat().st_size,
        )

    def check(self) -> None:
        """Read the whole file, and raise `StorageError` if it is damaged."""
        with transaction(self.path) as db:
            Catalog(db).check()

    def preload(self) -> None:
        """Load the model, and a large gallery's templates, now and not in some later search."""
        with self._model().transaction() as db:
            self._searcher.preload(Blocks(db, read_settings(db)))

    def _model(self) -> CarriedModel:
        with self._loading:
            self._loaded = load_model(self.path, self._loaded)
            return self._loaded

    def _prepare(self, view: str | None, top: int, fpir: float) -> tuple[CarriedModel, str]:
        check_search(top, fpir)
        model = self._model()
        return model, model.matcher.views[0] if view is None else known_view(model.matcher, view)

    def _search(
        self,
        model: CarriedModel,
        probes: Sequence[Probe],
        view: str,
        top: int,
        fpir: float,
        thumbnails: bool,
    ) -> list[Identification]:
        if not probes:
            return []
        vectors = model.matcher.as_probes(np.array([probe.template for probe in probes]))
        with model.transaction() as db:
            found = self._searcher.search(Blocks(db, read_settings(db)), vectors, top)
            return decide(db, model.matcher, found, probes, view, top, fpir, thumbnails)


def _as_matcher(matcher: Matcher | StrPath) -> Matcher:
    return matcher if isinstance(matcher, Matcher) else Matcher.load(matcher)
