import json
import stat
import subprocess
import sys

import pytest

from crossface import Gallery


def test_enroll_list_identify_remove(cli, world, tmp_path):
    path = tmp_path / "g.db"
    run = cli("enroll", path, world.manifest, "--model", world.model, "--view", "photo")
    assert (run.status, run.err) == (0, "")
    assert "Added 8 images" in run.out
    extra = "--subject", "s021", "--view", "sketch", "--meta", "case=a=1", "--force", "--json"
    done = json.loads(cli("enroll", path, world.sketch("s021"), *extra).out)
    assert (done["added"], done["n_subjects"], done["n_templates"]) == (1, 8, 9)

    listed = json.loads(cli("gallery", "list", path, "--json").out)["subjects"]
    templates = {"photo": 1, "sketch": 1}
    assert listed[0] == {"name": "s021", "templates": templates, "metadata": {"case": "a=1"}}
    assert "photo: 1, sketch: 1" in cli("gallery", "list", path).out
    assert "no damage found" in cli("gallery", "info", path, "--check").out

    assert "match: s021" in cli("identify", path, world.sketch("s021"), "--fpir", 0.5).out
    assert cli("gallery", "remove", path, "s021", " s021").out == "Erased 1 subject, 2 templates.\n"
    run = cli("identify", path, world.sketch("s021"), "--top", 3, "--fpir", 1e-6, "--json")
    (answer,) = json.loads(run.out)["results"]
    assert (run.status, answer["match"], len(answer["candidates"])) == (0, None, 3)
    assert json.loads(cli("gallery", "info", path, "--json").out)["n_subjects"] == 7


def test_saved_features_stand_for_their_images(cli, world, gallery, tmp_path):
    path, saved = tmp_path / "g.db", tmp_path / "features.npz"
    options = "--features", "hog", "--detector", "haar"
    assert cli("extract", world.manifest, "-o", saved, *options).status == 0
    assert "Added 8" in cli("enroll", path, saved, "--model", world.model, "--view", "photo").out
    results = json.loads(cli("identify", path, saved, "--json").out)["results"]
    expected = [answer.candidates[0].score for answer in gallery.identify_all(world.manifest)]
    assert [each["candidates"][0]["score"] for each in results] == pytest.approx(expected, abs=2e-3)


def test_a_bad_image_in_a_batch_is_named(cli, world, gallery, tmp_path):
    (tmp_path / "empty.png").touch()
    batch = world.photo("s021"), tmp_path / "empty.png", world.photo("s022")
    for command in (("enroll", "--subject", "s", "--force"), ("identify",)):
        run = cli(*command, gallery.path, *batch, "--json")
        assert run.status == 0
        assert "empty.png: the file is empty" in run.err
        assert len(json.loads(run.out)["failures"]) == 1


def test_the_sheet_is_private_whole_and_escaped(cli, world, gallery, tmp_path):
    gallery.enroll(world.photo("s021"), "<b>s</b>", metadata={"<i>": "<script>", "items": 1})
    sheet = tmp_path / "sheet.html"
    assert cli("identify", gallery.path, world.sketch("s021"), "--html", sheet).status == 0
    page = sheet.read_text()
    assert stat.S_IMODE(sheet.stat().st_mode) == 0o600
    assert page.count('src="data:image/jpeg') == page.count("src=") == 10
    assert "&lt;b&gt;s&lt;/b&gt;" in page
    assert ">LR</dt>" in page
    assert not any(tag in page for tag in ("<b>", "<i>", "<script"))


def test_bad_input_gets_one_line(cli, world, gallery, tmp_path):
    path, sketch = gallery.path, world.sketch("s021")
    before = path.read_bytes()
    for arguments, said in [
        (("identify", tmp_path / "none.db", sketch), "doesn't exist"),
        (("identify", sketch, path), "not a gallery"),
        (("identify", path, sketch, "--html", path), "one of the inputs"),
        (("identify", path, sketch, "--view", "nir"), "choose from sketch, photo"),
        (("identify", path, sketch, "--fpir", 5), "between 0 and 1"),
        (("enroll", sketch, world.photo("s021")), "not a gallery"),
        (("enroll", tmp_path / "new.db", tmp_path / "nowhere"), "doesn't exist"),
        (("enroll", path, sketch, "--meta", "site"), "a key and a value"),
        (("gallery", "remove", path, "nobody"), "nothing was changed"),
        (("gallery", "info", tmp_path), "not a file"),
    ]:
        run = cli(*arguments)
        assert (run.status, run.out, run.err.count("\n")) == (2, "", 1), arguments
        assert said in run.err
    assert path.read_bytes() == before
    assert not (tmp_path / "new.db").exists()


def test_without_a_model_thresholds_are_said_to_be_uncalibrated(cli, world, real_data, tmp_path):
    path = tmp_path / "g.db"
    run = cli("enroll", path, world.photo("s021"), world.photo("s022"), "--subject", "s")
    assert run.status == 0
    assert "calibrated" in cli("identify", path, world.sketch("s021")).err
    assert cli("enroll", path, world.photo("s023"), "--model", world.model).status == 2
    assert cli("gallery", "reenroll", path, "--model", world.model).status == 0
    assert Gallery(path).info().templates == {"photo": 2}


@pytest.mark.parametrize("command", ["enroll", "identify"])
def test_a_cold_command_loads_nothing_heavy(world, gallery, command):
    code = (
        "import atexit, sys; from crossface.cli import main;"
        "heavy = {'sklearn', 'scipy', 'numba', 'matplotlib', 'onnx', 'fastapi'};"
        "atexit.register(lambda: print(heavy & set(sys.modules))); main(sys.argv[1:])"
    )
    arguments = [sys.executable, "-c", code, command, gallery.path, world.manifest]
    done = subprocess.run(arguments, check=True, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1] == "set()"


def test_a_run_that_stops_early_ends_cleanly(world, gallery, tmp_path):
    # Good images are still being embedded when the bad ones stop the run.
    images = [tmp_path / f"{i}.png" for i in range(9)] + [s.image for s in world.faces.samples[:8]]
    arguments = [sys.executable, "-m", "crossface", "enroll", gallery.path, *images, "--subject=s"]
    done = subprocess.run(arguments, capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr
    assert "most of the 17 images" in done.stderr


def test_files_of_one_name_in_two_folders_are_not_one_subject(
    cli, drawn_manifest, drawn_model, tmp_path
):
    first, second = (drawn_manifest.parent / "photo" / name for name in ("s001", "s002"))
    run = cli("enroll", tmp_path / "g.db", first, second / "1.png", "--model", drawn_model)
    assert (run.status, "would both be subject '1'" in run.err) == (2, True)
    named = "--subject", "s001", "--force", "--model", drawn_model
    assert cli("enroll", tmp_path / "g.db", first, second, *named).status == 0


def test_a_sketch_is_enrolled_as_one_without_being_told(cli, drawn_manifest, drawn_model, tmp_path):
    (tmp_path / "Sketch").mkdir()
    (tmp_path / "Sketch" / "a.png").symlink_to(drawn_manifest.parent / "sketch/s001/1.png")
    enroll = "enroll", tmp_path / "g.db", tmp_path / "Sketch", "--model", drawn_model
    assert "(sketch: 1)" in cli(*enroll).out
    (tmp_path / "probes.csv").write_text("path\nSketch/a.png\n")
    assert "match: a" in cli("identify", tmp_path / "g.db", tmp_path / "probes.csv").out


def test_train_never_writes_over_a_gallery(cli, drawn_manifest, gallery):
    before = gallery.path.read_bytes()
    run = cli("train", drawn_manifest, "-o", gallery.path, "--features", "hog")
    assert (run.status, "exists and isn't a model" in run.err) == (2, True)
    assert gallery.path.read_bytes() == before


def test_a_failed_first_enrolment_leaves_no_gallery(cli, world, tmp_path):
    (tmp_path / "cut.png").write_bytes(world.photo("s021").read_bytes()[:200])
    command = "enroll", tmp_path / "g.db", tmp_path / "cut.png", "--model", world.model
    assert cli(*command).status == 2
    assert [each.name for each in tmp_path.iterdir()] == ["cut.png"]
    Gallery(tmp_path / "g.db", world.model)
    assert cli(*command).status == 2
    assert (tmp_path / "g.db").exists()


def test_a_model_given_as_a_gallery_is_called_a_model(cli, world):
    for command in ("identify", "enroll"):
        run = cli(command, world.model, world.photo("s021"))
        assert (run.status, "is a model" in run.err, "damaged" in run.err) == (2, True, False)
