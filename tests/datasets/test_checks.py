import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from crossface.datasets import Dataset, Sample, check_dataset, load_dataset
from crossface.errors import CrossfaceWarning, InputError
from tests.datasets.files import put_images


def named(*rows):
    """Data without images, as saved features are, from 'subject,view[,split]'."""
    return Dataset(tuple(Sample(f"#{i}", None, *row.split(",")) for i, row in enumerate(rows)))


@pytest.fixture
def folder(tmp_path):
    return put_images(tmp_path, *(f"{v}/{s}.png" for v in ("photo", "sketch") for s in "abc"))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["a,vis", "b,vis"], "one view"),
        (["a,vis", "a,nir", "b,vis"], "only one subject in both"),
        (["a,vis,train", "a,nir,test"], "'a' is in both splits"),
        (["ab,vis", "Ab,nir"], "differ only in case or spaces"),
        (["a b,vis", "ab,nir"], "differ only in case or spaces"),
    ],
)
def test_labels_that_would_mislead_are_refused(rows, message):
    with pytest.raises(InputError, match=message):
        check_dataset(named(*rows))


def test_a_subject_missing_from_a_view_is_reported():
    with pytest.warns(CrossfaceWarning, match="no nir image of 'c'"):
        check_dataset(named("a,vis", "a,nir", "b,vis", "b,nir", "c,vis"))


@pytest.mark.filterwarnings("error")
def test_many_extra_photos_are_no_mistake_unless_they_are_a_view_of_their_own():
    pairs = "a,vis", "a,nir", "b,vis", "b,nir"
    check_dataset(named(*pairs, *(f"{n},vis" for n in range(10))))
    with pytest.raises(InputError, match="put them in a folder called vis"):
        check_dataset(named(*pairs, *(f"{n},extra" for n in range(10))))


def test_a_copy_under_another_subject_is_refused(folder):
    shutil.copy(folder / "photo/a.png", folder / "photo/c.png")
    data = load_dataset(folder)
    with pytest.raises(InputError, match=r"photo/a\.png and photo/c\.png are the same image"):
        check_dataset(data)
    in_memory = [
        replace(s, image=np.asarray(Image.open(s.image)), split=("train", "test")[s.subject == "c"])
        for s in data.samples
    ]
    with pytest.raises(InputError, match=r"same image.*both splits"):
        check_dataset(Dataset(tuple(in_memory)))


def test_a_copy_of_a_scanned_pdf_under_another_subject_is_refused(folder):
    with Image.open(folder / "photo/a.png") as image:
        image.save(folder / "photo/d.pdf")
    shutil.copy(folder / "photo/d.pdf", folder / "photo/e.pdf")
    with pytest.raises(InputError, match=r"d\.pdf and photo/e\.pdf are the same image"):
        check_dataset(load_dataset(folder))


def test_a_copy_in_the_other_view_is_reported(folder):
    shutil.copy(folder / "photo/a.png", folder / "sketch/a.png")
    with pytest.warns(CrossfaceWarning, match="same image in both views"):
        check_dataset(load_dataset(folder))


def test_equal_bad_files_are_left_to_fail_by_themselves(folder):
    for subject in "ab":
        (folder / f"photo/{subject}.png").write_text("not an image")
        Image.new("RGB", (8, 8), "red").save(folder / f"sketch/{subject}.png")
    data = load_dataset(folder)
    (folder / "photo/c.png").unlink()
    with warnings.catch_warnings(record=True) as caught:
        check_dataset(data)
    assert not caught


def test_looking_for_copies_decodes_only_the_formats_that_are_read(folder):
    with Image.open(folder / "photo/a.png") as image:
        for subject in "bc":
            image.save(folder / f"photo/{subject}.png", "PCX")
    with warnings.catch_warnings(record=True) as caught:
        check_dataset(load_dataset(folder))
    assert not caught
