import runpy
from pathlib import Path

import numpy as np
from scipy.io import loadmat

from crossface import KMCM2L, MCM2L
from crossface.learners import make_learner

EXAMPLES = Path(__file__).parents[2] / "examples"


def run(name):
    return runpy.run_path(str(EXAMPLES / name), run_name="__main__")


def test_two_gaussians(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    run("two_gaussians.py")
    rows = [line.rsplit(maxsplit=2) for line in capsys.readouterr().out.splitlines()[1:7]]
    table = {pair: (float(lda), float(hda)) for pair, lda, hda in rows}
    for same_subject in "1A and 1B", "2A and 2B":
        lda, hda = table.pop(same_subject)
        assert lda + 0.1 < hda <= 0.5
    assert np.max(list(table.values())) < 0.05
    assert (tmp_path / "two_gaussians.png").read_bytes().startswith(b"\x89PNG")


def test_different_widths(capsys):
    run("different_widths.py")
    printed = capsys.readouterr().out
    assert "HDA needs the same features" in printed
    rates = dict(line.split(": rank-1 ") for line in printed.splitlines() if ": rank-1 " in line)
    assert set(rates) == {"CCA", "MCM2L", "KMCM2L"}
    assert min(map(float, rates.values())) > 0.5


def test_the_triplet_learners_beat_ridge_cca_on_wikipedia(real_data):
    folder = real_data / "wikipedia"
    features = loadmat(folder / "raw_features.mat")
    train, test = (
        np.loadtxt(folder / f"{part}set_txt_img_cat.list", usecols=2) for part in ("train", "test")
    )

    def mean_average_precisions(model):
        X = {"image": features["I_tr"], "text": features["T_tr"]}
        model.fit({view: np.float32(rows) for view, rows in X.items()}, dict.fromkeys(X, train))
        scores = model.similarity(
            features["I_te"], features["T_te"], probe_view="image", gallery_view="text"
        )
        hits = test[np.argsort(-np.array([scores, scores.T]))] == test[:, None]
        precisions = hits.cumsum(axis=2) / np.arange(1, len(test) + 1)
        return ((precisions * hits).sum(axis=2) / hits.sum(axis=2)).mean(axis=1)

    cca = mean_average_precisions(make_learner("cca", n_components=9))
    for model in MCM2L(), KMCM2L():
        assert (mean_average_precisions(model) > np.maximum(cca, [0.244, 0.195])).all()
