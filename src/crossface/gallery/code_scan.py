"""The inner loop over 8-bit codes. `codes.py` lays them out and says why the sums fit.

LLVM doesn't emit AVX2's byte multiply-add (vpmaddubsw) for a plain loop, so this calls it directly.
NumKong's 8-bit kernels take three times as long on AVX2, which is no quicker than FAISS.

Only `codes.py` imports this file. Where `SUPPORTED` is false, search uses BLAS and gives the same
answers, so setting it to false is a safe repair if a new Numba or LLVM rejects this code.
"""

from typing import Any

import numba
import numpy as np
from llvmlite import binding, ir  # type: ignore[import-untyped]
from numba.core import cgutils
from numba.extending import intrinsic

from crossface.arrays import Floats, Indices
from crossface.jit import compiled

SUPPORTED = bool(
    binding.get_host_cpu_features().get("avx2")
    and numba.config.ENABLE_AVX
    and not (numba.config.CPU_NAME or numba.config.DISABLE_JIT)
)

CHUNK = 128
# A group of probes against a panel of templates makes eight registers of sums.
PROBES, TEMPLATES = 4, 32

_INDEX = ir.IntType(64)
_BYTES = ir.VectorType(ir.IntType(8), 32)
_SUMS = ir.VectorType(ir.IntType(16), 16)
_SCORES = ir.VectorType(ir.FloatType(), 16)
_WORD = ir.IntType(32)
_HALVES = TEMPLATES // 16
_STEPS = CHUNK // 2
_CELLS = [(probe, half) for probe in range(PROBES) for half in range(_HALVES)]


class _Array:
    """A C-ordered array in generated code, read as elements of some kind in a given shape."""

    def __init__(self, builder: Any, data: Any, kind: Any, *trailing_shape: Any) -> None:
        self._builder = builder
        self._data = builder.bitcast(data, kind.as_pointer())
        self._shape = trailing_shape

    def _address(self, indices: tuple[Any, ...]) -> Any:
        def value(number: Any) -> Any:
            return _INDEX(number) if isinstance(number, int) else number

        offset = value(indices[0])
        for size, index in zip(self._shape, indices[1:], strict=True):
            offset = self._builder.add(self._builder.mul(offset, value(size)), value(index))
        return self._builder.gep(self._data, [offset])

    def __getitem__(self, indices: tuple[Any, ...]) -> Any:
        return self._builder.load(self._address(indices), align=1)

    def __setitem__(self, indices: tuple[Any, ...], value: Any) -> None:
        self._builder.store(value, self._address(indices), align=1)


def _spread(builder: Any, scalar: Any, count: int) -> Any:
    empty = ir.VectorType(scalar.type, count)(ir.Undefined)
    first = builder.insert_element(empty, scalar, _WORD(0))
    return builder.shuffle_vector(first, empty, ir.VectorType(_WORD, count)([0] * count))


def _generate_margins(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    *arrays, group, panel = arguments
    arrays = [
        context.make_array(kind)(context, builder, array)
        for kind, array in zip(signature.args, arrays, strict=False)
    ]
    n_chunks = builder.extract_value(arrays[0].shape, 1)
    probes = _Array(builder, arrays[0].data, _WORD, n_chunks, _STEPS + 1, PROBES)
    templates = _Array(builder, arrays[1].data, _BYTES, n_chunks, _STEPS, _HALVES)
    weights = _Array(builder, arrays[2].data, ir.FloatType(), n_chunks, PROBES)
    limits = _Array(builder, arrays[3].data, ir.FloatType(), PROBES)
    margins = _Array(builder, arrays[4].data, _SCORES, _HALVES)
    multiply_add = cgutils.get_or_insert_function(
        builder.module, ir.FunctionType(_SUMS, [_BYTES, _BYTES]), "llvm.x86.avx2.pmadd.ub.sw"
    )

    for probe, half in _CELLS:
        margins[probe, half] = _spread(builder, builder.fneg(limits[group, probe]), 16)
    with cgutils.for_range(builder, n_chunks) as chunk:

        def word(step: Any, probe: int, kind: Any) -> Any:
            return builder.bitcast(
                _spread(builder, probes[group, chunk.index, step, probe], 8), kind
            )

        sums = [cgutils.alloca_once_value(builder, word(_STEPS, p, _SUMS)) for p, _ in _CELLS]
        with cgutils.for_range(builder, _INDEX(_STEPS)) as step:
            for (probe, half), total in zip(_CELLS, sums, strict=True):
                codes = templates[panel, chunk.index, step.index, half]
                term = builder.call(multiply_add, [codes, word(step.index, probe, _BYTES)])
                builder.store(builder.add(builder.load(total), term), total)
        for (probe, half), total in zip(_CELLS, sums, strict=True):
            weight = _spread(builder, weights[group, chunk.index, probe], 16)
            term = builder.fmul(weight, builder.sitofp(builder.load(total), _SCORES))
            margins[probe, half] = builder.fadd(margins[probe, half], term)

    highest, *others = (margins[cell] for cell in _CELLS)
    for other in others:
        highest = builder.select(builder.fcmp_ordered(">", highest, other), highest, other)
    passed = builder.fcmp_ordered(">=", highest, _SCORES(None))
    return builder.icmp_unsigned("!=", builder.bitcast(passed, _SUMS.element), _SUMS.element(0))


@intrinsic  # type: ignore[untyped-decorator]
def _fill_margins(
    _: Any, probes: Any, templates: Any, weights: Any, limits: Any, out: Any, group: Any, panel: Any
) -> Any:
    """out[p, t] = the coded score of a group's probe and a panel's template, less the limit.

    Returns whether any is 0 or more.
    """
    kinds = probes, templates, weights, limits, out, numba.int64, numba.int64
    return numba.boolean(*kinds), _generate_margins


@compiled()
def scan(
    probes: Indices,
    templates: Indices,
    n_templates: int,
    weights: Floats,
    limits: Floats,
    pairs: Indices,
) -> int:
    """Fill `pairs` with those whose coded score reaches the probe's limit, and count them.

    Returns −1 if they don't fit.
    """
    margins = np.empty((PROBES, TEMPLATES), np.float32)
    n_pairs = 0
    for panel in range(len(templates)):
        for group in range(len(probes)):
            if not _fill_margins(probes, templates, weights, limits, margins, group, panel):
                continue
            for p in range(PROBES):
                for t in range(min(TEMPLATES, n_templates - panel * TEMPLATES)):
                    if margins[p, t] >= 0:
                        if n_pairs == len(pairs):
                            return -1
                        pairs[n_pairs, 0] = group * PROBES + p
                        pairs[n_pairs, 1] = panel * TEMPLATES + t
                        n_pairs += 1
    return n_pairs
