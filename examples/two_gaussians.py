"""LDA against HDA on two subjects, each of which is one Gaussian cloud a view.

After Figure 2 and Table 1 of Dhamecha et al. (2021), with clouds of our own choosing. Prints how
much the projected clouds overlap, from 0 to 0.5, and draws them in two_gaussians.png.
"""

from itertools import combinations

import numpy as np
from matplotlib.figure import Figure

from crossface import HDA
from crossface.learners import make_learner

# A cloud's name is its subject and its view.
CENTRES = {"1A": (0.0, 0.0), "1B": (-2.0, 2.5), "2A": (4.0, 0.0), "2B": (2.0, 2.5)}
SPREAD = (0.5, 1.2)
COLOURS = {"1A": "tab:blue", "1B": "tab:cyan", "2A": "tab:red", "2B": "tab:orange"}
N_BINS = 50


def overlap(first, second, bins):
    """`Σ h₁h₂ / (h₁ + h₂)` over two histograms that each sum to 1."""
    h1, h2 = (np.histogram(values, bins)[0] / len(values) for values in (first, second))
    return np.sum(h1 * h2 / np.maximum(h1 + h2, 1e-12))


def main():
    random = np.random.default_rng(0)
    clouds = {name: random.normal(centre, SPREAD, (1000, 2)) for name, centre in CENTRES.items()}
    X = np.concatenate(list(clouds.values()))
    subjects, views = np.repeat([list(name) for name in clouds], 1000, axis=0).T
    learners = {
        "LDA": make_learner("lda", n_components=1, shrinkage=0),
        "HDA": HDA(n_components=1, shrinkage=0, center=False),
    }

    figure = Figure(figsize=(12, 3.8), layout="constrained")
    plane, *lines = figure.subplots(1, 3)
    for name, points in clouds.items():
        plane.scatter(*points.T, s=3, color=COLOURS[name], label=name)
    overlaps = {pair: [] for pair in combinations(clouds, 2)}
    for (title, learner), axes, style in zip(learners.items(), lines, ("--", "-"), strict=True):
        bins = np.histogram_bin_edges(learner.fit_transform(X, subjects, view=views), N_BINS)
        projected = {name: learner.transform(clouds[name], view=name[1])[:, 0] for name in clouds}
        for first, second in overlaps:
            overlaps[first, second].append(overlap(projected[first], projected[second], bins))
        for name, values in projected.items():
            axes.hist(values, bins, color=COLOURS[name], alpha=0.6)
        axes.set(title=f"Projected by {title}", yticks=[])
        mean = X.mean(axis=0)
        direction = learner.transform(mean + np.eye(2), view="A")[:, 0]
        plane.axline(mean, mean + direction, color="black", linestyle=style, label=title)
    plane.set(title="Subjects 1 and 2 in views A and B", aspect="equal", adjustable="datalim")
    plane.legend(markerscale=4, loc="lower left", ncols=3)
    figure.savefig("two_gaussians.png", dpi=120)

    print("Overlap of    LDA    HDA")
    for (first, second), (lda, hda) in overlaps.items():
        print(f"{first} and {second}  {lda:6.3f} {hda:6.3f}")
    print("The picture is in two_gaussians.png")


if __name__ == "__main__":
    main()
