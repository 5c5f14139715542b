"""What an expert gets from other tools: OpenCV's networks, then scikit-learn or metric-learn."""

import tempfile
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import onnx
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import NeighborhoodComponentsAnalysis
from sklearn.preprocessing import normalize

from benchmarks.harness import metric_learn_python, run_apart
from benchmarks.opencv_recipe import Recipe
from crossface.files import cache_folder
from crossface.runtime.weights import WEIGHTS


@cache
def networks():
    """The two files as OpenCV can load them: SFace without the weights that it lists as inputs."""
    model = onnx.load(WEIGHTS["sface"].fetch())
    del model.graph.input[1:]
    path = cache_folder() / "peers" / "sface.onnx"
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(model, path)
    return str(WEIGHTS["yunet"].fetch()), str(path)


def tutorial_embeddings(dataset):
    recipe = Recipe(*networks())
    return _stack(recipe.embed(sample.image) for sample in dataset.samples)


def careful_embeddings(dataset, gamma=1):
    """With enlarging, padding, a blurred retry, the most central face and its mirror image."""
    recipe = Recipe(*networks())
    recipe.detector.setScoreThreshold(0.5)

    def embed(source):
        image = source if isinstance(source, np.ndarray) else cv2.imread(str(source))
        image = np.uint8(np.rint(255 * (image / 255) ** gamma))
        zoom = max(160 / max(image.shape), 1)  # The best size on lfw-lowres's training subjects.
        image = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_CUBIC)
        image = cv2.copyMakeBorder(image, *[16] * 4, cv2.BORDER_REPLICATE)
        if (faces := recipe.faces(image)) is None:
            image = cv2.GaussianBlur(image, (0, 0), 1.5)
            if (faces := recipe.faces(image)) is None:
                return None
        offsets = faces[:, :2] + faces[:, 2:4] / 2 - np.divide(image.shape[1::-1], 2)
        crop = recipe.recognizer.alignCrop(image, faces[np.hypot(*offsets.T).argmin()])
        return sum(recipe.recognizer.feature(look).ravel() for look in (crop, cv2.flip(crop, 1)))

    return _stack(embed(sample.image) for sample in dataset.samples)


def learnt_embeddings(X, dataset, train):
    """`X` with each view's mean removed, and then under each of several learnt metrics."""
    usable = X.any(axis=1)
    train, X = train & usable, X.copy()
    for view in set(dataset.views):
        X[usable & (dataset.views == view)] -= X[train & (dataset.views == view)].mean(axis=0)
    yield X
    known = X[train], dataset.subjects[train]
    for shrinkage in (0.5, 0.8, 0.95):
        lda = LinearDiscriminantAnalysis(solver="eigen", shrinkage=shrinkage).fit(*known)
        yield X @ lda.scalings_
    yield NeighborhoodComponentsAnalysis(init="identity", max_iter=10).fit(*known).transform(X)
    # With many images of each subject, LMNN runs for too long.
    if train.sum() < 5 * len(set(known[1])):
        yield X @ _lmnn(*known).T


def _lmnn(X, subjects):
    _, codes, counts = np.unique(subjects, return_inverse=True, return_counts=True)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "training.npz"
        np.savez(path, X=X[counts[codes] > 1], y=codes[counts[codes] > 1])
        code = (
            f"import numpy, metric_learn; data = numpy.load({str(path)!r})\n"
            "lmnn = metric_learn.LMNN(init='identity', n_neighbors=1, max_iter=100)\n"
            "print(lmnn.fit(data['X'], data['y']).components_.tolist())"
        )
        return np.array(run_apart(code, metric_learn_python())[0])


def _stack(embeddings):
    return normalize([np.zeros(128) if row is None else row for row in embeddings])
