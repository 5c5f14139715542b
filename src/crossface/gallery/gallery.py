"""The `Gallery` class: enrol, search, verify and erase."""

import threading
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import chain, permutations
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Floats
from crossface.datasets.dataset import choose_gallery_view
from crossface.errors import CrossfaceWarning, Failure, InputError, Message
from crossface.features.cache import forget_images
from crossface.features.networks import NetworkFunction, offered
from crossface.features.records import Record, split_failures
from crossface.features.sources import Images, Probe, gather, record_of
from crossface.files import StrPath
from crossface.gallery import database
from crossface.gallery.blocks import Blocks
from crossface.gallery.catalog import Catalog, EnrolledImage, Subject, UnknownSubjectError
from crossface.gallery.database import (
    StoredModel,
    load_model,
    provenance_of,
    read_settings,
    transaction,
)
from crossface.gallery.duplicates import Duplicate, find_duplicates, merge_subjects
from crossface.gallery.enrolment import Enrolment, commit, enrol, index
from crossface.gallery.entries import Entry, subject_name
from crossface.gallery.identification import Identification, Search, verify_subject
from crossface.gallery.reenrolment import adopt_cohorts, reenrol, require_model
from crossface.gallery.search import Searcher
from crossface.gallery.selection import Selection, Where
from crossface.log import Log, Provenance, refusal
from crossface.matcher import Decision, Matcher
from crossface.memory import require_memory
from crossface.model.embed import embed, embed_people, embed_vectors
from crossface.model.template import Template
from crossface.tables import tidy


@dataclass(frozen=True)
class Summary:
    """A gallery's counts and settings. `templates` is by view, and `model` is a fingerprint."""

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
            with templates of another model is refused. Any new cohorts in it are stored.
        thumbnails: False stores no pictures of faces. On a new gallery, this is permanent.
        log: A file that gets a JSON line for each search, decision and change, before it is made.

    Example:
        ```py
        gallery = Gallery("people.db", "sketch.cfm")
        gallery.enroll("photos")
        print(gallery.identify("sketch.png").match)
        ```
    """

    def __init__(
        self,
        path: StrPath,
        matcher: Matcher | StrPath | None = None,
        *,
        thumbnails: bool = True,
        log: StrPath | Log | None = None,
    ) -> None:
        self.log = log if isinstance(log, Log) else Log(log)
        self.path = Path(path).absolute()
        self._searcher = Searcher()
        self._loaded: StoredModel | None = None
        self._loading = threading.Lock()
        self._functions: list[NetworkFunction] = []
        if matcher is not None:
            given = _as_matcher(matcher)
            self._functions = given.model.functions
            if database.holds_nothing(self.path):
                database.create(self.path, given.model, thumbnails)
            require_model(self.path, given)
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
        force: bool = False,
        all_faces: bool = False,
    ) -> Enrolment:
        """Add images. An image that its subject already has isn't added again.

        Args:
            images: One or a list of: image files, folders, manifests, saved features, `Dataset`s
                and images in memory. A `FaceSet`, or a video of one person, gives one template.
            subject: Whom they all show. The default is what the data say, or a file's stem.
            view: The images' view; by default it is recognised. Of data that name their own views,
                only this one is enrolled.
            metadata: JSON values to keep with each image, beside a manifest's other columns.
            landmarks: For one image, (x, y) rows to use instead of the detector's.
            subject_pattern: In a folder, a regular expression for the subject's part of a name.
            force: Add images even if they don't match each other or the subject's enrolled ones.
            all_faces: Add everybody in every photo and video, with their file, box and times.
                People who match no subject get numbered names.

        Raises:
            ImageError: Most of the images, or the only one, can't be used. It is a
                `MismatchError` if `force` would have added them.
        """
        stored = self._model()
        model = stored.matcher.model
        view = None if view is None else model.resolve(view)
        labels: Any = {
            "labelled": subject is None and not all_faces,
            "subject_pattern": subject_pattern,
        }
        records = gather(images, model.locator, model.views, view, **labels)
        if landmarks is not None:
            if len(records) != 1 or records[0].members:
                raise InputError("landmarks= is for one image; give several images' in a manifest")
            records = [Record(replace(records[0].sample, landmarks=landmarks))]
        records = list(map(copy, records))
        if not all_faces:
            return enrol(stored, records, subject, metadata or {}, self._thumbnails, force)
        if subject is not None or force:
            raise InputError("--all-faces names people itself; leave out --subject and --force")
        stored.matcher.threshold()  # Refuses a model that can't decide, before any image is read.
        return index(stored, self._searcher, records, metadata or {}, self._thumbnails)

    def enroll_vectors(
        self,
        vectors: ArrayLike,
        subjects: Sequence[object],
        *,
        view: str | None = None,
        metadata: Sequence[Mapping[str, Any]] | None = None,
    ) -> Enrolment:
        """Add plain vectors (N, d) of the model's feature, each with a subject, in one commit."""
        stored = self._model()
        model = stored.matcher.model
        templates = embed_vectors(model, vectors, model.views[-1] if view is None else view)
        notes = [{}] * len(templates) if metadata is None else metadata
        if isinstance(subjects, str) or not len(templates) == len(subjects) == len(notes):
            raise InputError(f"give a subject, and any metadata, for each of {len(templates)} rows")
        entries = (
            Entry(subject_name(subject), template.view, template.row, note)
            for subject, template, note in zip(subjects, templates, notes, strict=True)
        )
        return commit(stored, entries, Enrolment())

    def identify(
        self,
        probe: Probe,
        *,
        view: str | None = None,
        top: int = 10,
        fpir: float = 0.01,
        where: Where | None = None,
        landmarks: Floats | None = None,
        thumbnails: bool = True,
    ) -> Identification:
        """Rank the subjects that an image may show, and say whether the first is a match.

        Args:
            probe: The image, a `FaceSet`, or a video of one person.
            view: Its view; by default it is recognised.
            top: How many subjects to list.
            fpir: How often a probe of someone who isn't enrolled may be called a match.
            where: Search only the images with this metadata, as in `{"site": ["north", "east"]}`.
            landmarks: (x, y) rows to use instead of the detector's: the two eyes, say.
            thumbnails: Whether to include the faces.

        Raises:
            ImageError: The image can't be used.
        """
        search = self._search(top, fpir, thumbnails, where)
        model = search.stored.model
        records = search.mark([record_of(probe, view, landmarks, locator=model.locator)])
        outcomes = embed(model, records, model.views[0], thumbnails=thumbnails)
        return cast(Identification, self._identify(search, outcomes)[0])

    def identify_all(
        self,
        probes: Images,
        *,
        view: str | None = None,
        top: int = 10,
        fpir: float = 0.01,
        where: Where | None = None,
        thumbnails: bool = False,
        all_faces: bool = False,
    ) -> list[Identification | Failure]:
        """`identify` for many images, in one pass. An image that can't be used gives a `Failure`.

        A video gives an answer for each person in it, and with `all_faces` an image gives one for
        each face. Their `origin` says where and when.

        Of a manifest or folder with several views, only the images in `view` are searched for. By
        default, all but those in the gallery's view are.

        Raises:
            ImageError: Most of the images can't be used.
        """
        search = self._search(top, fpir, thumbnails, where)
        model = search.stored.model
        view = None if view is None else model.resolve(view)
        records = gather(probes, model.locator, model.views, view)
        if view is None:
            records = _without_gallery_view(records, model.views[-1] if model.trained else None)
        require_memory(8 * len(records) * model.gallery.size, "the search", "split the probes")
        found = embed_people(model, search.mark(records), model.views[0], all_faces, thumbnails)
        return self._identify(search, found)

    def identify_vectors(
        self,
        vectors: ArrayLike,
        *,
        view: str | None = None,
        top: int = 10,
        fpir: float = 0.01,
        where: Where | None = None,
    ) -> list[Identification]:
        """`identify` for plain vectors (N, d) of the model's feature."""
        search = self._search(top, fpir, False, where)
        model = search.stored.model
        templates = embed_vectors(model, vectors, model.views[0] if view is None else view)
        named = (replace(each, name=f"row {i}") for i, each in enumerate(templates))
        return cast(list[Identification], self._identify(search, named))

    def verify(
        self,
        probe: Probe,
        subject: str,
        *,
        fmr: float = 1e-3,
        view: str | None = None,
        landmarks: Floats | None = None,
    ) -> Decision:
        """Decide whether a probe shows one enrolled subject, by their best template.

        `fmr` holds for the subject, however many images they have.

        Raises:
            InputError: Nobody of that name is enrolled.
            ImageError: The probe can't be used, or can't be judged against any of their images.
        """
        stored = self._model()
        stored.matcher.threshold(fmr)  # Refuses a bad rate before any image is read.
        model, name = stored.model, subject_name(subject)
        with stored.transaction() as db:
            if not (enrolled := Catalog(db).templates(model.gallery, name)):
                raise UnknownSubjectError(f"no subject {name!r} is enrolled; check the spelling")
        record = record_of(probe, view, landmarks, locator=model.locator)
        with self.log.attempt("verify", self.provenance):
            (outcome,), _ = split_failures(embed(model, [record], model.views[0]))
            return verify_subject(stored, outcome, enrolled, fmr)

    def subjects(
        self, containing: str = "", limit: int | None = None, after: str = ""
    ) -> list[Subject]:
        """The subjects in order of name, or the first `limit` past the name `after`.

        Args:
            containing: Words that a name must contain, whatever their case, accents and spacing.
        """
        with transaction(self.path) as db:
            return Catalog(db).subjects(containing, limit, after)

    def images(self, subject: str, limit: int | None = None) -> list[EnrolledImage]:
        """A subject's images with their thumbnails, oldest first; none if they aren't enrolled."""
        with transaction(self.path) as db:
            return Catalog(db).images(tidy(subject), limit)

    def duplicates(self) -> list[Duplicate]:
        """The pairs of subjects who seem to be one person, surest first."""
        return find_duplicates(self._model())

    def merge(self, keep: str, *others: str, force: bool = False) -> int:
        """Give some subjects' images to another, erase their names, and return how many moved.

        Raises:
            MismatchError: They clearly show different people, and `force` isn't set.
        """
        return merge_subjects(self._model(), tidy(keep), [tidy(each) for each in others], force)

    def rename(self, old: str, new: str) -> None:
        """Give a subject a name that nobody else has."""
        with transaction(self.path, write=True) as db:
            Catalog(db).rename(tidy(old), subject_name(new))
            self.log.write("rename", provenance_of(db), {"subject": new, "others": [old]})

    def remove(self, *subjects: str) -> int:
        """Erase subjects from the file and the feature cache, and return how many templates went.

        If one of them isn't enrolled, nobody is removed.
        """
        names = dict.fromkeys(tidy(str(subject)) for subject in subjects)
        with transaction(self.path, write=True) as db:
            catalog = Catalog(db)
            n_templates = catalog.remove(names)
            self.log.write("erase", provenance_of(db), *({"subject": name} for name in names))
        forget_images(catalog.erased_digests)
        return n_templates

    def remove_image(self, subject: str, key: str) -> None:
        """Erase one of a subject's `images`. Erasing their last image erases the subject."""
        with transaction(self.path, write=True) as db:
            catalog = Catalog(db)
            catalog.remove_image(tidy(subject), key)
            self.log.write("erase", provenance_of(db), {"subject": tidy(subject), "key": key})
        forget_images(catalog.erased_digests)

    def reenroll(self, matcher: Matcher | StrPath) -> int:
        """Embed every image again under a new model, and return the number of templates.

        Nothing changes if an image is missing, altered or unusable. The gallery's own model,
        calibrated further, is taken without reading any image.
        """
        given = _as_matcher(matcher)
        self._functions = self._functions + given.model.functions
        self.log.write("reenroll", self.provenance(), {"new_model": given.fingerprint})
        if adopt_cohorts(self.path, given):
            return self.info().n_templates
        return reenrol(self.path, given.model)

    def info(self) -> Summary:
        """What the gallery holds."""
        with transaction(self.path) as db:
            settings = read_settings(db)
            (n_subjects,) = db.execute("SELECT count(*) FROM subjects").fetchone()
            counts: Counter[str] = Counter()
            for block in Blocks(db):
                counts += Counter({block.shelf.kind.view: block.n_templates})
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

    def provenance(self) -> Provenance:
        """The time, and the gallery's model and revision."""
        with transaction(self.path) as db:
            return provenance_of(db)

    def check(self) -> None:
        """Read the whole file, and raise `StorageError` if it is damaged."""
        with transaction(self.path) as db:
            Catalog(db).check()

    def preload(self) -> None:
        """Load the model and a large gallery's templates now, so that no search waits for them."""
        stored = self._model()
        with stored.transaction() as db:
            self._searcher.preload(Blocks(db), stored.scored_size)

    def _search(self, top: int, fpir: float, thumbnails: bool, where: Where | None) -> Search:
        selection = Selection(where) if where else None
        return Search(self._model(), self._searcher, top, fpir, thumbnails, selection)

    def _model(self) -> StoredModel:
        with self._loading, offered(self._functions):
            self._loaded = load_model(self.path, self._loaded, self.log)
            return self._loaded

    def _identify(
        self, search: Search, embedded: Iterable[Template | Failure]
    ) -> list[Identification | Failure]:
        with self.log.attempt("identify", self.provenance):
            templates, failures = split_failures(outcomes := list(embedded))
        found = search.run(templates)
        _note_double_matches(found)
        if self.log and found:
            lines = [each.log_line() for each in found] + [refusal(f.message) for f in failures]
            self.log.write("identify", found[0].provenance, *lines)
        answers = iter(found)
        return [each if isinstance(each, Failure) else next(answers) for each in outcomes]


def _note_double_matches(answers: Sequence[Identification]) -> None:
    by_scene = defaultdict(list)
    for each in answers:
        if each.match and each.origin and each.origin.scene:
            by_scene[each.origin.scene, each.match].append((each, each.origin))
    for (first, ours), (second, theirs) in chain(*(permutations(a, 2) for a in by_scene.values())):
        if ours.is_seen_with(theirs):
            text = f"{second.probe} matches {first.match!r} too, at the same time"
            first.notes.append(Message.of("matches-twice", text))


def _without_gallery_view(records: list[Record], gallery_view: str | None) -> list[Record]:
    """A manifest of several views usually lists the enrolled images beside the probes."""
    views = list(dict.fromkeys(record.sample.view for record in records if record.sample.view))
    if len(views) < 2:
        return records
    left_out = gallery_view or choose_gallery_view(views, None)
    probes = [record for record in records if record.sample.view != left_out]
    if n_left_out := len(records) - len(probes):
        text = f"passed over {n_left_out:,} {left_out} images; --view {left_out} searches with them"
        warnings.warn(text, CrossfaceWarning, stacklevel=3)
    return probes


def _as_matcher(matcher: Matcher | StrPath) -> Matcher:
    return matcher if isinstance(matcher, Matcher) else Matcher.load(matcher)
