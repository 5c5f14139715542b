"""What a model makes of some images, and what its thresholds are."""

from crossface.inspection.faces import InspectedFace, InspectedImage, inspect_images
from crossface.inspection.sheet import write_inspection
from crossface.inspection.thresholds import PairThreshold, cohorts_of, thresholds_of

__all__ = [
    "InspectedFace",
    "InspectedImage",
    "PairThreshold",
    "cohorts_of",
    "inspect_images",
    "thresholds_of",
    "write_inspection",
]
