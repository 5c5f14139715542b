import random
import unicodedata

import pandas as pd
import pytest

from crossface import Matcher
from crossface.datasets import check_dataset, choose_views, load_dataset, manifest, resolve_view
from crossface.errors import InputError
from tests.datasets.files import labels, put_images

HEADER = "path,subject,view"
EYES = f"{HEADER},left_eye_x,left_eye_y,right_eye_x,right_eye_y"


@pytest.fixture
def load(tmp_path):
    def write_and_load(*lines, **options):
        (tmp_path / "m.csv").write_text("\n".join(lines), "utf-8")
        return load_dataset(tmp_path / "m.csv", **options)

    return write_and_load


def test_cells_are_read_as_people_type_them(load, tmp_path):
    data = load(
        "Path;Subject;View;Split;Left Eye X;Left Eye Y;Right Eye X;Right Eye Y;Age Band",
        r"a\1.jpg;007;Photo;Train;10,5;20;30;20;young",
        "a/#2.jpg;7;photo ;training;;;;;old",
        "b/3.jpg;NA;sketch;TEST;;;;;",
        "b/4.jpg;1e3;sketch;test",
    )
    assert labels(data) == [("photo", "007"), ("photo", "7"), ("sketch", "NA"), ("sketch", "1e3")]
    assert data.splits.tolist() == ["train", "train", "test", "test"]
    first, second = data.samples[:2]
    assert (first.image, second.image) == (tmp_path / "a/1.jpg", tmp_path / "a/#2.jpg")
    assert first.landmarks.tolist() == [[10.5, 20], [30, 20]]
    assert second.landmarks is None
    assert first.groups == {"age_band": "young"}


def test_accents_match_however_they_are_stored(load, tmp_path):
    apart = unicodedata.normalize("NFD", "é")
    put_images(tmp_path, f"{apart}.png")
    data = load(HEADER, "é.png,é,photo", f"b.png,{apart},sketch")
    assert data.samples[0].image.exists()
    assert data.subjects.tolist() == ["é", "é"]


def test_each_row_takes_its_fullest_landmarks(load):
    data = load(
        f"{EYES},mouth_x,mouth_y,nose_x,nose_y,left_mouth_x,left_mouth_y,right_mouth_x,right_mouth_y",
        "a,s1,photo,1,1,3,1",
        "b,s1,sketch,3,5,1,5,2,1",  # upside down, which is no swap
        "c,s2,photo,1,1,3,1,,,2,2,1,3,3,3",
    )
    assert [len(sample.landmarks) for sample in data.samples] == [2, 3, 5]


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        (["path,subject", "a,s1"], "no column 'view'"),
        ([HEADER, "a,s1,photo"], "one view"),
        ([HEADER, "a,s1,photo", "b,s1,"], "row 3: the view is empty"),
        ([f"{HEADER},split", "a,s1,photo,train", "b,s1,sketch,"], "row 3: the split is empty"),
        ([f"{HEADER},split", "a,s1,photo,val"], "row 2: unknown split 'val'"),
        ([EYES, "a,s1,photo,30,1,10,1"], "row 2: the eyes are swapped"),
        ([f"{EYES},mouth_x,mouth_y", "a,s1,photo,3,1,1,1,2,5"], "row 2: the eyes are swapped"),
        ([EYES, "a,s1,photo,0,0,0,0"], "row 2: both eyes are at one point"),
        ([EYES, "a,s1,photo,10,1,30,"], "row 2: the landmarks are incomplete"),
        ([EYES, "a,s1,photo,10,1,inf,1"], "row 2: the landmarks are incomplete"),
    ],
)
def test_bad_input_names_the_file_the_row_and_the_cause(load, lines, message):
    with pytest.raises(InputError, match=f"m.csv.*{message}"):
        load(*lines)


def test_a_manifest_past_the_limit_is_refused(load, monkeypatch):
    monkeypatch.setattr(manifest, "MAX_IMAGES", 20)
    with pytest.raises(InputError, match="over 20 rows"):
        load(HEADER, *["a,s1,photo"] * 22)


def test_any_cells_give_a_data_set_or_a_clear_error(load):
    rng, n_read = random.Random(0), 0
    odd = ["", " ", "nan", "inf", "1e999", "-1", '"', "é" * 300, "..", "/", "train", "1,5"]
    for _ in range(300):
        rows = [["a", "s1", view, "1", "1", "3", "1", "test"] for view in ("photo", "sketch")]
        rows[rng.randrange(2)][rng.randrange(8)] = rng.choice(odd)
        try:
            assert len(load(f"{EYES},split", *map(",".join, rows))) == 2
            n_read += 1
        except InputError:
            pass
    assert 0 < n_read < 300


def test_the_gallery_is_the_photo_else_the_first(load):
    assert choose_views(load(HEADER, "a,s,nir", "b,s,VIS")) == ("nir", "vis")
    data = load(HEADER, "a,s,chip", "b,s,camera")
    assert choose_views(data) == ("camera", "chip")
    assert choose_views(data, " Camera") == ("chip", "camera")
    with pytest.raises(InputError, match="choose from chip, camera"):
        resolve_view("photo", data.views)


def test_a_misspelt_view_is_named(tmp_path):
    rows = [HEADER, "a,s1,photo", "b,s1,sketch", "c,s2,photo", "d,s2,sketch", "e,s2,skech"]
    (tmp_path / "m.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="spelling of 'skech' at e"):
        check_dataset(load_dataset(tmp_path / "m.csv"))


def test_a_data_frame_is_the_manifest_that_it_was_read_from(drawn_manifest, monkeypatch):
    monkeypatch.chdir(drawn_manifest.parent)
    frame = pd.read_csv(drawn_manifest).rename(columns={"view": "View"})
    from_frame, from_file = (
        Matcher("hog/64", "hda").fit(data).fingerprint for data in (frame, drawn_manifest)
    )
    assert from_frame == from_file
    with pytest.raises(InputError, match="the data frame has no column 'path'"):
        Matcher().fit(frame.drop(columns="path"))


def test_a_data_frames_gaps_and_numbers_read_as_they_would_in_a_file(tmp_path):
    columns = {
        "path": [tmp_path / "a.png", "b.png"],
        "subject": [7, None],
        "view": ["photo", "nir"],
    }
    samples = load_dataset(pd.DataFrame(columns, index=[5, 5])).samples
    assert [each.subject for each in samples] == ["7", ""]
    assert samples[0].image == tmp_path / "a.png"
