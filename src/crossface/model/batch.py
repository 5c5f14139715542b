"""A batch of located faces to templates: recognise each one's view, judge it, and encode it."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import starmap

from crossface.arrays import Floats
from crossface.errors import Code, Message
from crossface.features.extractors import Feature
from crossface.features.quality import LOOK, SFACE_OUTPUT, STRANGENESS, Traits
from crossface.features.records import Record, extract, vectors_of
from crossface.model.cohort import Population
from crossface.model.encoder import Embedding
from crossface.model.model import Model
from crossface.model.recogniser import Reading, Recogniser
from crossface.model.template import Template

# An unfamiliar image keeps its view's preparation only if that raises its quality by this much.
_WORTH_PREPARING = 0.2
_TURNS = {90: "on its side", 180: "upside down", 270: "on its side"}


def make_templates(model: Model, assumed: Mapping[Record, str]) -> dict[Record, Template]:
    """The template of each record that doesn't fail.

    Args:
        assumed: Each record's stated view, or else the one to take if views can't be told apart.
    """
    recogniser = model.recogniser
    found = _recognise(model, recogniser, assumed) if recogniser else {}
    views = {**assumed, **{record: each.view for record, each in found.items()}}
    _extract(model, views, model.features)
    templates = {}
    for view, records in _by_view(views).items():
        encoder = model.encoder(view)
        for record, made in zip(records, encoder.encode(partial(vectors_of, records)), strict=True):
            if (traits := record.vectors.get(encoder.traits)) is not None:
                made = replace(made, traits=traits.astype(encoder.dtype))
            templates[record] = recogniser.judge(made, found[record]) if recogniser else made
    if model.gallery.embeds_with_sface:
        templates |= _unprepared(model, {r: t for r, t in templates.items() if not t.familiar})
    return {
        record: replace(made, notes=_notes(model, record, made, assumed[record]))
        for record, made in templates.items()
    }


def _recognise(
    model: Model, recogniser: Recogniser, assumed: Mapping[Record, str]
) -> dict[Record, Reading]:
    """Each record's reading. Most cost one pass, prepared for the view tried first."""
    first = dict(assumed)
    unstated = [record for record in assumed if not record.sample.view]
    if recogniser.tone and unstated:
        extract(model.locator, unstated, recogniser.tone.features(model.views[-1]))
        for record, row in zip(unstated, recogniser.tone.log_distances(unstated), strict=True):
            first[record] = recogniser.nearest(row, assumed[record])

    def alike(view: str) -> list[Feature]:
        same = (v for v in model.views if recogniser.features(v) == recogniser.features(view))
        return [feature for each in same for feature in model.features(each)]

    def judge(records: Sequence[Record]) -> dict[Record, Reading]:
        records = [record for record in records if not record.failure]
        found = recogniser.recognise(records, [assumed[record] for record in records])
        return dict(zip(records, found, strict=True))

    _extract(model, first, alike)
    judged = judge(list(assumed))
    doubtful = [
        record
        for record, reading in judged.items()
        if reading.highest > recogniser.doubt or not (recogniser.tone or record.sample.view)
    ]
    everything = [feature for view in model.views for feature in model.features(view)]
    if doubtful := [record for record in doubtful if not record.holds(everything)]:
        extract(model.locator, doubtful, everything)
        judged |= judge(doubtful)
    # The training images say little of an unfamiliar one, and a cohort that is like it says more.
    for record, reading in judged.items():
        if reading.highest > recogniser.limit and not record.sample.view:
            traits = record.vectors.get(model.encoder(reading.view).traits)
            if population := _population_of(model, traits):
                judged[record] = reading._replace(view=population.views[0])
    return judged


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


def _extract(
    model: Model, views: Mapping[Record, str], features: Callable[[str], Sequence[Feature]]
) -> None:
    for view, records in _by_view(views).items():
        extract(model.locator, records, features(view))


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
    if not (template.familiar or _population_of(model, template.traits)):
        notes["unfamiliar"] = f"it is unlike the {view} images that the model was trained on"
    if place and place.turn:
        notes["turned"] = f"the face lay {_TURNS[place.turn]}, and was turned upright"
    if place and place.n_others:
        others = "1 other face was" if place.n_others == 1 else f"{place.n_others} other faces were"
        notes["other-faces"] = f"{others} passed over"
    return tuple(starmap(Message.of, notes.items()))


def _population_of(model: Model, traits: Floats | None) -> Population | None:
    """The calibrated population that an image looks most like, if it looks like any."""
    if traits is None:
        return None
    sides = (side for cohort in model.cohorts for side in cohort.sides if side.admits(traits))
    return min(sides, key=lambda side: float(side.distances(traits[LOOK])), default=None)
