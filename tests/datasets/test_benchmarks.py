import io
import shutil
from collections import Counter

import pytest
from PIL import Image

from crossface.datasets import check_dataset, choose_views, gather_images, load_dataset, make_faces
from crossface.errors import CrossfaceWarning, InputError
from tests.datasets.files import labels, put_images


@pytest.fixture(scope="module")
def put_faces():
    """Put a small drawn face behind each name. The name follows the image, so no two are equal."""
    stream = io.BytesIO()
    Image.fromarray(make_faces(1, ["lowres"]).samples[0].image).save(stream, "JPEG")

    def put(root, names):
        for name in names:
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(stream.getvalue() + name.encode())

    return put


def casia_crop(line):
    session, view, subject, name = line.split("\\")
    return f"{session}/{view}_128x128/{subject}/{name[:-4]}.bmp"


def test_casia_reads_the_real_lists(real_data, tmp_path, put_faces):
    lists = tmp_path / "protocols"
    lists.mkdir()
    for path in (real_data / "protocols/casia-nir-vis-2").iterdir():
        shutil.copyfile(path, lists / path.name)
    with pytest.raises(InputError, match=r"vis_train_1\.txt is missing"):
        load_dataset(tmp_path)
    (lists / "vis_train_1.txt").write_text("s1\\VIS\\00001\\001.jpg\r\n")
    (lists / "nir_train_1.txt").write_text("s1\\NIR\\00001\\001.bmp\r\n")
    put_faces(tmp_path, [casia_crop(x) for p in lists.iterdir() for x in p.read_text().split()])
    with pytest.warns(CrossfaceWarning, match="no lists for fold 2, 3"):
        data = load_dataset(tmp_path)
    check_dataset(data)
    assert choose_views(data) == ("nir", "vis")
    tested = [s for s in data.samples if s.groups["split_1"] == "test"]
    assert Counter(s.view for s in tested) == {"nir": 6208, "vis": 358}
    assert len({s.subject for s in tested}) == 358


def test_casia_takes_full_frames_without_crops_and_names_a_missing_one(tmp_path):
    (tmp_path / "protocols").mkdir()
    kinds = {"vis_train": 1, "nir_train": 1, "vis_gallery": 2, "nir_probe": 2}
    for fold in [*range(1, 11), "dev"]:
        for kind, subject in kinds.items():
            name = f"s1/VIS/{subject}/001.jpg" if "vis" in kind else f"s2/NIR/{subject}/001.bmp"
            put_images(tmp_path, name)
            (tmp_path / f"protocols/{kind}_{fold}.txt").write_text(name.replace("/", "\\"))
    data = load_dataset(tmp_path)
    assert labels(data) == [("vis", "1"), ("nir", "1"), ("vis", "2"), ("nir", "2")]
    assert data.samples[0].groups["split_dev"] == data.samples[0].groups["split_10"] == "train"
    (tmp_path / "s1/VIS/2/001.jpg").unlink()
    with pytest.raises(InputError, match=r"lacks s1/VIS/2/001\.jpg"):
        load_dataset(tmp_path)


def test_cufs_pairs_the_renamed_sketches_and_keeps_the_split(tmp_path):
    put_images(
        tmp_path,
        "CUHK_training_photo/photo/f-005-01.jpg",
        "CUHK_training_cropped_photos/photos/f-005-01.jpg",
        "CUHK_training_cropped_sketches/sketches/F2-005-01-sz1.jpg",
        "CUHK_testing_cropped_photos/photos/f1-005-01.jpg",
        "CUHK_testing_cropped_sketches/sketches/f1-005-01-sz1.jpg",
    )
    data = load_dataset(tmp_path)
    assert data.subjects.tolist() == ["f-005-01", "f1-005-01"] * 2
    assert data.splits.tolist() == ["train", "test"] * 2
    assert all("cropped" in sample.name for sample in data.samples)
    data.samples[-1].image.unlink()
    with pytest.raises(InputError, match="lacks the sketch of f1-005-01"):
        load_dataset(tmp_path)


def test_cufsf_reads_the_real_list_and_points(real_data, tmp_path, put_faces):
    for name in ("feret_filenames.txt", "sketch_points"):
        (tmp_path / name).symlink_to(real_data / "protocols/cufsf" / name)
    photos = (tmp_path / "feret_filenames.txt").read_text().split()
    put_faces(tmp_path, [f"feret/images/{name[:-4]}.tif" for name in photos])
    put_faces(tmp_path, [f"cropped_sketch/{name[:5]}.jpg" for name in photos])
    assert all(sample.landmarks is None for sample in load_dataset(tmp_path).samples)
    put_faces(tmp_path, [f"original_sketch/{name[:5]}.jpg" for name in photos])
    data = load_dataset(tmp_path)
    check_dataset(data)
    assert (len(data), len(set(data.subjects))) == (2388, 1194)
    assert data.samples[1194].landmarks.tolist() == [[312, 348], [450, 352], [387, 497]]
    data.samples[0].image.unlink()
    with pytest.raises(InputError, match=f"lacks the photo {photos[0]}"):
        load_dataset(tmp_path)


def test_eprip_pairs_an_artists_set_with_the_photos(real_data, tmp_path, put_faces):
    for folder, name in (("faces", "list_F.txt"), ("indian", "list_I.txt")):
        shutil.copyfile(real_data / "protocols/e-prip" / name, tmp_path / name)
        put_faces(tmp_path, [f"{folder}/{x}" for x in (tmp_path / name).read_text().split()[::2]])
    put_faces(tmp_path, [f"photo/AR-{n}.jpg" for n in range(1, 124)])
    with pytest.raises(InputError, match=r"3 sets.*name one artist's folder"):
        load_dataset(tmp_path)
    for artist in ("faces", "indian"):
        data = load_dataset(tmp_path / artist)
        check_dataset(data)
        assert choose_views(data) == (artist, "photo")
        assert (len(data), len(set(data.subjects))) == (246, 123)
    assert set(gather_images([tmp_path / "faces"], "photo").views) == {"faces"}
    (tmp_path / "indian/AR_007_I.png").unlink()
    with pytest.raises(InputError, match="lacks AR-007 in indian"):
        load_dataset(tmp_path / "indian")
    with pytest.raises(InputError, match=r"lacks AR_007_I\.png"):
        load_dataset(tmp_path)


def test_multipie_takes_two_frontal_images_a_subject(tmp_path):
    visits = [("001", "01"), ("001", "03"), ("002", "01")]
    for subject, visit in visits:
        for recording in ("01", "02"):
            for folder, shot in (("05_1", "051_07"), ("05_1", "051_00"), ("11_0", "110_07")):
                name = f"{folder}/{subject}_{visit}_{recording}_{shot}.png"
                put_images(tmp_path, f"session{visit}/multiview/{subject}/{recording}/{name}")
    data = load_dataset(tmp_path, one_view=True)
    assert [sample.image.stem for sample in data.samples] == [
        "001_01_01_051_07",
        "001_03_01_051_07",
        "002_01_01_051_07",
        "002_01_02_051_07",
    ]
