import json
import shutil

import numpy as np
import pytest

from crossface.datasets.manifest import is_pair_list, read_pairs
from crossface.metrics import cllr, eer
from tests.gallery.conftest import world  # noqa: F401

PAIRS = [(i, i + step) for fold in (1, 5) for step in (0, 1) for i in range(fold, fold + 3)]


@pytest.fixture
def listed(world, tmp_path):  # noqa: F811
    """Two folds in LFW's format and layout. Image 1 is a sketch, and image 2 a photo."""
    for i in range(1, 9):
        (folder := tmp_path / "lfw" / f"n{i}").mkdir(parents=True)
        shutil.copy(world.sketch(f"s02{i}"), folder / f"n{i}_0001.jpg")
        shutil.copy(world.photo(f"s02{i}"), folder / f"n{i}_0002.jpg")
    shutil.copy(world.model, tmp_path / "m.cfm")
    lines = [f"n{i}\t1\t2" if i == j else f"n{i}\t1\tn{j}\t2" for i, j in PAIRS]
    (tmp_path / "pairs.txt").write_text("\n".join(["2\t3", *lines, ""]))
    return tmp_path / "pairs.txt"


def test_the_figures_are_those_of_the_pairs_decisions(cli, listed, world):  # noqa: F811
    folder = listed.parent
    options = "--images", folder / "lfw", "--model", folder / "m.cfm", "--json"
    run = cli(
        "evaluate",
        listed,
        *options,
        "--features",
        "hog",
        "--detector",
        "haar",
        "-o",
        folder / "run",
    )
    result, baseline = json.loads(run.out)["results"]
    decisions = world.matcher.verify_pairs(read_pairs(listed, folder / "lfw"))
    scores, ratios = np.array([(d.score, d.likelihood_ratio or 1) for d in decisions]).T
    same, first = np.equal(*np.transpose(PAIRS)), np.arange(12) < 6
    assert result["eer"] == pytest.approx(eer(scores[same], scores[~same]))
    assert result["cllr"] == pytest.approx(cllr(ratios[same], ratios[~same]))
    assert (baseline["baseline"], "cllr" in baseline) == (True, False)

    shares = []
    for own in first, ~first:
        ordered = np.sort(scores[~own])[::-1]
        best = max(
            (ordered[1:] + ordered[:-1]) / 2, key=lambda t: ((scores >= t) == same)[~own].sum()
        )
        shares.append(((scores >= best) == same)[own].mean())
    assert result["accuracy"] == pytest.approx(np.mean(shares))

    assert "data:image/jpeg" in (folder / "run" / "report.html").read_text()
    again = json.loads(cli("metrics", *(folder / "run" / "scores").glob("model*"), "--json").out)
    assert again["results"][0]["auc"] == result["auc"]


def test_a_table_needs_only_labels_and_a_failed_image_is_a_miss(cli, listed):
    table = listed.parent / "lfw" / "pairs.csv"
    rows = [f"n{i}/n{i}_0002.jpg,n{j}/n{j}_0002.jpg,{i == j}" for i, j in PAIRS]
    table.write_text("\n".join(["probe,gallery,same", *rows, "n1/n1_0002.jpg,none.jpg,YES"]))
    run = cli("evaluate", table, "--model", listed.with_name("m.cfm"))
    assert "1 of 7 pairs of the same person were missed" in run.out
    assert "Accuracy" not in run.out


def test_bad_lists_get_one_line(cli, listed):
    for text, more, said in [
        (listed.read_text(), (), "--images"),
        (listed.read_text(), ("--method", "hda"), "trains nothing; leave out --method"),
        ("2\t3\nn1\t1\t2\n", (), "promises 12"),
        ("1\nn1\t1\t2\nn1\tone\tn2\t2\n", (), "row 3"),
        ("probe,gallery\na,b\n", (), "no column 'same'"),
        ("probe,gallery,same\na,b,1.0\na,c,maybe\n", (), "row 3: same is 'maybe'"),
        ("probe,gallery,same\na,b,1\n", (), "no pair of different people"),
        ("probe,gallery,same,fold\na,b,1,1\na,c,0,2\n", (), "fold 1 has no pair"),
        ("probe,gallery,same\nm.cfm,b,1\nb,c,1\nm.cfm,c,0\n", (), "row 4: this pair is labelled"),
    ]:
        listed.write_text(text)
        run = cli("evaluate", listed, "--features", "hog", *more)
        assert (run.status, run.err.count("\n")) == (2, 1)
        assert said in run.err


def test_a_manifest_is_no_list_of_pairs(world):  # noqa: F811
    assert not any(map(is_pair_list, (world.manifest, world.manifest.parent, world.model)))


def test_lfws_own_list(real_data):
    pairs = read_pairs(real_data / "protocols" / "lfw" / "pairs.txt")
    assert pairs.same().tolist() == ([True] * 300 + [False] * 300) * 10
    assert pairs.column("fold").astype(int).tolist() == np.repeat(range(1, 11), 600).tolist()
    assert pairs.samples[0][1].name == "Abel_Pacheco/Abel_Pacheco_0004.jpg"
    assert len({sample.name for pair in pairs.samples for sample in pair}) == 7701
