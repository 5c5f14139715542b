"""Match things that aren't faces, across two instruments with different numbers of channels.

Each simulated mixture is measured by a 60-band spectrometer and by 12 saturating gas sensors.
The learners train on some mixtures, and then find new mixtures' spectra from the sensors alone.
"""

import numpy as np

from crossface import HDA, KMCM2L, MCM2L
from crossface.errors import InputError
from crossface.learners import make_learner

N_COMPOUNDS = 8
REPEATS = 2

random = np.random.default_rng(0)
PEAKS = np.exp(-((np.linspace(0, 1, 60) - np.linspace(0, 1, N_COMPOUNDS)[:, None]) ** 2) / 0.005)
SENSITIVITIES = random.normal(size=(N_COMPOUNDS, 12))


def measure(n_mixtures):
    """Readings of new mixtures, and which mixture each row is of, as one array a view."""
    mixture = np.repeat(np.arange(n_mixtures), REPEATS)
    amounts = random.random((n_mixtures, N_COMPOUNDS))[mixture]
    X = {"spectrum": amounts @ PEAKS, "sensors": np.tanh((amounts - 0.5) @ SENSITIVITIES)}
    X = {view: rows + random.normal(0, 0.1, rows.shape) for view, rows in X.items()}
    return X, dict.fromkeys(X, mixture)


def main():
    train, test = measure(150), measure(100)
    for learner in make_learner("cca"), MCM2L(), KMCM2L():
        print(f"{type(learner).__name__}: rank-1 {learner.fit(*train).score(*test):.2f}")

    X, y = test
    scores = learner.similarity(
        X["sensors"][:1], X["spectrum"], probe_view="sensors", gallery_view="spectrum"
    )
    print(f"Sensor readings of mixture 0 best match mixture {y['spectrum'][scores.argmax()]}")

    try:
        HDA().fit(*train)
    except InputError as error:
        print(error)


if __name__ == "__main__":
    main()
