"""Readouts with the logistic or the hinge loss, in memory: the simulation and the theory."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ..execution.resources import Budget
from ..models.features import GivenKernel
from ..models.metrics import scorer
from ..numerics import correction, linalg, margin_theory, margins, streams, theory
from ..numerics.cautions import in_doubt
from ..numerics.problem import Array, Problem, Targets, Values, predict, signs
from . import dense_simulation, dense_theory
from .base import CONVERGED, DOUBT, Cells, Request, ridge_count
from .cost import Cost, Size, one_task
from .in_memory import InMemorySolver

_SMALL = 2**20  # features, up to which a second thread only slows the optimiser's many steps
USUAL_PASSES = 40  # over the features, for one γ and output. The hinge takes ten times as many.
_MEMORY_BOUND = 12  # how much slower than a matrix product such a pass is
_USUAL_DECOMPOSITIONS = 10


def uncentred(Y: Array, targets: Targets) -> tuple[Array, Targets]:
    """The classes' own codes. These losses have no use for centred ones."""
    return np.round(Y + targets.offset), targets._replace(offset=0 * targets.offset, centred=False)


def totals(request: Request, targets: Targets, predictions: Array, Y: Array) -> Values:
    """The summed test losses, for (rows, models, d) scores and targets as they were prepared."""
    assert request.loss is not None
    codes, plain = uncentred(Y, targets)
    loss = request.loss(predictions * signs(codes)[:, None]).sum(axis=(0, 2))
    return {"test_loss": loss, **scorer(request.measures, plain)(predictions, codes)}


def path_flops(T: int, side: int, fits: int, request: Request) -> float:
    """For so many fits on principal axes, of which there are ``side``."""
    passes = USUAL_PASSES * (10 if request.loss and request.loss.name == "hinge" else 1)
    return 12 * side**3 + fits * passes * _MEMORY_BOUND * 4 * T * side


class MarginSimulation(InMemorySolver):
    iterates = True

    def cost(self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget) -> Cost:
        entries, flops = dense_simulation.needs(size, ridge_count(axes), axes["n"])
        fits = ridge_count(axes) * size.outputs
        flops += sum(path_flops(size.T, min(n, size.T), fits, request) for n in axes["n"].tolist())
        is_small = size.T * min(int(axes["n"][-1]), size.T) <= _SMALL
        return replace(one_task(entries, flops, budget), is_serial=is_small)

    def common(self, problem: Problem, cells: Sequence[Cells]) -> tuple[Array, Array]:
        return dense_simulation.projections(problem, cells)

    def factor(
        self, problem: Problem, common: tuple[Array, Array], cells: Cells, request: Request
    ) -> Values:
        assert request.loss is not None
        widths, y = cells.axes["n"], signs(uncentred(problem.Y, problem.targets)[0])
        F, F_test = (cells.function.activate(Z[:, : widths[-1]], cells.seed) for Z in common)
        columns = []
        for n, gammas in zip(widths.tolist(), cells.gammas.T, strict=True):
            axes = margins.Axes.of(F[:, :n])
            beta, converged = margins.path(request.loss, axes.Z, y, gammas * len(y))
            predictions = predict(F_test[:, :n], margins.through(axes.back, beta))
            found = totals(request, problem.targets, predictions, problem.Y_test)
            found = {name: total / len(predictions) for name, total in found.items()}
            found["train_loss"] = margins.mean_loss(request.loss, axes.Z, y, beta)
            columns.append(found | {"squared_norm": np.sum(beta**2, (0, 2)), CONVERGED: converged})
        return {name: np.stack([one[name] for one in columns], axis=1) for name in columns[0]}

    def evaluate(self, factored: Values, cells: Cells, request: Request) -> Values:
        return factored


def _fresh_columns(cells: Cells, problem: Problem, phi: Array) -> Array:
    """Those behind the dispersion. A precomputed Φ gets Gaussian ones."""
    neurons = slice(0, correction.COLUMNS)
    if not isinstance(cells.function, GivenKernel):
        return np.asarray(cells.function.block(problem.X, neurons, 0, purpose=dense_theory.FRESH))
    key = streams.Stream.WEIGHTS, dense_theory.FRESH, 0
    return np.asarray((streams.draw(0, key, neurons, len(phi)) @ linalg.root(phi)).T)


class MarginTheory(InMemorySolver):
    iterates = True

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        T, cells = size.T, ridge_count(axes) * len(axes["n"])
        if not linalg.can_decompose(T):
            return None
        # Φ, the four matrices of the last step, and the five of the next decomposition.
        steps = 11 * T**2 + 5 * T * min(size.tested, theory.TEST_ROWS) + 1000 * T
        entries = (
            size.problem + size.quadrature_entries(T + size.tested) + 2 * T * size.tested + steps
        )
        each = _USUAL_DECOMPOSITIONS * 14 * T**3 + 4 * T**2 * size.tested
        return one_task(entries, dense_theory.kernel_flops(size) + cells * each, budget)

    def factor(self, problem: Problem, common: None, cells: Cells, request: Request) -> Values:
        """From the largest γ down, and each width from the last one's first cell."""
        assert request.loss is not None
        phi, X, X_test = cells.kernel(), problem.X, problem.X_test
        kernels = margin_theory.Kernels(
            phi.label, phi.matrix(X), phi.matrix(X_test, X), phi.diagonal(X_test)
        )
        y, y_test = (uncentred(Y, problem.targets)[0][:, 0] for Y in (problem.Y, problem.Y_test))
        fresh, first = _fresh_columns(cells, problem, kernels.train), None
        found: Values = defaultdict(lambda: np.zeros(cells.wanted.shape))
        for j, n in enumerate(cells.axes["n"].tolist()):
            state = first
            for i in reversed(range(ridge_count(cells.axes))):
                solution = margin_theory.solve(
                    request.loss, kernels, y, cells.gammas[i, j], n, state
                )
                for name, value in margin_theory.results(
                    request.loss, solution, y_test, fresh
                ).items():
                    found[name][i, j] = value
                found[CONVERGED][i, j] = solution.converged
                state = solution.state if solution.converged else None
                first = state if i == ridge_count(cells.axes) - 1 else first
        return {**found, CONVERGED: found[CONVERGED] == 1, DOUBT: in_doubt(found["dispersion"])}

    def evaluate(self, factored: Values, cells: Cells, request: Request) -> Values:
        return factored
