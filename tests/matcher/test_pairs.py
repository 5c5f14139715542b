import csv
import json
import shutil
import stat

import numpy as np
import pandas as pd
import pytest

from crossface import Matcher
from crossface.datasets.manifest import read_pairs
from crossface.errors import ImageError, InputError
from crossface.features.traits import N_TRAITS
from crossface.matcher import Declined
from crossface.matcher import decision as model_pairs
from crossface.model.scoring import score_matrix, score_pairs
from crossface.model.template import Template
from tests.gallery.conftest import world  # noqa: F401


@pytest.fixture
def folder(world, tmp_path):  # noqa: F811
    for i in range(1, 4):
        shutil.copy(world.sketch(f"s02{i}"), tmp_path / f"s{i}.png")
        shutil.copy(world.photo(f"s02{i}"), tmp_path / f"p{i}.png")
    shutil.copy(world.model, tmp_path / "m.cfm")
    return tmp_path


def test_each_image_reaches_the_network_once(drawn_manifest, folder):
    seen = []

    def network(crops):
        seen.extend(crops)
        return crops[:, ::8, ::8].reshape(len(crops), -1) - 128.0

    matcher = Matcher(network, "hda", detector="haar", fast=True).fit(drawn_manifest)
    sketches, photos = (sorted(folder.glob(f"{view}?.png")) for view in "sp")
    seen.clear()
    matcher.compare(sketches, photos)
    n_crops = len(seen)
    matcher.verify_pairs([(sketch, str(photo)) for sketch in sketches for photo in photos])
    assert len(seen) == 2 * n_crops > 0


def test_each_pair_is_decided_as_it_is_alone(folder):
    matcher = Matcher.load(folder / "m.cfm")
    names = ("s2", "p2"), ("s1", "p2"), ("p1", "p2"), ("s1", "p1"), ("p2", "s1"), ("s2", "p2")
    pairs = [(folder / f"{a}.png", str(folder / f"{b}.png")) for a, b in names]
    decisions = matcher.verify_pairs(iter(pairs), fmr=0.05)
    for pair, ours in zip(pairs, decisions, strict=True):
        theirs = matcher.verify(*pair, fmr=0.05)
        assert (ours.match, ours.probe_view) == (theirs.match, theirs.probe_view)
        assert ours.score == pytest.approx(matcher.compare(*pair).item(), abs=1e-3)
    frame = pd.DataFrame(pairs, columns=["Probe", "Gallery"])
    assert matcher.verify_pairs(frame, fmr=0.05) == decisions
    assert matcher.verify_pairs([]) == []
    with pytest.raises(InputError, match="list of"):
        matcher.verify_pairs([folder / "s1.png", folder / "p1.png"])


def test_pair_scores_are_the_matrix_diagonal_for_every_kind(folder):
    model, random = Matcher.load(folder / "m.cfm").model, np.random.default_rng(0)
    templates = [
        Template(
            random.normal(size=model.gallery.size) / model.gallery.size**0.5,
            random.choice(model.views).item(),
            random.normal(size=64) / 8,
            3 * random.random(N_TRAITS),
            random.random() < 0.6,
        )
        for _ in range(120)
    ]
    first, second = templates[:60], templates[60:]
    expected = score_matrix(model, first, second, model.views).diagonal()
    assert 0 < np.isneginf(expected).sum() < 30
    scores, _ = score_pairs(model, [*zip(first, second, strict=True)], model.views)
    np.testing.assert_allclose(scores, expected, atol=1e-4)


def test_a_pair_with_a_bad_image_is_declined_and_false(folder):
    matcher, missing = Matcher.load(folder / "m.cfm"), folder / "none.png"
    (declined,) = matcher.verify_pairs([(folder / "s1.png", missing)])
    assert isinstance(declined, Declined)
    assert (bool(declined), declined.match, declined.name) == (False, False, str(missing))
    with pytest.raises(ImageError, match=r"none\.png"):
        matcher.verify_pairs([(missing, missing)])


def test_the_command_keeps_the_files_order_and_columns(cli, folder):
    table, output = folder / "pairs.csv", folder / "out.csv"
    table.write_text(
        "Case;Probe;Gallery\n=1+1;p2.png;p2.png\n007;s1.png;none.png\n;s1.png;p3.png\n"
    )
    command = "verify", "--pairs", table, "--model", folder / "m.cfm"
    run = cli(*command, "--json", "-o", output)
    same, declined, other = json.loads(run.out)["results"]
    assert (run.status, same["match"], other["match"]) == (0, True, False)
    assert (declined["gallery"], declined["match"], declined["score"]) == ("none.png", False, None)
    assert "none.png" in declined["reason"]
    assert declined.keys() == same.keys()
    assert "1 match, 1 no match, 1 declined" in run.err

    rows = list(csv.DictReader(output.read_text().splitlines()))
    assert [(row["case"], row["verdict"]) for row in rows] == [
        ("'=1+1", "match"),
        ("007", "declined"),
        ("", "no match"),
    ]
    assert (float(rows[2]["score"]), rows[1]["score"]) == (other["score"], "")
    assert stat.S_IMODE(output.stat().st_mode) == 0o600
    assert declined["reason"] in cli(*command).out


def test_views_can_be_stated_row_by_row(folder):
    (folder / "pairs.csv").write_text("probe,gallery,probe_view\ns1.png,p1.png,Sketch\na,b,\n")
    records = model_pairs.records_of(read_pairs(folder / "pairs.csv"), "nir")
    assert [[r.sample.view for r in pair] for pair in records] == [["sketch", ""], ["nir", ""]]


def test_bad_input_gets_one_line(cli, folder):
    table = folder / "pairs.csv"
    for text, more, said in [
        ("probe,photo\ns1.png,p1.png\n", (), "no column 'gallery'"),
        ("probe,gallery,probe_view\ns1.png,p1.png,thermal\n", (), "thermal"),
        ("probe,gallery\ns1.png,p1.png\n", ("-o", table), "one of the inputs"),
        ("probe,gallery\ns1.png,p1.png\n", ("-o", folder / "p1.png"), "one of the inputs"),
        ("probe,gallery\ns1.png,p1.png\n", ("--fmr", 5), "between 0 and 1"),
        ("probe,gallery\ns1.png,p1.png\n", (folder / "s1.png",), "or else --pairs"),
    ]:
        table.write_text(text)
        run = cli("verify", "--pairs", table, "--model", folder / "m.cfm", *more)
        assert (run.status, run.err.count("\n")) == (2, 1)
        assert said in run.err
    assert cli("verify", folder / "s1.png").status == 2
