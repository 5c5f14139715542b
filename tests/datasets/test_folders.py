import re
import shlex

import pytest
from PIL import Image

from crossface.datasets import gather_images, load_dataset
from crossface.errors import InputError
from tests.datasets.files import labels, put_images

PAIRS = [("photo", "s2"), ("photo", "s10"), ("sketch", "s2"), ("sketch", "s10")]
NAMES = ["Photo/s2/1.JPG", "Photo/s10/名 #1.png", "sketch/s2.png", "sketch/s10.dat"]


def test_both_layouts_are_read_and_clutter_is_passed_over(tmp_path):
    put_images(tmp_path, *NAMES, "__MACOSX/sketch/s3.png", "sketch/._s2.png", ".cache/a/b.png")
    for name in (".DS_Store", "README", "sketch/Thumbs.db", "Photo/s2/notes.txt"):
        (tmp_path / name).write_text("BM not an image")
    assert labels(load_dataset(tmp_path)) == PAIRS


@pytest.mark.parametrize("name", ["s1.avif", "s1"])
def test_an_avif_image_is_found(tmp_path, name):
    Image.new("RGB", (8, 8)).save(tmp_path / name, "AVIF")
    for path in (tmp_path, tmp_path / name):
        assert labels(gather_images([path], "photo")) == [("photo", "s1")]


def test_a_scanned_pdf_is_found_and_one_of_text_is_passed_over(tmp_path):
    Image.new("RGB", (8, 8)).save(tmp_path / "s1.PDF")
    (tmp_path / "licence.pdf").write_bytes(b"%PDF-1.4 << /ProcSet [/PDF /Text /ImageB] >>")
    for path in (tmp_path, tmp_path / "s1.PDF"):
        assert labels(gather_images([path], "photo")) == [("photo", "s1")]


def test_links_are_followed_and_loops_end(tmp_path):
    root = put_images(tmp_path / "data", *NAMES[:2])
    (root / "sketch").symlink_to(put_images(tmp_path / "elsewhere", "s2.png", "s10.png"))
    (root / "Photo/s2/root").symlink_to(root)
    (root / "Photo/s2/above").symlink_to(tmp_path)
    (root / "Photo/s2/itself").symlink_to("itself")
    assert labels(load_dataset(root)) == PAIRS


def test_train_and_test_folders_are_the_split(tmp_path):
    names = ["train/photo/a.png", "train/nir/a.png", "test/photo/b/1.png", "test/nir/b/1.png"]
    data = load_dataset(put_images(tmp_path, *names))
    assert labels(data) == [("nir", "b"), ("photo", "b"), ("nir", "a"), ("photo", "a")]
    assert data.splits.tolist() == ["test", "test", "train", "train"]


def test_a_folder_is_read_through_its_manifest(tmp_path):
    put_images(tmp_path, *NAMES)
    (tmp_path / "manifest.csv").write_text("path,subject,view\na,x,nir\nb,x,vis\n")
    assert labels(load_dataset(tmp_path)) == [("nir", "x"), ("vis", "x")]


@pytest.mark.parametrize(
    ("photo", "sketch"),
    [
        ("f-{:03}", "f-{:03}-sz1"),
        ("f-{:03}-01", "f-{:03}-01-sz1"),
        ("s{}_photo", "s{}_sketch"),
        ("photo_{}", "sketch_{}"),
        ("s{}", "s{}b"),
        ("p{}", "sketch{:03}"),
    ],
)
def test_the_option_offered_for_near_names_pairs_them(tmp_path, photo, sketch):
    for n in (9, 39, 40):
        put_images(tmp_path, f"photo/{photo.format(n)}.jpg", f"sketch/{sketch.format(n)}.jpg")
    with pytest.raises(InputError, match=f"photo/{photo.format(9)} and sketch/") as error:
        load_dataset(tmp_path)
    (pattern,) = shlex.split(re.search("--subject-pattern (.*), or", str(error.value))[1])
    subjects = load_dataset(tmp_path, subject_pattern=pattern).subjects.tolist()
    assert subjects[:3] == subjects[3:]
    assert len(set(subjects)) == 3


def test_subjects_missing_from_a_view_are_not_near_names(tmp_path):
    names = ["photo/f-1", "photo/m-1", "photo/m-2", "sketch/f-1", "sketch/m-1", "sketch/f-2"]
    assert len(load_dataset(put_images(tmp_path / "a", *(f"{name}.png" for name in names)))) == 6
    names = ["photo/a_x", "photo/b_y", "sketch/a_x", "sketch/b_z"]
    assert len(load_dataset(put_images(tmp_path / "b", *(f"{name}.png" for name in names)))) == 4


def test_one_near_name_among_good_ones_is_caught(tmp_path):
    put_images(tmp_path, "photo/f-1.png", "photo/f-2.png", "sketch/f-1.png", "sketch/f-2-sz1.png")
    with pytest.raises(InputError, match="photo/f-2 and sketch/f-2-sz1"):
        load_dataset(tmp_path)


@pytest.mark.parametrize(
    ("names", "pattern", "message"),
    [
        ([], None, "holds no images"),
        (["a.png"], None, "in no view's folder"),
        ([f"s{n}/1.png" for n in range(9)], None, "9 views.*cross-resolution"),
        (NAMES, "(", "regular expression"),
        (NAMES, "s2", "no subject in 's10'"),
    ],
)
def test_a_bad_layout_is_explained(tmp_path, names, pattern, message):
    with pytest.raises(InputError, match=message):
        load_dataset(put_images(tmp_path, *names), subject_pattern=pattern)


def test_one_view_takes_folders_as_subjects(tmp_path):
    data = load_dataset(put_images(tmp_path, "s1/1.pgm", "s1/2.pgm", "s2/1.pgm"), one_view=True)
    assert labels(data) == [("photo", "s1"), ("photo", "s1"), ("photo", "s2")]


def test_images_are_gathered_from_files_folders_and_manifests(tmp_path):
    put_images(tmp_path, "a.png", "people/b/1.png", "people/c.png", "v/chip/d.png", "v/nir/d.png")
    (tmp_path / "m.csv").write_text("path,subject\na.png,e\n")
    data = gather_images([tmp_path / name for name in ("a.png", "people", "v", "m.csv")], "chip")
    assert data.subjects.tolist() == list("abcdde")
    assert data.views.tolist() == ["chip"] * 4 + ["nir", "chip"]
    assert all(sample.image.exists() for sample in data.samples)
