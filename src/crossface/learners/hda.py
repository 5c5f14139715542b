"""Heterogeneous discriminant analysis (Dhamecha et al., 2021), and its kernel form."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any, ClassVar, Self

import numpy as np

from crossface.arrays import Floats
from crossface.errors import InputError
from crossface.learners import eigen
from crossface.learners.base import AUTO_SHRINKAGE, Learner, output_size
from crossface.learners.held_out import Solver
from crossface.learners.kernel import Kernelized
from crossface.learners.projection import Center, Linear, LowRank, Projection, Stage
from crossface.learners.views import Cells, Views, averaging
from crossface.memory import require_memory


class CrossViewScatter:
    """The sums behind the view means, S_W and, if asked for, S_B, for the views of `first`.

    Rows are summed about the view means so far, which each batch moves. So each row gains a column
    a view, with a 1 in its own: moving the means is then a linear map, which applies to the sums.
    """

    def __init__(self, first: Views, with_between: bool) -> None:
        self.views, self.width, self.with_between = first.names, first.width, with_between
        size = self.width + len(first)
        eigen.require_square(size, n_copies=8 + len(first))
        self._means = np.array([view.source[view.rows[0]] for view in first])
        self._equations = np.zeros((len(first) + 1, size))
        self._sums = np.zeros((len(first), size))
        self._within = np.zeros((size, size))
        self._in_views = np.zeros((len(first) * with_between, size, size))
        self._in_subjects = np.zeros((int(with_between), size, size))
        self.n_subjects = self.n_freedoms = 0

    def add(self, data: Views) -> None:
        """Take in all the samples of some new subjects, in some or all of the views."""
        codes = [self.views.index(name) for name in data.names]
        for batch in data.batches():
            views = np.repeat(codes, [len(view) for view in batch])
            X = np.zeros((len(views), self.width + len(self.views)), batch.dtype)
            parts = list(zip(codes, batch, batch.split(X), strict=True))
            for code, view, part in parts:
                np.subtract(view.X, self._means[code], out=part[:, : self.width])
                part[:, self.width + code] = 1
            cells = Cells(batch.subjects, views, len(self.views))
            self._equations += cells.mean_equations().astype(X.dtype) @ X
            moves = self._update_means()
            for code, _, part in parts:
                part[:, : self.width] -= moves[code].astype(X.dtype)
                self._sums[code] += np.ones(len(part), X.dtype) @ part
            residuals = cells.residuals(X)
            self._within += residuals.T @ residuals
            if self.with_between:
                self._add_between(cells, cells.means(X), batch.n_subjects)
            self.n_freedoms += cells.n_freedoms
        self.n_subjects += data.n_subjects

    def _update_means(self) -> Floats:
        """Solve for the view means, take the sums about them, and return how far they moved."""
        rows, views = np.hsplit(self._equations, [self.width])
        means = (self._means + np.linalg.lstsq(views, rows)[0]).astype(self._means.dtype)
        moves: Floats = means.astype(float) - self._means
        self._means = means
        squares = self._within, *self._in_views, *self._in_subjects
        for rows in self._equations, self._sums:
            _subtract(moves, rows)
        for square in squares:
            _subtract(moves, _subtract(moves, square).T)
        return moves

    def _add_between(self, cells: Cells, means: Floats, n_subjects: int) -> None:
        counts = cells.counts.astype(float)
        for code, squares in enumerate(self._in_views):
            squares += _scatter(means[cells.views == code], counts[cells.views == code])
        centers = averaging(cells.subjects, n_subjects, counts).astype(means.dtype) @ means
        weights = counts * np.bincount(cells.subjects, counts)[cells.subjects]
        self._in_subjects += _scatter(means - centers[cells.subjects], weights)

    def means(self, each_view: bool) -> Floats:
        """What to subtract from each view, by the rule of `Views.centering`."""
        if each_view:
            return self._means
        total, counts = np.split(self._sums.sum(axis=0), [self.width])
        return np.tile((total + counts @ self._means) / counts.sum(), (len(self.views), 1))

    def within(self, means: Floats) -> Floats:
        """S_W, after subtracting from each view its row of `means`."""
        return self._centered(self._within, means)

    def between(self, means: Floats) -> Floats:
        """S_B likewise: all pairs of cells, less those within a view and within a subject."""
        total, counts = self._sums.sum(axis=0), self._sums[:, self.width :].sum(axis=1)
        across_views = np.tensordot(counts.sum() - counts, self._in_views, 1)
        across_views += self._sums.T @ self._sums - np.outer(total, total)
        return self._centered(across_views - self._in_subjects[0], means) / float(counts.sum()) ** 2

    def _centered(self, scatter: Floats, means: Floats) -> Floats:
        moves = means.astype(float) - self._means
        return _subtract(moves, _subtract(moves, scatter.copy()).T)[: self.width, : self.width]


@dataclass(eq=False, repr=False, kw_only=True)
class HeterogeneousDiscriminant(Learner):
    """The parameters and solver of HDA and KHDA."""

    needs_equal_widths = True
    own_rules: ClassVar = {"shrinkage": AUTO_SHRINKAGE}

    n_components: int | str | None = field(default=None, kw_only=False)
    shrinkage: float | str = "auto"
    center: bool = True

    def solve(self, data: Views) -> Projection:
        if data.cells().n_terms < data.width:
            return self._solve_wide(data)
        scatter = CrossViewScatter(data, with_between=self.n_components is not None)
        scatter.add(data)
        return self._solve_scatter(scatter, data)

    def _scaling_trial_solver(self) -> Solver | None:
        return HDA(center=self.center).solve if self.shrinkage == "auto" else None

    def _solve_scatter(self, scatter: CrossViewScatter, data: Views) -> Projection:
        means = scatter.means(self.center)
        within = scatter.within(means)
        norm = np.linalg.norm(within)
        self.shrinkage_ = self._shrinkage(np.trace(within), norm, scatter.n_freedoms, data)
        weights = eigen.shrunk_whitener(within, self.shrinkage_, data.dtype)
        if size := output_size(self.n_components, scatter.n_subjects):
            weights = eigen.leading_directions(scatter.between(means), weights, size)
        centering = dict(zip(scatter.views, map(Center, means.astype(data.dtype)), strict=True))
        stages = centering, Linear(weights.astype(data.dtype))
        return Projection(stages, scatter.views, self.metric)

    def _solve_wide(self, data: Views) -> Projection:
        """S_W has fewer terms than there are features, so work from the terms."""
        require_memory(
            4 * data.n_rows * data.width * data.dtype.itemsize,
            f"HDA on {data.n_rows:,} × {data.width:,} features",
            "use float32, fewer rows or fewer features",
        )
        centering = data.centering(self.center)
        centered, cells = data.through(centering), data.cells()
        values, axes = eigen.principal_axes(cells.residuals(centered.pooled().X))
        norm = np.linalg.norm(values)
        self.shrinkage_ = self._shrinkage(values.sum(), norm, cells.n_freedoms, data)
        mean, kept = float(values.sum()) / data.width or 1.0, (1 - self.shrinkage_) * values
        target = eigen.shrinkage_target(self.shrinkage_, mean, np.linalg.norm(kept), data.dtype)
        whiten = LowRank(axes, ((1 + kept / target) ** -0.5 - 1).astype(data.dtype), target**-0.5)
        stage: Stage = whiten
        if size := output_size(self.n_components, data.n_subjects):
            stage = Linear(whiten(between_axes(centered.through(whiten), size).T).T)
        return data.projection(centering, stage, metric=self.metric)

    def _shrinkage(self, trace: Any, norm: Any, n_samples: float, data: Views) -> float:
        """λ as given, or else estimated from S_W's trace and Frobenius norm."""
        width = data.width
        if not isinstance(self.shrinkage, str):
            return float(self.shrinkage)
        if trace <= 0 or width == 1:
            return 1.0
        # The oracle-approximating shrinkage of Chen et al. (2010) is best for estimating S_W.
        # Matching needs more, since subjects also differ along S_W's axes. Its fourth root did
        # best on held-out subjects.
        squares = float(width * norm / trace) ** 2
        noise = ((1 - 2 / width) * squares + width**2) / (n_samples + 1 - 2 / width)
        share: float = (noise / max(squares - width, noise)) ** 0.25
        # A kernel map adds many columns of low variance, which lower the unit of λ.
        diluted = share * max(width / data.given_width, 1)
        return float(diluted / (diluted + 1 - share))


def between_axes(data: Views, size: int) -> Floats:
    """S_B's leading eigenvectors, found in the span of the subjects' means."""
    span = eigen.principal_axes(np.concatenate([view.subject_means() for view in data]))[1]
    data = data.through(Linear(span))
    scatter = CrossViewScatter(data, with_between=True)
    scatter.add(data)
    between = scatter.between(np.zeros((len(data), data.width)))
    axes: Floats = eigen.spectrum(between)[1].astype(data.dtype)
    return span @ axes[:, :size]


class HDA(HeterogeneousDiscriminant):
    """Heterogeneous discriminant analysis: one linear map that serves every view.

    It shrinks the directions in which a subject's views differ, by whitening with
    `S = (1 − λ) S_W + λ I`. S_W is the scatter of each sample about its subject's mean in the
    other views, and I is scaled by S_W's mean eigenvalue.

    Dhamecha et al., Front. Artif. Intell. 4:670538, 2021. Its settings are
    `n_components="c-1", center=False`, after a PCA.

    Args:
        n_components: Keep only this many leading eigenvectors of `S⁻¹ S_B`; `"c-1"` is one fewer
            than the subjects. None keeps every direction, which does better with few subjects.
        shrinkage: λ, from 0 to 1, or `"auto"` to set it from how well S_W is estimated. `"auto"`
            also standardises columns of mixed scales, if held-out subjects clearly gain by it.
        center: Subtract each view's own mean. If false, one mean serves all.
        metric: `"cosine"` or `"euclidean"`.

    Example:
        >>> import numpy as np
        >>> photos = np.random.default_rng(0).normal(size=(20, 8))
        >>> subjects = {"photo": range(20), "sketch": range(20)}
        >>> model = HDA().fit({"photo": photos, "sketch": photos + 5}, subjects)
        >>> scores = model.similarity(photos + 5, photos, probe_view="sketch", gallery_view="photo")
        >>> scores[:3].argmax(axis=1).tolist()
        [0, 1, 2]
    """

    def fit(self, X: Any, y: Any = None, view: Any = None) -> Self:
        """Learn afresh. The rows are read in batches, so `X` may be a memory-mapped file."""
        self.__dict__.pop("_stream", None)
        return super().fit(X, y, view)

    def partial_fit(self, X: Any, y: Any = None, view: Any = None) -> Self:
        """Add a batch of new subjects. The result is that of one `fit`, but never standardised.

        S_W weighs a sample by its subject's count, so a subject's rows must come in one batch.
        The first batch must hold every view.
        """
        data = self._parse(X, y, view)
        if not hasattr(self, "_stream"):
            if hasattr(self, "projection_"):
                raise InputError("partial_fit can't add to a fit; use it from the first batch on")
            data.require_linked(min_subjects=1)
            self._keep_columns(X, data)
            scatter = CrossViewScatter(data, with_between=True)
            self._stream: tuple[CrossViewScatter, set[Hashable]] = scatter, set()
        else:
            self._check_columns(X, view)
            for part in data:
                self.projection_.transform(part.source[:0], part.name)
        scatter, seen = self._stream
        if again := seen.intersection(data.subject_names):
            raise InputError(
                f"subject {min(again, key=str)!r} was in an earlier batch; put all of a subject's "
                "rows in one batch, or call fit on a memory-mapped array"
            )
        scatter.add(data)
        seen.update(data.subject_names)
        return self._keep(self._solve_scatter(scatter, data), data)


@dataclass(eq=False, repr=False, kw_only=True)
class KHDA(Kernelized, HeterogeneousDiscriminant):
    """`HDA` on a kernel feature map that is anchored on the training rows of every view.

    It takes every parameter of `HDA`, and those below. `center` acts before the map and after it.
    Unless `n_components` is given, the map holds the kernel's linear term exactly, so no direction
    is lost when subjects are few. The model holds its anchors, which are training features.

    Args:
        kernel: `"rbf"`, which is `exp(−‖x − z‖² / 2σ²)`, or `"linear"`.
        bandwidth: σ in units of the root-mean-square distance between training rows.
        sigma: σ in the features' own units. If given, it replaces `bandwidth`.
        max_anchors: With more training rows than this, that many are drawn as anchors.
        random_state: The seed of that draw.
    """

    can_keep_every_direction = True


def _subtract(moves: Floats, rows: Floats) -> Floats:
    """Subtract `moves` from `rows` in place, weighted by the view counts in their last columns."""
    if moves.any():
        rows[:, : moves.shape[1]] -= rows[:, moves.shape[1] :] @ moves
    return rows


def _scatter(rows: Floats, weights: Floats) -> Floats:
    weighted: Floats = rows * np.sqrt(weights).astype(rows.dtype)[:, None]
    return weighted.T @ weighted
