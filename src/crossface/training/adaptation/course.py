"""Train a student by Adam, stopping early, and resuming from a checkpoint.

With batch norms folded away, a layer's inputs have large means and are strongly correlated, so
steps on its raw weights mostly cancel. Each change is therefore learnt as `σ ∘ (U P)`, where P
whitens the inputs and σ is each output's deviation, and the bias cancels its effect on the mean
input. One learning rate then suits every layer, and the same gain takes a fraction of the steps.
"""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy
import torch
from torch import Tensor

from crossface.arrays import Pixels
from crossface.files import write_bytes
from crossface.parallel import count_cores, one_blas_thread, track
from crossface.runtime.weight_change import WeightChange
from crossface.training.adaptation.examples import Examples
from crossface.training.adaptation.student import Student, Weights

# A step's examples are split between threads, since PyTorch parallelises small layers poorly.
_N_SHARDS, _SHARD = 2, 8
BATCH = _N_SHARDS * _SHARD
_N_FOR_STATISTICS, _N_HELD_OUT = 96, 160
_N_CHECKS, _PATIENCE = 8, 3
_ADAM_STATE = ("step", "exp_avg", "exp_avg_sq")
# Full whitening has the exponent 0.5. A lower one does as well, and amplifies rare directions less.
_EXPONENT, _RIDGE = 0.35, 0.1
_BIAS_RATE = 0.3
_SAMPLES_A_BATCH = 2000
_SECONDS_BETWEEN_SAVES = 30

_Map = Callable[..., Iterator[Any]]
_Moments = list[Tensor]


@dataclass(frozen=True, eq=False)
class Course:
    """One run of training.

    Attributes:
        span: The convolutions that are trained, as two shares of the way through the network.
        rate: The peak learning rate. The rate rises over the first steps, and then falls to zero.
        start: The change to begin from.
        held_out: Examples of other people. Training stops once their loss stops falling, and
            gives the weights under which it was least.
    """

    examples: Examples
    span: tuple[float, float]
    n_steps: int
    rate: float
    seed: int
    start: WeightChange | None = None
    held_out: Examples | None = None


def descend(student: Student, course: Course, checkpoint: Path, description: str) -> WeightChange:
    """The change in weights that a course ends with. It resumes from `checkpoint` if it can."""
    with _threads(student.network.device) as spread:
        run = _Run(student, course, spread, checkpoint)
        for _ in track(range(run.step, course.n_steps), description, course.n_steps - run.step):
            run.advance()
            if run.step == course.n_steps:
                break
        return run.result()


@contextmanager
def _threads(device: torch.device) -> Iterator[_Map]:
    """A `map` over threads. Apple's GPU crashes if two threads drive it, so it gets only one."""
    before = torch.get_num_threads()
    torch.set_num_threads(max(count_cores() // _N_SHARDS, 1))
    repeatable = torch.backends.cudnn.flags(enabled=True, deterministic=True)
    try:
        with repeatable, one_blas_thread, ThreadPoolExecutor(_N_SHARDS) as pool:
            yield map if device.type == "mps" else pool.map
    finally:
        torch.set_num_threads(before)


class _Run:
    """Every step draws its examples from its own seed, so a resumed run equals an unbroken one."""

    def __init__(self, student: Student, course: Course, spread: _Map, checkpoint: Path) -> None:
        self._student, self._course, self._map = student, course, spread
        self._checkpoint, self._saved_at = checkpoint, time.monotonic()
        random = np.random.default_rng(course.seed)
        crops, targets = course.examples(random, _N_FOR_STATISTICS)
        self._means = [each.mean(dim=0) for each in targets]
        sizes = [_N_HELD_OUT // _N_SHARDS] * _N_SHARDS
        self._held_out = [course.held_out(random, size) for size in sizes if course.held_out]
        self._start = student.weights_with(course.start)
        self._changes = whitened_changes(student, self._start, crops, course.span)
        self._parameters = [p for each in self._changes.values() for p in each.parameters]
        # Each layer has its own optimiser, so that threads can share the layers.
        self._adams = {
            name: torch.optim.Adam(each.parameters, betas=(0.9, 0.99), eps=1e-12, fused=True)
            for name, each in self._changes.items()
        }
        self._weights = student.network.cast(self._start)
        self._best = [each.detach().clone() for each in self._parameters]
        self._losses: list[float] = []
        self.step = 0
        self._restore()
        for name in self._changes:
            self._refresh(name)

    def advance(self) -> None:
        """Take a step. If training stops early, `step` jumps to the course's length."""
        step, n_steps = self.step, self._course.n_steps
        rate = self._course.rate * min((step + 1) / (0.03 * n_steps + 5), 1 - step / n_steps)
        shards = list(self._map(self._gradients, range(_N_SHARDS)))
        list(self._map(partial(self._update, shards, rate), reversed(self._changes)))
        self.step += 1
        if self.step * _N_CHECKS // n_steps > step * _N_CHECKS // n_steps:
            self._check()
        if self.step == n_steps or time.monotonic() - self._saved_at >= _SECONDS_BETWEEN_SAVES:
            self._save()

    def result(self) -> WeightChange:
        with torch.no_grad():
            for parameter, best in zip(self._parameters, self._best, strict=True):
                parameter.copy_(best)
            start = self._course.start
            weights = {name: self._start[name] for name in (start.layers if start else ())}
            weights |= {name: each.weights() for name, each in self._changes.items()}
            return self._student.change_to(weights)

    def _save(self) -> None:
        arrays = {k: np.array(v.numpy(force=True), order="C") for k, v in self._tensors().items()}
        arrays |= {"losses": np.array(self._losses), "step": np.array([self.step])}
        with suppress(OSError):  # Training goes on without a cache, but can't be resumed.
            write_bytes(self._checkpoint, safetensors.numpy.save(arrays))
        self._saved_at = time.monotonic()

    def _restore(self) -> None:
        """Load what `_save` wrote, unless the checkpoint is missing or damaged."""
        with suppress(OSError, safetensors.SafetensorError), torch.no_grad():
            arrays = safetensors.numpy.load(self._checkpoint.read_bytes())
            for name, tensor in self._tensors().items():
                tensor.copy_(torch.tensor(arrays[name]))
            self._losses, self.step = arrays["losses"].tolist(), int(arrays["step"][0])

    def _tensors(self) -> dict[str, Tensor]:
        tensors = {f"best/{i}": best for i, best in enumerate(self._best)}
        for name, adam in self._adams.items():
            for i, each in enumerate(self._changes[name].parameters):
                zeros = each.new_zeros(()), torch.zeros_like(each), torch.zeros_like(each)
                state = adam.state.setdefault(each, dict(zip(_ADAM_STATE, zeros, strict=True)))
                tensors |= {f"{name}/{i}/{k}": v for k, v in {"value": each, **state}.items()}
        return tensors

    def _refresh(self, name: str) -> None:
        self._weights |= self._student.network.cast({name: self._changes[name].weights()})

    def _gradients(self, shard: int) -> Weights:
        random = np.random.default_rng([self._course.seed, self.step, shard, 1])
        crops, targets = self._course.examples(random, _SHARD)
        own = {
            name: (kernel.detach().requires_grad_(), bias.detach().requires_grad_())
            for name, (kernel, bias) in self._weights.items()
            if name in self._changes
        }
        found = self._student.run(crops, self._weights | own)
        leaves = [part for parts in own.values() for part in parts]
        loss = self._student.loss(found, targets, self._means)
        slopes = torch.autograd.grad(loss, leaves, materialize_grads=True)
        return dict(zip(own, zip(slopes[::2], slopes[1::2], strict=True), strict=True))

    def _update(self, shards: list[Weights], rate: float, name: str) -> None:
        sums = [reduce(torch.add, (each[name][part] for each in shards)) for part in (0, 1)]
        torch.autograd.backward(self._weights[name], sums)
        adam = self._adams[name]
        adam.param_groups[0]["lr"] = rate
        adam.step()
        adam.zero_grad()
        self._refresh(name)

    def _check(self) -> None:
        def loss(examples: tuple[Any, Any]) -> float:
            crops, targets = examples
            found = self._student.describe(crops, self._weights)
            return float(self._student.loss(found, targets, self._means))

        self._losses.append(sum(self._map(loss, self._held_out)))
        n_since_best = int(np.nan_to_num(self._losses[::-1], nan=np.inf).argmin())
        if not n_since_best:
            self._best = [each.detach().clone() for each in self._parameters]
        elif n_since_best >= _PATIENCE:
            self.step = self._course.n_steps


class WhitenedChange:
    """One convolution's starting weights, and the `parameters` that change them."""

    def __init__(self, kernel: Tensor, bias: Tensor, moments: _Moments, dtype: torch.dtype) -> None:
        means, squares, deviations = moments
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
            values, axes = torch.linalg.eigh((squares - means.outer(means)).cpu())
            gains = (values.clamp(min=0) + _RIDGE * values.mean() + 1e-12) ** -_EXPONENT
            gains /= (gains**2 @ values + 1e-12).sqrt()
            self._whitener = (axes * gains).T.contiguous().to(kernel.device, dtype)
        else:
            variances = (squares - means**2).relu()
            spread = (variances + _RIDGE * variances.mean() + 1e-12) * kernel.shape[1]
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
    """A change for each convolution in a span, whitened by its inputs for some crops."""
    sums = {name: [torch.zeros(())] * 3 for name in student.convolutions(span)}
    n_batches = dict.fromkeys(sums, 0)

    def watch(name: str, fed: Tensor, made: Tensor) -> None:
        if name in sums:
            found = _moments(fed, made, is_dense=fed.shape[1] == start[name][0].shape[1])
            sums[name] = list(map(torch.add, sums[name], found))
            n_batches[name] += 1

    student.describe(crops, student.network.cast(start), watch)
    means = {name: [each / n for each in sums[name]] for name, n in n_batches.items()}
    return {name: WhitenedChange(*start[name], means[name], student.network.dtype) for name in sums}


def _moments(fed: Tensor, made: Tensor, is_dense: bool) -> _Moments:
    """The inputs' means and mean squares (all products, if dense), and the outputs' deviations."""
    rows = fed.movedim(1, 3).flatten(0, 2)
    # An odd stride visits every column.
    rows = rows[:: len(rows) // _SAMPLES_A_BATCH | 1].float()
    squares = rows.T @ rows / len(rows) if is_dense else rows.square().mean(dim=0)
    return [rows.mean(dim=0), squares, made[..., ::2, ::2].float().std(dim=(0, 2, 3))]
