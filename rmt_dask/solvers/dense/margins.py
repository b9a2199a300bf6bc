"""Readouts with the logistic or the hinge loss, in memory: the simulation and the theory."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ...execution.resources import Budget
from ...linalg import routines, streams
from ...linalg.arrays import Array, Values, consecutive, predict
from ...models.features import GivenKernel
from ...models.losses import Loss
from ...models.metrics import Measure
from ...models.problem import Problem, Targets, signs
from ...models.scoring import Score, Totals
from ...readouts import margins
from ...theory import correction, equations, other_losses
from ..base import CONVERGED, Region, Request, fit_count
from ..cost import Cost, Size, one_task
from . import simulation
from . import theory as dense_theory
from .fresh_columns import FRESH
from .in_memory import InMemorySolver

_SMALL = 2**20  # features, up to which a second thread only slows the optimiser's many steps
_MEMORY_BOUND = 12  # how much slower than a matrix product a pass over the features is
_USUAL_DECOMPOSITIONS = 10


def uncentred(Y: Array, targets: Targets) -> Array:
    """Return the classes' own codes, since these losses have no use for centred ones."""
    return np.asarray(np.round(Y + targets.offset))


def _summed_loss(loss: Loss, scores: Array, codes: Array, targets: Targets) -> Array:
    return np.asarray(loss(scores * signs(codes)[:, None]).sum(axis=(0, 2)))


@dataclass(frozen=True, kw_only=True)
class LossScore(Score):
    """This scores against the classes' own codes, and adds the ``test_loss``."""

    prepared: Targets  # as the samples have them

    @classmethod
    def of(cls, request: Request, prepared: Targets) -> "LossScore":
        assert request.loss is not None
        loss = Measure(name="test_loss", total=partial(_summed_loss, request.loss))
        plain = prepared._replace(offset=0 * prepared.offset, centred=False)
        return cls((loss, *request.measures), plain, prepared=prepared)

    def totals(self, predictions: Array, Y: Array, first: int = 0) -> Totals:
        return super().totals(predictions, uncentred(Y, self.prepared), first)


def path_flops(T: int, side: int, fits: int, request: Request) -> float:
    """Count the operations for so many fits on principal axes, of which there are ``side``."""
    assert request.loss is not None
    return 12 * side**3 + fits * request.loss.usual_passes * _MEMORY_BOUND * 4 * T * side


class MarginSimulation(InMemorySolver):
    iterates = True

    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        entries, flops = simulation.needs(size, fit_count(axes), axes["n"])
        fits = fit_count(axes) * size.outputs
        flops += sum(path_flops(size.T, min(n, size.T), fits, request) for n in axes["n"].tolist())
        is_small = size.T * min(int(axes["n"][-1]), size.T) <= _SMALL
        return replace(one_task(entries, flops, budget), is_serial=is_small)

    def common(self, problem: Problem, regions: Sequence[Region]) -> tuple[Array, Array]:
        return simulation.projections(problem, regions)

    def factor(
        self, problem: Problem, common: tuple[Array, Array], region: Region, request: Request
    ) -> Values:
        assert request.loss is not None
        widths, y = region.axes["n"], signs(uncentred(problem.Y, problem.targets))
        F, F_test = (region.model.activate(Z[:, : widths[-1]], region.seed) for Z in common)
        columns = []
        for n, gammas in zip(widths.tolist(), region.gammas.T, strict=True):
            axes = margins.PrincipalAxes.of(F[:, :n])
            beta, converged = margins.path(request.loss, axes.Z, y, gammas * len(y))
            predictions = predict(F_test[:, :n], margins.through(axes.back, beta))
            found = LossScore.of(request, problem.targets)(predictions, problem.Y_test)
            found["train_loss"] = margins.mean_loss(request.loss, axes.Z, y, beta)
            columns.append(found | {"squared_norm": np.sum(beta**2, (0, 2)), CONVERGED: converged})
        return {name: np.stack([one[name] for one in columns], axis=1) for name in columns[0]}

    def evaluate(self, factored: Values, region: Region, request: Request) -> Values:
        return factored


def _fresh_columns(region: Region, problem: Problem, phi: Array) -> Array:
    """Return the features behind the dispersion. A kernel that stands as Φ gets Gaussian ones."""
    neurons = slice(0, correction.COLUMNS)
    if not isinstance(region.model, GivenKernel):
        return np.asarray(region.model.block(problem.X, neurons, 0, purpose=FRESH))
    key = streams.Stream.WEIGHTS, FRESH, 0
    root = routines.root(phi)  # of as many rows as its rank
    return np.asarray((streams.draw(0, key, neurons, len(root)) @ root).T)


class MarginTheory(InMemorySolver):
    iterates = True

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        T, cells = size.T, fit_count(axes) * len(axes["n"])
        if not routines.can_decompose(T):
            return None
        kernels = T**2 + 2 * T * size.tested + size.quadrature_entries(T + size.tested)
        step_matrices = 10 * T**2  # those of the last step, and of the next decomposition
        test_strips = 5 * T * min(size.tested, equations.TEST_ROWS)
        fresh_columns_and_vectors = 1000 * T
        entries = size.problem + kernels + step_matrices + test_strips + fresh_columns_and_vectors
        each = _USUAL_DECOMPOSITIONS * 14 * T**3 + 4 * T**2 * size.tested
        return one_task(entries, dense_theory.kernel_flops(size) + cells * each, budget)

    def factor(self, problem: Problem, common: None, region: Region, request: Request) -> Values:
        """Solve from the largest γ down, and start each width from the last one's first cell."""
        assert request.loss is not None
        phi, X, X_test = region.kernel(), problem.X, problem.X_test
        kernels = equations.KernelBlocks(
            phi.label, phi.matrix(X), phi.matrix(X_test, X), phi.diagonal(X_test)
        )
        y, y_test = (uncentred(Y, problem.targets)[:, 0] for Y in (problem.Y, problem.Y_test))
        fresh, first = _fresh_columns(region, problem, kernels.train), None
        found, sets = Values(), consecutive(problem.targets.tests)
        for j, n in enumerate(region.axes["n"].tolist()):
            state = first
            for i in reversed(range(fit_count(region.axes))):
                results, state = other_losses.solve(
                    request.loss,
                    kernels,
                    y=y,
                    y_test=y_test,
                    test_sets=sets,
                    fresh=fresh,
                    gamma=region.gammas[i, j],
                    n=n,
                    start=state,
                )
                for name, value in (results | {CONVERGED: state is not None}).items():
                    if name not in found:
                        found[name] = np.zeros(region.wanted.shape + np.shape(value))
                    found[name][i, j] = value
                first = state if i == fit_count(region.axes) - 1 else first
        return {**found, CONVERGED: found[CONVERGED] == 1}

    def evaluate(self, factored: Values, region: Region, request: Request) -> Values:
        return factored
