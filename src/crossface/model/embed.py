"""The one path from images, sets, scenes and videos to templates."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import count, starmap

import numpy as np
from numpy.typing import ArrayLike

from crossface.arrays import Indices
from crossface.datasets.dataset import view_name
from crossface.errors import Code, Failure, ImageError, InputError, Message
from crossface.features.records import Record, check_failures, extract, in_batches, vectors_of
from crossface.features.traits import CARTOON, DAMAGE, SFACE_OUTPUT, SKETCH, STRANGENESS, Traits
from crossface.learners.rows import as_rows
from crossface.model.encoder import Embedding
from crossface.model.grouping import group, part_track
from crossface.model.model import Model
from crossface.model.pooling import pool, pool_set
from crossface.model.scoring import Comparator
from crossface.model.template import Kind, Template
from crossface.model.view_classifier import Reading, ViewClassifier
from crossface.parallel import one_blas_thread, run_batches, run_jobs
from crossface.vision.faces import NO_FACE, Face
from crossface.vision.images import encode_jpeg, file_sha256
from crossface.vision.tracks import PATIENCE, Track, follow_faces
from crossface.vision.video import Frame, Video, is_video

_Job = tuple[Record, str]
# An unfamiliar image keeps its view's preparation only if that raises its quality by this much.
_WORTH_PREPARING = 0.2
# The least quality of a probe that may go without close-ups and its mirror image.
_CLEAR_QUALITY = 0.75
# A lead in log distance by which an image's tone settles its view.
_CLEAR_TONE = 0.7

_TURNS = {90: "on its side", 180: "upside down", 270: "on its side"}
_MOST_FRAMES = 8
# Frames and people are merged whenever this many more have gathered, which bounds the memory.
_MOST_WAITING = 32


def embed(
    model: Model,
    records: Sequence[Record],
    assumed_views: str | Sequence[str],
    *,
    thumbnails: bool = False,
) -> Iterator[Template | Failure]:
    """Yield each record's template or failure, in order, on every core or on a cluster.

    A set, or a video of one person, gives one template. Nothing else of an image is kept,
    so memory doesn't grow with their number.

    Args:
        assumed_views: The view of a record that states none, if views can't be told apart: one
            for all, or one each.
        thumbnails: Whether templates carry their faces.

    Raises:
        ImageError: Most of one view's images have failed.
    """
    sizes = Counter(record.sample.view for record in records)
    for view in filter(None, sizes):
        model.resolve(view)
    if any(record.sample.image is not None for record in records):
        model.image_locator()
    assumed = [assumed_views] * len(records) if isinstance(assumed_views, str) else assumed_views
    jobs = list(zip(records, assumed, strict=True))
    failed = defaultdict(list)
    outcomes = run_batches(partial(_embed_jobs, model, thumbnails), jobs, "Reading faces")
    for record, outcome in zip(records, outcomes, strict=True):
        if isinstance(outcome, Failure):
            view = record.sample.view
            failed[view].append(outcome)
            check_failures(failed[view], sizes[view], view if len(sizes) > 1 else "")
        yield outcome


def for_search(model: Model, records: Sequence[Record], others: Iterable[str]) -> list[Record]:
    """The records, marked so that clear faces take less work, where that costs little.

    It costs little in SFace's plain cosine. The learnt space needs every close-up and both passes.

    Args:
        others: The views of the templates that they will be compared with.
    """
    photo, learnt = Kind(model.views[-1]), set(model.views[:-1] if model.trained else ())
    is_plain = model.gallery.embeds_with_sface and Comparator.between(model, photo, photo).plain
    if not (is_plain or model.gallery.is_plain_sface) or learnt.intersection(others):
        return list(records)
    stated = set(map(view_name, learnt))
    return [replace(each, is_probe=view_name(each.sample.view) not in stated) for each in records]


def embed_people(
    model: Model,
    records: Sequence[Record],
    assumed_view: str,
    all_faces: bool = False,
    thumbnails: bool = False,
) -> list[Template | Failure]:
    """`embed`, with a template for each person in a video, and perhaps each face of an image."""
    crowds = [
        record
        for record in records
        if (image := record.sample.image) is not None and (all_faces or is_video(image))
    ]
    find = partial(find_people, model, assumed=assumed_view, thumbnails=thumbnails)
    found = dict(zip(crowds, run_jobs(find, crowds, "Finding people"), strict=True))
    others = [record for record in records if record not in found]
    outcomes = iter(list(embed(model, others, assumed_view, thumbnails=thumbnails)))
    return [each for record in records for each in found.get(record) or [next(outcomes)]]


def embed_vectors(model: Model, vectors: ArrayLike, view: str) -> list[Template]:
    """The templates of plain feature vectors, one a row, for a model of one feature."""
    encoder = model.encoder(view)
    if len(encoder.features) > 1:
        raise InputError(
            f"this model fuses {len(encoder.features)} features, so one vector can't feed it; "
            "give it images, or train on saved vectors"
        )
    rows = as_rows(vectors, "vectors")
    return encoder.encode(lambda _: rows)


def _embed_jobs(model: Model, thumbnails: bool, jobs: Sequence[_Job]) -> list[Template | Failure]:
    # Copies are worked on, so that the caller's records don't gather every image's features.
    assumed = {
        replace(record, vectors=dict(record.vectors)): model.resolve(record.sample.view or view)
        for record, view in jobs
    }
    templates: dict[Record, Template | Failure] = {}
    for record, view in assumed.items():
        if record.members:
            own = [(replace(member, forced=record.forced), view) for member in record.members]
            outcomes = run_batches(partial(_embed_jobs, model, thumbnails), own, "Reading faces")
            templates[record] = pool_set(model, record.sample.name, list(outcomes), record.forced)
        elif is_video(record.sample.image) and record.sample.landmarks is None:
            templates[record] = _only_person(model, record, view, thumbnails)
    images = [record for record in assumed if record not in templates]
    for batch in in_batches(model.locator, images, decode=thumbnails):
        made = _make_templates(model, {each: assumed[each] for each in batch}, thumbnails)
        # A probe that only seemed to be a clear photo is done again, with full care.
        if again := [
            r for r, t in made.items() if r.face and r.face.is_clear and _is_hard(model, t)
        ]:
            for record in again:
                record.is_probe, record.place, record.face, record.vectors = False, None, None, {}
            made |= _make_templates(model, {each: assumed[each] for each in again}, thumbnails)
        templates |= {r: replace(t, sha256=file_sha256(r.sample.image)) for r, t in made.items()}
    return [record.failure or templates[record] for record in assumed]


def _is_hard(model: Model, template: Template) -> bool:
    is_learnt = model.trained and template.view != model.views[-1]
    return is_learnt or (template.quality or 0) < _CLEAR_QUALITY


def _make_templates(
    model: Model, assumed: Mapping[Record, str], thumbnails: bool
) -> dict[Record, Template]:
    """The template of each record that doesn't fail.

    Args:
        assumed: Each record's stated view, or else the one to take if views can't be told apart.
    """
    classifier = model.view_classifier
    found = _classify(model, classifier, assumed) if classifier else {}
    views, templates = {**assumed, **{record: each.view for record, each in found.items()}}, {}
    for view, records in _by_view(views).items():
        extract(model.locator, records, model.features(view))
    for view, records in _by_view(views).items():
        encoder = model.encoder(view)
        for record, made in zip(records, encoder.encode(partial(vectors_of, records)), strict=True):
            if (traits := record.vectors.get(encoder.traits)) is not None:
                made = replace(made, traits=traits.astype(encoder.dtype))
            templates[record] = classifier.judge(made, found[record]) if classifier else made
    if model.gallery.embeds_with_sface:
        templates |= _unprepared(model, {r: t for r, t in templates.items() if not t.familiar})
    for record, made in templates.items():
        jpeg = encode_jpeg(record.face.thumbnail()) if thumbnails and record.face else None
        made = replace(made, name=record.sample.name, place=record.place, thumbnail=jpeg)
        templates[record] = replace(made, notes=_notes(model, record, made, assumed[record]))
    return templates


def _classify(
    model: Model, classifier: ViewClassifier, assumed: Mapping[Record, str]
) -> dict[Record, Reading]:
    """Each record's view. Its tone says how to prepare it, so that most cost only one pass."""
    first, settled = _by_tone(model, classifier, assumed) if classifier.tone else (assumed, set())

    def classify(records: Iterable[Record]) -> dict[Record, Reading]:
        kept = [record for record in records if not record.failure]
        return dict(zip(kept, classifier.classify(kept, [assumed[r] for r in kept]), strict=True))

    for view, records in _by_view(first).items():
        alike = [v for v in model.views if classifier.features(v) == classifier.features(view)]
        extract(model.locator, records, [f for each in alike for f in model.features(each)])
    found = classify(assumed)
    everything = [feature for view in model.views for feature in model.features(view)]
    if doubtful := [
        record
        for record, reading in found.items()
        if reading.highest > classifier.doubt or not (classifier.tone or record.sample.view)
        if not (record in settled or record.holds(everything))
    ]:
        extract(model.locator, doubtful, everything)
        found |= classify(doubtful)
    # The training images say little of an unfamiliar one, and a cohort that is like it says more.
    for record, reading in found.items():
        is_open = reading.highest > classifier.limit and not record.sample.view
        traits = record.vectors.get(model.encoder(reading.view).traits)
        if is_open and traits is not None and (population := model.population_of(traits)):
            found[record] = reading._replace(view=population.views[0])
    return found


def _by_tone(
    model: Model, classifier: ViewClassifier, assumed: Mapping[Record, str]
) -> tuple[Mapping[Record, str], set[Record]]:
    """Each record's likeliest view before any preparation, and the records whose view is sure."""
    tone, gallery, first, settled = classifier.tone, model.views[-1], dict(assumed), set()
    assert tone
    extract(model.locator, assumed, tone.features(gallery))
    distances, unlike_all = tone.log_distances(list(assumed)), []
    for record, row, z in zip(assumed, distances, tone.z_scores(distances), strict=True):
        nearest = classifier.nearest(row, assumed[record])
        first[record] = assumed[record] if record.sample.view else nearest
        if z.min() > classifier.doubt and not record.sample.view:
            unlike_all.append(record)
        elif nearest == first[record] and np.diff(np.sort(row))[0] > _CLEAR_TONE:
            settled.add(record)
    # An unfamiliar image needs a plain pass anyway, which may show it to be an ordinary photo.
    if model.gallery.embeds_with_sface:
        plain = {each: each.unprepared() for each in model.features(gallery)}
        extract(model.locator, unlike_all, list(plain.values()))
        for record in (each for each in unlike_all if each.holds(list(plain.values()))):
            if not record.vectors[plain[model.gallery.traits]][[DAMAGE, SKETCH, CARTOON]].any():
                first[record] = gallery
                settled.add(record)
                if record.is_probe:  # It is compared plainly, so one pass will do.
                    record.vectors |= {k: vectors_of([record], v)[0] for k, v in plain.items()}
    return first, settled


def _unprepared(model: Model, unfamiliar: Mapping[Record, Template]) -> dict[Record, Template]:
    """An unfamiliar image is embedded as the untrained matcher would, since it is judged so."""
    plain, traits = Embedding(SFACE_OUTPUT, 0), Traits.beside(SFACE_OUTPUT)
    extract(model.locator, unfamiliar, [plain.feature, traits])
    changed = {}
    for record, template in unfamiliar.items():
        if record.holds([plain.feature, traits]):
            embedding, own = (
                record.vectors[f].astype(model.gallery.dtype) for f in (plain.feature, traits)
            )
            own[STRANGENESS] = template.traits[STRANGENESS]
            other = replace(template, embedding=embedding, traits=own)
            gain = (template.quality or 0) - (other.quality or 0)
            # An adapted network's scores are known only for images like its training ones.
            if gain < _WORTH_PREPARING or model.encoder(template.view).is_adapted:
                changed[record] = other
    return changed


def _by_view(views: Mapping[Record, str]) -> dict[str, list[Record]]:
    groups = defaultdict(list)
    for record, view in views.items():
        if not record.failure:
            groups[view].append(record)
    return groups


def _notes(model: Model, record: Record, template: Template, assumed: str) -> tuple[Message, ...]:
    notes, place, view = dict[Code, str](), record.place, template.view
    if record.sample.view and view != assumed:
        notes["other-view"] = f"it looks like {view}, not {assumed} as stated, and was taken so"
    if not (template.familiar or model.population_of(template.traits)):
        notes["unfamiliar"] = f"it is unlike the {view} images that the model was trained on"
    if place and place.turn:
        notes["turned"] = f"the face lay {_TURNS[place.turn]}, and was turned upright"
    if place and place.n_others:
        others = "1 other face was" if place.n_others == 1 else f"{place.n_others} other faces were"
        notes["other-faces"] = f"{others} passed over"
    return tuple(starmap(Message.of, notes.items()))


@dataclass(frozen=True, eq=False)
class _Person:
    """A person's best frames so far, and the stretches of time in which they were seen."""

    frames: list[Template]
    spans: list[tuple[float, float]]

    @classmethod
    def of(cls, parts: Sequence["_Person"]) -> "_Person":
        frames = sorted((t for each in parts for t in each.frames), key=lambda t: -t.weight)
        spans: list[tuple[float, float]] = []
        for first, last in sorted(span for each in parts for span in each.spans):
            if spans and first - spans[-1][1] <= PATIENCE:
                first, last = spans[-1][0], max(spans.pop()[1], last)
            spans.append((round(first, 3), round(last, 3)))
        return cls(frames[:_MOST_FRAMES], spans)

    def template(self, model: Model) -> Template:
        pooled, spans = pool(model, self.frames), tuple(self.spans)
        assert pooled.origin
        origin = replace(pooled.origin, first_time=spans[0][0], last_time=spans[-1][1])
        return replace(pooled, origin=replace(origin, appearances=spans))


def find_people(
    model: Model, record: Record, assumed: str, thumbnails: bool
) -> Sequence[Template | Failure]:
    """Everybody in a video, in order of appearance, or every face of an image, largest first.

    A file that shows nobody, or can't be read, gives one failure. Landmarks, a set or saved
    features stand for one face.

    Args:
        assumed: The view to take if the record states none, and views can't be told apart.
    """
    image, name = record.sample.image, record.sample.name
    if image is None or record.sample.landmarks is not None:
        return _embed_jobs(model, thumbnails, [(record, assumed)])
    assumed = model.resolve(record.sample.view or assumed)
    embed_face = partial(_embed_face, model, record, assumed, thumbnails)
    try:
        with one_blas_thread:
            if is_video(image):
                noun, found = "person", _in_video(model, Video(image), embed_face)
            else:
                faces = model.image_locator().locate_all(image)
                noun, found = "face", [t for face in faces if (t := embed_face(face, None))]
    except ImageError as error:
        return [Failure(name, error.message)]
    digest, names = file_sha256(image), (f"{name}, {noun} {n}" for n in count(1))
    return [replace(t, name=next(names), sha256=digest) for t in found] or [Failure(name, NO_FACE)]


def _only_person(
    model: Model, record: Record, assumed: str, thumbnails: bool
) -> Template | Failure:
    """The template of a video that shows one person."""
    found, name = find_people(model, record, assumed, thumbnails), record.sample.name
    people = [each for each in found if isinstance(each, Template)]
    if people[1:] and not record.forced:
        cure = "cut or crop it to one of them"
        return Failure(name, f"the video shows {len(people)} people; {cure}", "several-people")
    return replace(pool(model, people) if people[1:] else found[0], name=name)


def _in_video(
    model: Model, video: Video, embed_face: Callable[[Face, Frame], Template | None]
) -> list[Template]:
    people, n_settled = list[_Person](), 0
    followed: dict[Track, list[_Person]] = defaultdict(list)
    for event in follow_faces(model.image_locator(), video):
        if isinstance(event, Track):
            people += _merged(model, followed.pop(event, []), part_track)
            if len(people) > 2 * n_settled + _MOST_WAITING:
                n_settled = len(people := _merged(model, people, group))
        elif made := embed_face(event.face, event.frame):
            parts = followed[event.track]
            parts.append(_Person([made], [(event.first, event.last)]))
            if not len(parts) % _MOST_WAITING:
                parts[:] = _merged(model, parts, part_track)
    people = sorted(_merged(model, people, group), key=lambda each: each.spans[0])
    found = (each.template(model) for each in people)
    damage = [Message.of("damaged-video", video.damage)] if video.damage else []
    return [replace(each, notes=(*each.notes, *damage)) for each in found]


def _merged(
    model: Model, parts: Sequence[_Person], by: Callable[[Model, Sequence[Template]], Indices]
) -> list[_Person]:
    groups = defaultdict(list)
    for part, number in zip(parts, by(model, [p.template(model) for p in parts]), strict=True):
        groups[number].append(part)
    return list(map(_Person.of, groups.values()))


def _embed_face(
    model: Model, source: Record, assumed: str, thumbnails: bool, face: Face, frame: Frame | None
) -> Template | None:
    """The template of one face of a scene, or of a video's frame."""
    record = Record(replace(source.sample, image=face.decoded), face.place, face=face)
    if not (made := _make_templates(model, {record: assumed}, thumbnails).get(record)):
        return None
    origin = replace(made.source, box=face.box, scene=source.sample.name)
    if frame:
        time, camera = round(frame.time, 3), frame.camera or None
        origin = replace(origin, best_time=time, best_frame=frame.number, camera=camera)
    return replace(made, origin=origin)
