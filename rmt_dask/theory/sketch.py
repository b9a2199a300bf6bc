"""Compute the theory from one wide network, which stands in for Φ where T is far above n.

Z is σ(XWᵀ)/√m for m ≥ n features. The ridge ρ on Z acts as the ridge κ on Φ does, and the
sketch's own variance is exchanged for that of n features. The equivalence of the two ridges is
that of Patil and LeJeune (arXiv:2310.04357). With ZᵀZ = Q diag(l) Qᵀ, r = 1/(l + ρ) and s = ρr:

    f = Σ s,  H = Σ s²,  κ = ρm/f,  and ρ solves κ (n − m + f) = γT
    df₂   = m − f²/H
    b     = r · QᵀZᵀY                       the sketch's own coefficients
    g(x)  = (f/H)² Σ (p s)²,  p = Qᵀz(x)
    w     = ‖b‖² (1/(n − df₂) − 1/(m − df₂))
    test  = mean ‖ŷ − p·b‖² + w · mean g

Only Gram matrices enter the errors. The leave-one-out error and the error rate need each sample's
own p, and so a second pass.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..linalg import routines
from ..linalg.arrays import Array, Values, filtered, predict, spans
from ..linalg.eigen import null_count
from ..linalg.interpolation import Interpolated
from ..linalg.pairs import squared_norms
from ..readouts.ridge import gram_floor
from .equations import BATCH_ENTRIES, inflate
from .votes import Voters

_LOWEST_RIDGE = 1e-100  # as a share of the trace. It stands for zero.
_BISECTIONS = 60  # which take the range of log ρ down to rounding
_ROUNDING = 1e-11  # share of a trace below which a part of it is zero
_LEAST_PIVOT = 1e-5  # 1 − h comes from a subtraction, and is not trusted below this
_INTERCEPT_RIDGE = 1e-8  # per sample. It keeps the intercept finite where the features span it.


class Sketch(NamedTuple):
    """All γ and n share this decomposition of the sketch's Gram matrix."""

    T: int
    values: Array  # l, with exact zeros for the null space
    vectors: Array  # Q
    moment: Array  # QᵀZᵀY
    ones: Array  # QᵀZᵀ1
    energy: float  # ‖Y‖²
    mean: Array  # of Y

    @property
    def width(self) -> int:
        return len(self.values)

    def rotated(self, F: Array) -> Array:
        """Return p for each row of features σ(XWᵀ)."""
        return np.asarray(F @ self.vectors / np.sqrt(self.width))

    def shrinkage(self, rho: Array) -> Array:
        """Return s: (m, ridges)."""
        return np.asarray(rho / np.add.outer(self.values, rho))

    def resolvent(self, rho: Array) -> Array:
        """Return r: (m, ridges).

        It is left 0 in the null space, where it would only multiply rounding.
        """
        return np.asarray((self.values > 0)[:, None] / np.add.outer(self.values, rho))

    def coefficients(self, rho: Array) -> Array:
        """Return b: (m, ridges, d)."""
        return np.asarray(self.resolvent(rho)[:, :, None] * self.moment[:, None])

    def sums_in_basis(self, packed: Array) -> tuple[Array, Array, float]:
        """Return PᵀP, PᵀY and ‖Y‖² of other samples, from their packed Gram matrix of [F, Y, 1]."""
        whole, m = routines.unpack(packed), self.width
        gram_floor(whole.diagonal())  # refuses an overflow
        rotated = self.rotated(whole[:-1, :m])
        return self.rotated(rotated[:m].T), rotated[m:].T, whole.diagonal()[m:-1].sum()


def factor(packed: Array, width: int, label: str) -> Sketch:
    """Decompose the training samples' packed Gram matrix of [F, Y, 1]."""
    whole, m = routines.unpack(packed), width
    gram_floor(whole.diagonal())  # refuses an overflow
    values, vectors = routines.eigh(whole[:m, :m])
    values[: null_count(values, m, label)] = 0
    sums, T = vectors.T @ whole[:m, m:] * (values > 0)[:, None] / np.sqrt(m), round(whole[-1, -1])
    energy, mean = whole.diagonal()[m:-1].sum(), whole[-1, m:-1] / T
    return Sketch(T, values / m, vectors, sums[:, :-1], sums[:, -1], energy, mean)


def _squares(values: Array) -> Array:
    return np.asarray(np.einsum("ikd,ikd->k", values, values))


class SketchedTheory:
    """This gives the predictions for a list of cells, each a pair of γ and n."""

    def __init__(self, sketch: Sketch, gamma: Array, n: Array) -> None:
        self.sketch, self._n, self._surplus = sketch, n, sketch.width - n
        self._rank = np.count_nonzero(sketch.values)
        self._batch = BATCH_ENTRIES // sketch.moment.size
        penalty, sums = gamma * sketch.T, Interpolated(self._sums, self._batch)
        self._rho = self._solve(penalty, sums)
        shrunk, squares, self._mixed, self._dof = sums(self._rho)
        self._f, self._H = (part + (sketch.width - self._rank) for part in (shrunk, squares))
        # Once the features span all that they can, no ridge is left at γ = 0.
        self._ridgeless = (penalty == 0) & (n >= self._rank) & (self._rank < sketch.width)
        self._kappa = np.where(self._ridgeless, 0, self._rho * sketch.width / self._f)
        free = np.divide(penalty, self._kappa, out=n - float(self._rank), where=~self._ridgeless)
        self._free, self._gain = free, (self._f / self._H) ** 2  # n − df₁, and 1/J²
        self._slack = free + ~self._ridgeless * self._mixed * self._f / self._H  # n − df₂
        self._own_slack = self._f * (self._f / self._H)  # m − df₂

    def _sums(self, rho: Array) -> Array:
        """Return Σ s, Σ s², Σ s (1 − s) and Σ (1 − s), outside the null space."""
        values = self.sketch.values[self.sketch.width - self._rank :, None]
        s, kept = rho / (values + rho), values / (values + rho)
        return np.stack([part.sum(axis=0) for part in (s, s * s, s * kept, kept)])

    def _solve(self, penalty: Array, sums: Interpolated) -> Array:
        """Return ρ, by bisection of its logarithm.

        κ (n − df₁) grows with ρ wherever it is positive.
        """
        m, trace = self.sketch.width, float(self.sketch.values.sum()) or 1.0
        low = np.full(len(penalty), np.log(_LOWEST_RIDGE * trace))
        high = np.log((penalty + trace) / self._n)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            shrunk, _, _, dof = sums(np.exp(middle))
            free = np.where(dof < self._rank / 2, self._n - dof, self._n - self._rank + shrunk)
            is_above = np.exp(middle) * m / (shrunk + (m - self._rank)) * free > penalty
            low, high = np.where(is_above, low, middle), np.where(is_above, middle, high)
        return np.asarray(np.exp(high))

    def _at_rho(self, function: Callable[[Array], Array]) -> Array:
        return Interpolated(function, self._batch)(self._rho)

    def _added(self, load: Array, cells: slice = slice(None)) -> Array:
        """Return load · (1/(n − df₂) − 1/(m − df₂)), the variance beyond the sketch's own."""
        return inflate(load * (self._surplus / self._own_slack)[cells], self._slack[cells])

    def fixed_point(self) -> Values:
        with np.errstate(over="ignore"):
            infinite = np.full(len(self._n), np.inf)
            delta = np.divide(self._dof, self._free, out=infinite, where=self._free > 0)
        return {"kappa": self._kappa, "dof": self._dof, "delta": delta}

    def squared_norm(self) -> Array:
        """Return the coefficients' squared norm. Times n − df₂, it is the same at any width."""
        [own] = self._at_rho(lambda rho: _squares(self.sketch.coefficients(rho))[None]).clip(0)
        return inflate(own * self._own_slack / self.sketch.width, self._slack)

    def dispersion(self) -> Array:
        """Return the dispersion. Each of the sketch's features is fresh to all the others."""
        sketch, squares = self.sketch, self.sketch.vectors**2

        def batch(rho: Array) -> Array:
            s, kept = sketch.shrinkage(rho), sketch.values[:, None] * sketch.resolvent(rho)
            return np.asarray((s.sum(axis=0) * (squares @ kept) / (squares @ s)).var(axis=0)[None])

        return np.asarray(np.sqrt(self._at_rho(batch)[0].clip(0)) / self._n)

    def errors(self, packed: Array, tested: int) -> Values:
        """Return the errors, from the packed Gram matrix of [F, Y, 1] of ``tested`` samples."""
        sketch = self.sketch
        gram, moment, energy = sketch.sums_in_basis(packed)
        reach = gram.diagonal().clip(0) / tested
        # Samples in the span of the training set have no variance, even where w is infinite.
        is_null = sketch.values == 0
        unexplained = reach[is_null].sum() * (reach[is_null].sum() > _ROUNDING * reach.sum())
        reach = np.where(is_null & (unexplained == 0), 0, reach)
        explained = squared_norms(sketch.moment) / np.where(is_null, 1, sketch.values)

        def batch(rho: Array) -> Array:
            s, b = sketch.shrinkage(rho), sketch.coefficients(rho)
            missed = moment[:, None] - predict(gram, b)  # PᵀE, for residuals E
            own = energy - np.einsum("ikd,ikd->k", b, moment[:, None] + missed)
            sums = own / tested, _squares(b), reach @ s**2, explained @ s**2
            return np.vstack([*sums, self._scatter(s, b, missed / tested, reach)])

        found = self._at_rho(batch)
        own, load, spread, unfitted = found[:4].clip(0)
        spread = np.where(self._ridgeless, unexplained, spread)
        unfitted = unfitted + max(sketch.energy - explained.sum(), 0)
        ripple = ~self._ridgeless * self._rho * self._mixed * self._gain
        added = self._added(load * spread * self._gain)
        bias = (own - load * spread * self._gain / self._own_slack).clip(0)
        return {
            "train_mse": (unfitted + self._added(load * ripple)) / sketch.T,
            "test_mse": own + added,
            "bias": bias,
            "variance": own - bias + added,
            "stderr": self._stderr(added, load, spread, found[4:]),
        }

    def _scatter(self, s: Array, b: Array, missed: Array, reach: Array) -> Array:
        """Return how five sums respond to the weight of each feature.

        The sums are the sketch's own test MSE, ‖b‖², the mean of Σ (p s)², f and H. This gives the
        totals of their responses over the features, and then their 5 × 5 covariance.

        That is the mean of two jackknives. The one that drops each feature overstates it. The
        infinitesimal one understates it, down to nothing where m is near n and the ridge is small:
        a fit without a ridge does not depend on the weights of its features.
        """
        Q = self.sketch.vectors
        squares = Q * Q
        beta, damped, pull = (predict(Q, x) for x in (b, s[:, :, None] * b, s[:, :, None] * missed))
        # The third takes PᵀP as diagonal, as it is on the training set.
        gains = [reach[:, None] * s * s * (2 * s - 1), -s * (1 - s), -2 * s * s * (1 - s)]
        responses = np.stack(
            [
                -2 * np.einsum("ikd,ikd->ik", beta, pull),
                np.einsum("ikd,ikd->ik", beta, 2 * damped - beta),
                *np.split(squares @ np.hstack(gains), len(gains), axis=1),
            ]
        )
        totals = responses.sum(axis=1)
        # To drop a feature is its response over 1 − its leverage, by Sherman and Morrison.
        dropped = responses / (squares @ s)
        both = np.concatenate([x - x.mean(axis=1, keepdims=True) for x in (responses, dropped)], 1)
        covariance = np.einsum("aik,bik->abk", both, both) / 2
        return np.vstack([totals, covariance.reshape(-1, s.shape[1])])

    def _stderr(self, added: Array, load: Array, spread: Array, scatter: Array) -> Array:
        """Return the stderr of own + added, with added = ‖b‖² spread (m − n)/(H (n − df₂))."""
        peak, f, H, zero = np.isinf(added), self._f, self._H, np.zeros(len(added))
        added = np.where(peak, 0, added)

        def over(value: Array) -> Array:
            return np.asarray(np.divide(added, value, out=zero.copy(), where=value > 0))

        steep = over(self._slack) * self._own_slack
        gradient = np.stack(
            [zero + 1, over(load), over(spread), -2 * steep / f, (steep - added) / H]
        )
        # A change in f also moves ρ. Weighting all features up is the same as lowering ρ, so the
        # totals are the slopes in log ρ, but for the scale of the second sum and of the third.
        slopes = np.stack([zero, -load, spread, zero, zero]) - scatter[:5]
        stiffness = self._free * f + self._mixed * self._surplus
        moves = np.divide(self._surplus, stiffness, out=zero.copy(), where=stiffness > 0)
        gradient[3] -= ~self._ridgeless * moves * np.sum(gradient * slopes, axis=0)
        variance = np.einsum("ak,abk,bk->k", gradient, scatter[5:].reshape(5, 5, -1), gradient)
        return np.where(peak, np.inf, np.sqrt(variance.clip(0)))

    def left_out(self, F: Array, Y: Array, centred: bool) -> Array:
        """Return three sums over these training samples for each cell, which ``leave_one_out``
        takes.

        Centred samples give away the one left out, unless the fit has an intercept. See
        ``readouts.leave_one_out.LeaveOneOut``.
        """
        sketch = self.sketch
        P = sketch.rotated(F) * (sketch.values > 0)
        squares, ones = P * P, sketch.ones[:, None]

        def batch(rho: Array) -> Array:
            r, s = sketch.resolvent(rho), sketch.shrinkage(rho)
            residuals = Y[:, None] - filtered(P, r, sketch.moment)
            pivot, spread = 1 - squares @ r, squares @ s**2
            if centred:
                missed = 1 - P @ (r * ones)  # what the fit leaves of a constant target
                mass = (sketch.T - sketch.ones**2 @ r).clip(0)  # its sum over all samples
                mass_with_ridge = mass + _INTERCEPT_RIDGE * sketch.T
                share = missed / mass_with_ridge
                total = sketch.T * sketch.mean - (r * ones).T @ sketch.moment  # of the residuals
                intercept = (total - mass[:, None] * sketch.mean) / mass_with_ridge[:, None]
                centring = (missed / pivot.clip(_LEAST_PIVOT**2))[:, :, None] * intercept
                pivot -= share * missed
                residuals += pivot[:, :, None] * centring - missed[:, :, None] * intercept
                residuals -= (missed * (1 - pivot))[:, :, None] * sketch.mean
                spread += share * (share * (sketch.ones**2 @ s**2) - 2 * P @ (s**2 * ones))
            weights = pivot.clip(_LEAST_PIVOT**2) ** -2
            own = np.einsum("ikd,ikd,ik->k", residuals, residuals, weights)
            return np.stack([own, (spread * weights).sum(axis=0), weights.sum(axis=0)])

        return Interpolated(batch, BATCH_ENTRIES // Y.size)(self._rho)

    def leave_one_out(self, sums: Array) -> tuple[Array, Array]:
        """Return the MSE, from ``left_out`` over all the samples, and where it can be trusted."""
        own, spread, weights = sums.clip(0)
        [load] = self._at_rho(lambda rho: _squares(self.sketch.coefficients(rho))[None])
        mse = (own + self._added(load * spread * self._gain * ~self._ridgeless)) / self.sketch.T
        return mse, weights < _LEAST_PIVOT**-2

    def wrong_votes(self, F: Array, voters: Voters) -> Array:
        """Count, for each cell, the test samples that a prediction N(p·b, wg) gets wrong."""
        P = self.sketch.rotated(F)
        squares, is_null, d = P * P, self.sketch.values == 0, self.sketch.moment.shape[1]
        unexplained = squares[:, is_null].sum(axis=1)
        unexplained[unexplained < _ROUNDING * squares.sum(axis=1)] = 0

        def batch(cells: slice) -> Array:
            s, b = (x(self._rho[cells]) for x in (self.sketch.shrinkage, self.sketch.coefficients))
            spread = squares @ (s**2 * ~is_null[:, None] * ~self._ridgeless[cells])
            variance = self._added((spread + unexplained[:, None]) * self._gain[cells], cells)
            return voters.wrong(predict(P, b), variance, b.transpose(1, 2, 0) @ b.swapaxes(0, 1))

        together = max(BATCH_ENTRIES // (d * max(*P.shape, d)), 1)
        return np.concatenate([batch(cells) for cells in spans(0, len(self._n), together)])
