"""The trained pipeline: choice of settings, fusion, calibration and the model file."""

from crossface.matcher.calibration import Threshold
from crossface.matcher.embedding import Embedded
from crossface.matcher.matcher import Decision, Matcher
from crossface.matcher.store import FeatureStore

__all__ = ["Decision", "Embedded", "FeatureStore", "Matcher", "Threshold"]
