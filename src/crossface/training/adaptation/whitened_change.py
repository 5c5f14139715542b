"""The trainable change in a convolution, in coordinates where its inputs are nearly white.

With batch norms folded away, a layer's inputs have large means and are strongly correlated, so
steps on its raw weights mostly fight each other. Here the change is `σ ∘ (U P)`, where P whitens
the inputs and σ is each output's deviation, and the bias cancels its effect on the mean input.
One learning rate then suits every layer, and the same gain takes a fraction of the steps.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from crossface.arrays import Pixels
from crossface.training.adaptation.student import Student
from crossface.training.adaptation.torch_network import Weights

# Full whitening has the exponent 0.5. Less does as well, and spares the rare directions.
_EXPONENT, _RIDGE = 0.35, 0.1
_BIAS_RATE = 0.3
_SAMPLES_A_BATCH = 2000


class _Inputs:
    """The running moments of a convolution's inputs, and the deviations of its outputs."""

    def __init__(self, is_dense: bool) -> None:
        self._is_dense, self._n_batches = is_dense, 0
        self._sums = [torch.zeros(())] * 3

    def add(self, fed: Tensor, made: Tensor) -> None:
        rows = fed.movedim(1, 3).flatten(0, 2)
        # An odd stride visits every column.
        rows = rows[:: len(rows) // _SAMPLES_A_BATCH | 1].float()
        squares = rows.T @ rows / len(rows) if self._is_dense else rows.square().mean(dim=0)
        found = rows.mean(dim=0), squares, made[..., ::2, ::2].float().std(dim=(0, 2, 3))
        self._sums = [old + new for old, new in zip(self._sums, found, strict=True)]
        self._n_batches += 1

    def moments(self) -> tuple[Tensor, Tensor, Tensor]:
        """The means, the covariance (or only the variances), and the outputs' deviations."""
        means, squares, deviations = (each / self._n_batches for each in self._sums)
        spread = squares - means.outer(means) if self._is_dense else (squares - means**2).relu()
        return means, spread, deviations


class WhitenedChange:
    """One convolution's starting weights, and the `parameters` that change them."""

    def __init__(self, kernel: Tensor, bias: Tensor, inputs: _Inputs, dtype: torch.dtype) -> None:
        means, spread, deviations = inputs.moments()
        self._kernel, self._bias = kernel, bias
        self._scales = deviations + 0.05 * deviations.mean()
        self.parameters = [torch.zeros_like(each, requires_grad=True) for each in (kernel, bias)]
        self._whitener: Tensor | None = None
        n_groups, side = len(means) // kernel.shape[1], kernel[0, 0].numel() ** 0.5

        def by_output(values: Tensor) -> Tensor:
            grouped = values.view(n_groups, -1).repeat_interleave(len(kernel) // n_groups, dim=0)
            return grouped[..., None, None]

        self._means = by_output(means)
        self._factors = self._scales[:, None, None, None] / side
        if n_groups == 1:
            values, axes = torch.linalg.eigh(spread.cpu())
            gains = (values.clamp(min=0) + _RIDGE * values.mean() + 1e-12) ** -_EXPONENT
            gains /= (gains**2 @ values + 1e-12).sqrt()
            self._whitener = (axes * gains).T.contiguous().to(kernel.device, dtype)
        else:
            spread = (spread + _RIDGE * spread.mean() + 1e-12) * kernel.shape[1]
            self._factors = self._factors * by_output(spread.rsqrt())

    def weights(self) -> tuple[Tensor, Tensor]:
        """The changed kernel and bias."""
        change, shift = self.parameters
        if self._whitener is not None:
            rows = change.movedim(1, 3).flatten(0, 2).to(self._whitener.dtype)
            change = (rows @ self._whitener).view(len(change), *change.shape[2:], -1).movedim(3, 1)
        change = change * self._factors
        shift = _BIAS_RATE * self._scales * shift - (change * self._means).sum(dim=(1, 2, 3))
        return self._kernel + change, self._bias + shift


def whitened_changes(
    student: Student, start: Weights, crops: Sequence[Pixels], span: tuple[float, float]
) -> dict[str, WhitenedChange]:
    """One for each convolution in a span, from what it is fed for some crops."""
    names, inputs = student.convolutions(span), dict[str, _Inputs]()

    def watch(name: str, fed: Tensor, made: Tensor) -> None:
        if name in names:
            is_dense = fed.shape[1] == start[name][0].shape[1]
            inputs.setdefault(name, _Inputs(is_dense)).add(fed, made)

    weights = student.network.cast(start)
    with torch.no_grad():
        for first in range(0, len(crops), 8):
            student.run(crops[first : first + 8], weights, watch)
    dtype = student.network.dtype
    return {name: WhitenedChange(*start[name], inputs[name], dtype) for name in names}
