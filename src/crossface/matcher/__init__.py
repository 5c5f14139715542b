"""The matcher as users hold it, and what it returns."""

from crossface.features.store import FeatureStore
from crossface.matcher.collection import GroupedFace, Grouping
from crossface.matcher.decision import Decision, Declined
from crossface.matcher.matcher import Embedded, Matcher
from crossface.model.calibration import Threshold
from crossface.model.template import Template

__all__ = [
    "Decision",
    "Declined",
    "Embedded",
    "FeatureStore",
    "GroupedFace",
    "Grouping",
    "Matcher",
    "Template",
    "Threshold",
]
