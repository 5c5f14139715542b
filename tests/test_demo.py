import json

from PIL import Image

from crossface import demo


def test_learning_helps_with_no_model_at_hand(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("CROSSFACE_MODELS", str(tmp_path / "models"))
    run = cli("demo", "-o", tmp_path / "out", "--json")
    assert run.status == 0, run.err
    before, after = json.loads(run.out)["results"]
    assert 0.2 < before["rank1"] < 0.7
    assert after["rank1"] > 0.85
    assert after["eer"] < before["eer"]
    assert not list(tmp_path.glob("models/*"))


def test_it_writes_a_picture_and_ends_with_the_next_command(cli, tmp_path, monkeypatch):
    monkeypatch.setattr(demo, "N_TRAIN", 12)
    monkeypatch.setattr(demo, "N_TEST", 5)
    monkeypatch.chdir(tmp_path)
    run = cli("demo")
    assert run.status == 0, run.err
    assert "drawn" in run.out
    assert run.out.splitlines()[-1].split()[:2] == ["crossface", "evaluate"]
    with Image.open(tmp_path / "crossface-demo" / "candidates.jpg") as picture:
        assert picture.width > picture.height > 500


def test_an_output_that_is_a_file_is_refused_and_kept(cli, tmp_path):
    (tmp_path / "notes").write_text("mine")
    run = cli("demo", "-o", tmp_path / "notes")
    assert run.status == 2
    assert "name a folder" in run.err
    assert (tmp_path / "notes").read_text() == "mine"
