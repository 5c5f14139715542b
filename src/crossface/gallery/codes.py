"""Eight-bit codes of templates and probes, and the pairs that they shortlist.

ONNX Runtime multiplies bytes several times as fast as BLAS multiplies floats. The codes give each
score to within a proven bound, so they only rule out templates that can't reach the top.
"""

import operator
from functools import cache, reduce
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from crossface.arrays import Floats, Indices
from crossface.learners.steps import squared_lengths
from crossface.runtime.sessions import starter

# Without VNNI, two neighbouring products are summed in sixteen bits, and 2 × 255 × 63 fits.
_LARGEST_TEMPLATE, _LARGEST_PROBE, _OFFSET = 127, 63, 128
_SCORES_AT_ONCE = 1 << 18
_PRODUCT = """
<ir_version: 8, opset_import: ["" : 13, "com.microsoft" : 1]>
product (uint8[n, d] a, int8[d, m] b, float[] s, float[m] t, float[m] c) => (float[n, m] y)
<uint8 offset = {128}> { y = com.microsoft.MatMulIntegerToFloat(a, b, s, t, offset, , c) }
"""


class Coded(NamedTuple):
    """Vectors as integers, in runs of columns.

    A template's narrow channels come first and have the largest values. So the runs double in
    width, and each has its own scale.

    Attributes:
        scales: For each run, the value of one integer step.
        length: An upper bound on the length of a vector, and of its code.
        error: An upper bound on the distance from a vector to its code.
    """

    codes: list[Indices]
    scales: list[Floats]
    length: Floats
    error: Floats


def encode_templates(templates: Floats) -> Coded:
    """Templates' codes, one a row. They share their scales and bounds."""
    codes, scales, length, error = _encode(templates, _LARGEST_TEMPLATE, axis=None)
    unsigned = [each.view(np.uint8) + np.uint8(_OFFSET) for each in codes]
    return Coded(list(unsigned), scales, length.max(), error.max())


def encode_probes(probes: Floats) -> Coded:
    """Probes' codes, one a column, each with its own scales and bounds."""
    coded = _encode(probes, _LARGEST_PROBE, axis=1)
    return coded._replace(codes=[each.T.copy() for each in coded.codes])


def shortlist(probes: Coded, templates: Coded, floors: Floats, room: int) -> Indices | None:
    """Every template and probe whose score could reach the probe's floor. None if over `room`."""
    # |p·t − p̂·t̂| ≤ |p| |t − t̂| + |p − p̂| |t̂|, and the last term covers float32's rounding.
    slack = probes.length * (templates.error + 1e-3 * templates.length)
    slack += probes.error * templates.length
    bias = ((slack - floors) / len(probes.codes)).astype(np.float32)
    runs = list(zip(templates.codes, probes.codes, templates.scales, probes.scales, strict=True))
    step, found = max(_SCORES_AT_ONCE // len(floors), 1), []
    for start in range(0, len(templates.codes[0]), step):
        feeds = (
            {"a": a[start : start + step], "b": b, "s": s, "t": t, "c": bias} for a, b, s, t in runs
        )
        margins = reduce(operator.iadd, (_session().run(None, each)[0] for each in feeds))
        found.append(start * len(floors) + np.flatnonzero(margins >= 0))
        if (room := room - len(found[-1])) < 0:
            return None
    return np.array(np.divmod(np.concatenate(found), len(floors)))


def _encode(vectors: Floats, largest: int, axis: int | None) -> Coded:
    cuts = [cut for cut in 128 << np.arange(20) if cut < vectors.shape[1]]
    codes, scales, lost = [], [], np.zeros(len(vectors))
    for run in np.split(vectors, cuts, axis=1):
        scale = np.abs(run).max(axis=axis, keepdims=True) / largest + 1e-15
        rounded = np.rint(run / scale)
        lost += squared_lengths(run - rounded * scale)
        codes.append(rounded.astype(np.int8))
        scales.append(scale.ravel())
    return Coded(list(codes), scales, np.sqrt(squared_lengths(vectors)) + lost**0.5, lost**0.5)


@cache
def _session() -> Any:
    from onnx.parser import parse_model

    return starter(Path("the search's product"))(parse_model(_PRODUCT).SerializeToString())
