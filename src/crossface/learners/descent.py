"""Minimisers of a function that returns its value and its gradient."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError

Objective: TypeAlias = Callable[[Floats], tuple[float, Floats]]

_HISTORY = 5
_MAX_BACKTRACKS = 12
_SUFFICIENT_FALL = 1e-4
_STEP_GROWTH = 1.01


class Descent(NamedTuple):
    """Where a minimiser stopped, with the value at the start and after each iteration."""

    point: Floats
    values: list[float]
    converged: bool


def lbfgs(objective: Objective, point: Floats, max_iter: int, tol: float) -> Descent:
    """Minimise a non-negative function until two iterations in a row gain under `tol` of it.

    SciPy's L-BFGS-B works in float64 and, on a weight matrix, costs more than the loss does.
    """
    value, gradient = objective(point)
    values = [value]
    history: deque[tuple[Floats, Floats, float]] = deque(maxlen=_HISTORY)
    while len(values) <= max_iter:
        direction = _inverse_hessian_times(gradient, history)
        slope = float(gradient @ direction)
        if slope <= 0 or value <= 0:
            return Descent(point, values, True)
        # The first step aims to take a tenth off the value, whatever the units.
        step = 1.0 if history else 0.1 * value / slope
        for _ in range(_MAX_BACKTRACKS):
            move = -step * direction
            new_value, new_gradient = objective(point + move)
            if new_value <= value - _SUFFICIENT_FALL * step * slope:
                break
            parabola_minimum = step * slope / (2 * (new_value - value + step * slope))
            step *= max(0.1, parabola_minimum)
        else:
            return Descent(point, values, True)
        change = new_gradient - gradient
        if (curvature := float(move @ change)) > 0:
            history.append((move, change, curvature))
        point, value, gradient = point + move, new_value, new_gradient
        values.append(value)
        if len(values) > 3 and values[-3] - value <= 2 * tol * value:
            return Descent(point, values, True)
    return Descent(point, values, False)


def _inverse_hessian_times(
    gradient: Floats, history: deque[tuple[Floats, Floats, float]]
) -> Floats:
    direction = gradient.copy()
    shares = []
    for move, change, curvature in reversed(history):
        shares.append(float(move @ direction) / curvature)
        direction -= shares[-1] * change
    if history:
        _, change, curvature = history[-1]
        direction *= curvature / float(change @ change)
    for (move, change, curvature), share in zip(history, reversed(shares), strict=True):
        direction += (share - float(change @ direction) / curvature) * move
    return direction


def subgradient(
    objective: Objective, point: Floats, max_iter: int, step: float, max_step: float
) -> Descent:
    """Take `max_iter` plain steps, each 1% longer than the last, up to `max_step`."""
    value, gradient = objective(point)
    values = [value]
    for _ in range(max_iter):
        point = point - float(min(step, max_step)) * gradient
        step = min(_STEP_GROWTH * step, max_step)
        with np.errstate(over="ignore", invalid="ignore"):
            value, gradient = objective(point)
        if not value <= 1e3 * values[0]:
            raise InputError(
                f"the subgradient solver diverged at a step of {step:.2g}; "
                "lower step and max_step, or use solver='lbfgs'"
            )
        values.append(value)
    return Descent(point, values, True)
