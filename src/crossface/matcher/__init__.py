"""The matcher as users hold it, and what it returns."""

from crossface.features.store import FeatureStore
from crossface.matcher.decision import Decision, Declined
from crossface.matcher.embedded import Embedded
from crossface.matcher.groups import GroupedFace, Grouping
from crossface.matcher.matcher import Matcher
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
