"""Whatever two real images are given, different people match about as rarely as was asked."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageFilter

from benchmarks import changes
from benchmarks.cohorts import web
from crossface import Gallery, Matcher
from crossface.datasets import Dataset, Sample, load_dataset
from crossface.errors import CrossfaceWarning, ImageError, InputError
from crossface.matcher import FeatureStore
from crossface.model import storage
from crossface.model.embed import embed
from crossface.model.migration import add_checks
from crossface.model.scoring import score_matrix
from crossface.runtime.weight_change import WeightChange
from crossface.vision.images import read_image
from tests.model_bytes import from_bytes, reloaded

pytestmark = pytest.mark.slow

N_PEOPLE = 30
CHANGES = changes.glasses, changes.watermark, changes.motion, changes.smooth, changes.lines
SPOILERS = {
    "as it is": lambda image: image,
    "blurred": lambda image: image.filter(ImageFilter.GaussianBlur(2)),
    "very blurred": lambda image: image.filter(ImageFilter.GaussianBlur(5)),
    "tiny": lambda image: image.resize((32, 40), Image.Resampling.BOX),
    **{
        change.__name__: lambda image, change=change: np.uint8(
            np.clip(change(np.array(image.convert("RGB")), (100, 125), 1), 0, 255)
        )
        for change in CHANGES
    },
    "upside down": lambda image: image.rotate(180),
    "sideways": lambda image: image.rotate(90, expand=True),
}


@pytest.fixture(scope="module")
def cufs(real_data):
    return FeatureStore.open(load_dataset(real_data / "cufs"))


@pytest.fixture(scope="module")
def sketch_model(cufs):
    matcher = Matcher().fit(cufs)
    assert not matcher.account.mistakes
    return matcher


@pytest.fixture(scope="module")
def images(cufs):
    """Test people's images of a view, spoilt, in one order of subjects."""
    samples = sorted(cufs.dataset.samples, key=lambda sample: sample.subject)

    def spoilt(view, how="as it is", people=slice(N_PEOPLE)):
        chosen = [s for s in samples if (s.view, s.split) == (view, "test")][people]
        return [SPOILERS[how](Image.open(sample.image)) for sample in chosen]

    return spoilt


@pytest.fixture(scope="module")
def gallery(sketch_model, images, tmp_path_factory):
    made = Gallery(tmp_path_factory.mktemp("promise") / "g.db", sketch_model)
    for number, photo in enumerate(images("photo")):
        assert made.enroll(photo, str(number)).views == {"photo": 1}
    return made


def rates(matcher, probes, gallery, *views):
    """The shares of strangers and of true pairs that match."""
    accepted = matcher.compare(probes, gallery, *views) >= matcher.threshold(1e-3, *views)
    same = np.eye(len(accepted), dtype=bool)
    return accepted[~same].mean(), accepted[same].mean()


def test_grey_and_dim_photos_are_not_taken_for_sketches(sketch_model, real_data):
    grey = [read_image(real_data / f"orl/s{n}/1.pgm") for n in range(1, 13)]
    dim = [read_image(each)[::3, ::3] // 3 for each in sorted(real_data.glob("strangers/*/*"))[:8]]
    assert set(sketch_model.embed([*grey, *dim], view=None).views) == {"photo"}


def test_ordinary_photos_are_judged_as_the_untrained_matcher_judges_them(sketch_model, real_data):
    first, second = ([real_data / f"orl/s{n}/{i}.pgm" for n in range(1, 21)] for i in (1, 6))
    strangers, true_pairs = rates(sketch_model, first, second)
    assert strangers <= 0.005
    assert true_pairs == rates(Matcher(), first, second)[1] > 0.85


def test_an_unfamiliar_probe_of_an_adapted_view_is_not_scored_in_the_learnt_space(
    sketch_model, cufs
):
    model, test = sketch_model.model, cufs.take(cufs.dataset.splits == "test")
    sketch, photo = (
        next(embed(model, test.in_view(view).records[:1], view)) for view in model.views
    )
    change = WeightChange.of("any", {"layer": (np.ones((1, 1, 1, 1)), np.ones(1))})
    encoder = model.encoder("sketch")
    channels = tuple(replace(c, feature=c.feature.adapted(change)) for c in encoder.channels)
    encoders = {**model.encoders, "sketch": replace(encoder, channels=channels)}
    adapted = replace(model, encoders=encoders)

    def score(model, *familiar):
        pair = ([replace(t, familiar=f)] for t, f in zip((sketch, photo), familiar, strict=True))
        return score_matrix(model, *pair, model.views).item()

    learnt, plain = score(model, True, True), score(model, False, False)
    assert score(model, False, True) == score(adapted, True, False) == learnt != plain
    assert score(adapted, False, True) == plain


@pytest.mark.parametrize("how", ["blurred", "tiny"])
def test_two_spoilt_images_dont_match_for_being_spoilt(sketch_model, images, how):
    assert rates(sketch_model, images("sketch", how), images("photo", how))[0] <= 0.005


def test_a_version_1_model_is_guarded_by_the_rules(sketch_model, images):
    old = from_bytes(storage.encode(add_checks(sketch_model.model)))
    # It can't tell views apart, so the second sketch is taken for a photo.
    assert rates(old, *[images("sketch")] * 2)[0] <= 0.02
    assert rates(old, images("sketch", "blurred"), images("photo", "blurred"))[0] <= 0.01
    assert rates(old, images("sketch"), images("photo"))[1] >= 0.93


@pytest.mark.parametrize("how", [each.__name__ for each in CHANGES])
def test_one_condition_on_both_images_is_safe_alone_and_useful_once_calibrated(
    sketch_model, images, how
):
    sketches, photos = (images(view, how, slice(100)) for view in ("sketch", "photo"))
    assert rates(Matcher(), photos[:60], photos[:60])[0] <= 0.03
    matcher = reloaded(sketch_model)
    others = [Sample("", each, "", "sketch") for each in sketches[::5]]
    matcher.calibrate(Dataset((*others, *(Sample("", each, "", "photo") for each in photos[::5]))))
    del sketches[::5], photos[::5]
    strangers, true_pairs = rates(matcher, sketches, photos)
    assert strangers <= 0.004
    assert true_pairs >= (0.35 if how == "watermark" else 0.6)
    assert rates(matcher, images("sketch"), images("photo"))[1] >= 0.96


def test_a_gallery_of_small_faces_lowers_its_threshold_and_holds_it(real_data, tmp_path):
    probes, photos = (
        [changes.tiny(read_image(s.image), None, 0.84) for s in web(i, "test")] for i in (1, 0)
    )
    gallery = Gallery(tmp_path / "g.db", Matcher())
    for number, photo in enumerate(photos[:40]):
        gallery.enroll(photo, str(number))
    matches = [answer.match for answer in gallery.identify_all(probes)]
    hits = np.mean([match == str(number) for number, match in enumerate(matches[:40])])
    assert hits > np.mean(Matcher().compare(probes, photos).diagonal() > 0.44) + 0.15
    assert sum(map(bool, matches[40:])) <= 3


def test_calibrating_needs_several_people_whatever_the_network(real_data):
    for features in (None, f"arcface:{real_data.parent / 'models/mobileface.onnx'}"):
        with pytest.raises(InputError, match="show one person"):
            Matcher(features).calibrate([real_data / "orl/s1"] * 2)
    with pytest.raises(InputError, match="show about 4 people"):
        Matcher().calibrate([real_data / f"orl/s{n}" for n in range(1, 5)])
    with pytest.raises(InputError, match="show about 4 people"):
        Matcher().calibrate(real_data / "clips/classroom.gif")


def test_a_mildly_unfamiliar_image_still_matches_a_familiar_one(sketch_model, images):
    pairs = images("sketch", "blurred"), images("photo")
    strangers, true_pairs = rates(sketch_model, *pairs)
    assert strangers <= 0.005
    assert true_pairs > max(rates(Matcher(), *pairs)[1], 0.6)


@pytest.mark.parametrize(("view", "how"), [("sketch", "as it is"), ("photo", "very blurred")])
def test_untrained_strangers_of_one_condition_dont_match(images, view, how):
    assert rates(Matcher(), *[images(view, how)] * 2)[0] <= 0.005


def test_two_strangers_sketches_dont_match(sketch_model, images):
    assert rates(sketch_model, *[images("sketch")] * 2, "sketch", "sketch")[0] <= 0.005


def test_turned_images_match_in_either_order(sketch_model, images):
    photos, sketches = images("photo", "sideways"), images("sketch", "upside down")
    strangers, true_pairs = rates(sketch_model, photos, sketches)
    assert strangers <= 0.005
    assert true_pairs >= 0.93
    decision = sketch_model.verify(photos[0], sketches[0])
    assert (decision.probe_view, decision.gallery_view) == ("photo", "sketch")
    assert sum("turned upright" in note for note in decision.notes) == 2


def test_only_a_clear_probe_that_meets_plain_embeddings_goes_without_its_mirror_image(
    sketch_model, gallery, images, monkeypatch
):
    photos, sketches = (images(view, people=slice(8)) for view in ("photo", "sketch"))
    stamped = images("photo", "watermark", slice(8))

    def scores():
        pairs = (photos, photos[::-1]), (photos, sketches), (sketches, photos), (stamped, photos)
        found = [each.candidates[1].score for each in gallery.identify_all(photos)]
        return [*(sketch_model.compare(*pair) for pair in pairs), np.array(found)]

    quick = scores()
    monkeypatch.setattr("crossface.vision.faces._is_clear", lambda _: False)
    changes = [np.abs(ours - full) for ours, full in zip(quick, scores(), strict=True)]
    assert [each.max() > 1e-3 for each in changes] == [True, False, False, False, True]
    assert changes[0].mean() < 0.03


def test_a_wrongly_stated_view_is_corrected_aloud(sketch_model, images):
    (photo,), (sketch,) = (images(view, people=slice(1)) for view in ("photo", "sketch"))
    decision = sketch_model.verify(photo, sketch, probe_view="sketch", gallery_view="photo")
    assert decision.match
    assert "looks like photo, not sketch as stated" in decision.notes[0]
    with pytest.warns(CrossfaceWarning, match="not sketch as stated"):
        sketch_model.compare([photo], [photo], "sketch")


def test_things_that_arent_faces_are_declined_and_not_enrolled(real_data, tmp_path):
    files = sorted((real_data / "strangers/photo").iterdir())[:2]
    scenery = [Image.open(file).crop((0, 20, 70, 90)) for file in files]
    matcher = Matcher(detector="none")
    assert np.isneginf(matcher.compare(scenery, scenery)).all()
    with pytest.raises(ImageError, match="too poor"):
        matcher.verify(*scenery)
    with pytest.raises(ImageError, match="strangers would match it"):
        Gallery(tmp_path / "g.db", matcher).enroll(scenery[0], "wall")


def test_one_blurred_photo_in_a_gallery_attracts_nobody(gallery, images):
    (photo,) = images("photo", people=slice(60, 61))
    gallery.enroll(photo.filter(ImageFilter.GaussianBlur(3)), "blurred")
    answers = gallery.identify_all(images("sketch", "blurred", slice(30, 50)))
    gallery.remove("blurred")
    assert "blurred" not in [answer.match for answer in answers]
    # Each of the twenty searches may match a stranger once in a hundred times.
    assert sum(map(bool, answers)) <= 1


def test_the_detectors_own_eyes_give_the_same_answer(gallery, images):
    for number, sketch in enumerate(images("sketch", people=slice(6))):
        found = gallery.identify(sketch)
        again = gallery.identify(sketch, landmarks=found.landmarks[:2])
        assert again.candidates[0].subject == found.candidates[0].subject == str(number)
        assert again.candidates[0].score == pytest.approx(found.candidates[0].score, abs=0.04)


def test_a_card_on_a_page_matches_and_bystanders_are_counted(real_data):
    faces = [Image.open(file) for file in sorted((real_data / "strangers/photo").iterdir())[:3]]
    page, group = Image.new("RGB", (1654, 2339), "white"), Image.new("RGB", (480, 250))
    page.paste(faces[1].crop((45, 20, 205, 230)).resize((200, 262)), (100, 167))
    for n, face in enumerate(faces):
        group.paste(face.crop((45, 0, 205, 250)), (160 * n, 0))
    decision = Matcher().verify(page, group)
    assert decision.match
    assert "2 other faces were passed over" in " ".join(decision.notes)


def retrained(cufs, records):
    with pytest.warns(CrossfaceWarning):
        return Matcher().fit(replace(cufs, records=tuple(records)))


def test_people_filed_twice_are_named_and_dont_raise_the_threshold(cufs, sketch_model):
    training = cufs.training()
    twice = sorted(set(training.dataset.subjects))[::22]
    copies = Dataset(
        tuple(
            replace(s, subject=f"{s.subject}b", image=np.array(Image.open(s.image))[8:246, 6:196])
            for s in training.dataset.samples
            if s.subject in twice
        )
    )
    matcher = retrained(cufs, training.records + FeatureStore.open(copies).records)
    assert [line.split()[0] for line in matcher.account.mistakes] == twice
    assert matcher.threshold(1e-4) < sketch_model.threshold(1e-4) + 0.03


def test_mislabelled_sketches_are_named_and_dont_raise_the_threshold(cufs, sketch_model):
    training = cufs.training()
    subjects = sorted(set(training.dataset.subjects))[::5]
    wrong = dict(zip(subjects, np.roll(subjects, 1).tolist(), strict=True))
    records = [
        replace(r, sample=replace(r.sample, subject=wrong[r.sample.subject]))
        if r.sample.view == "sketch" and r.sample.subject in wrong
        else r
        for r in training.records
    ]
    matcher = retrained(cufs, records)
    named = [line for line in matcher.account.mistakes if "seems not to show" in line]
    assert len(named) == len(matcher.account.mistakes) >= 15
    assert all(any(subject in line.split()[0] for subject in wrong) for line in named)
    assert matcher.threshold(1e-4) < sketch_model.threshold(1e-4) + 0.05


def test_web_photos_dont_vouch_for_a_few_studio_ones(sketch_model, images, real_data, tmp_path):
    gallery = Gallery(tmp_path / "g.db", sketch_model)
    gallery.enroll(sorted((real_data / "strangers").rglob("*.jpg"))[:150])
    for number, photo in enumerate(images("photo", "watermark", slice(3))):
        gallery.enroll(photo, str(number))
    strangers = gallery.identify_all(images("sketch", "watermark", slice(3, 43)))
    assert sum(map(bool, strangers)) <= 1
