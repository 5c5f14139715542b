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
_FIRST_FALL = 0.3
_WINDOW = 20
_ROUNDING = 1e-5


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


def first_step(objective: Objective, point: Floats) -> float:
    """The step that would take 30% off the value if the slope held, whatever the units."""
    value, direction = objective(point)
    if not direction.any():
        return 1.0
    # The direction needn't be the gradient, so the slope along it is measured.
    probe = 1e-3 * float(np.linalg.norm(point) / np.linalg.norm(direction))
    fall = value - objective(point - probe * direction)[0]
    return _FIRST_FALL * value * probe / fall if fall > 0 else probe


def subgradient(
    objective: Objective, point: Floats, max_iter: int, tol: float, step: float, limit: float | None
) -> Descent:
    """Take plain steps, each 1% longer than the last, up to `limit`.

    With no limit, a step that raises the value is taken back and halved. It has converged when
    20 steps gain under `tol` of the value each, and one of them overshoots: steps that are merely
    too short also gain little.
    """
    value, gradient = objective(point)
    values, last_rise = [value], -_WINDOW
    for count in range(1, max_iter + 1):
        step = min(step, limit or step)
        moved = point - float(step) * gradient
        with np.errstate(over="ignore", invalid="ignore"):
            new_value, new_gradient = objective(moved)
        if limit and not new_value <= 1e3 * values[0]:
            raise InputError(
                f"the subgradient solver diverged at a step of {step:.2g}; "
                "lower step and max_step, or leave them out"
            )
        if not new_value <= (1 + _ROUNDING) * value:
            last_rise = count
        if limit or last_rise < count:
            point, value, gradient, step = moved, new_value, new_gradient, _STEP_GROWTH * step
        else:
            step /= 2
        values.append(value)
        stalled = count >= _WINDOW and values[-1 - _WINDOW] - value <= _WINDOW * tol * value
        if value <= _ROUNDING * values[0] or (stalled and count - last_rise < _WINDOW):
            return Descent(point, values, True)
    return Descent(point, values, False)
