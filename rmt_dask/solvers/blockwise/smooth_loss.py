"""Readouts with a smooth loss, such as the logistic, on features that fit no worker.

Wide features take the two passes of ``wide.py``, with another fit in between. Tall ones take a pass
for each step of the optimiser, which runs in the process that steers.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from ...execution import graph
from ...execution.graph import Step
from ...execution.resources import ENTRY, Budget
from ...linalg import routines
from ...linalg.arrays import Array, Rows, Values, added
from ...linalg.precision import DOUBLE, Precision
from ...models.losses import Loss
from ...models.problem import Targets, signs
from ...readouts import margins
from ..base import CONVERGED, Job, Region, Request, Result, Solved, Solver, fit_count
from ..context import Context, numbered
from ..cost import FLOPS, Cost, Size
from ..dense.margins import LossScore, path_flops, uncentred
from . import common, tall
from .tall import BlockNetwork, TallSimulation
from .wide import WideSimulation

_USUAL_PASSES = 10  # for one γ and output
_CLIENT_MATRICES = 4  # the Hessian as it arrives, its factor, and the last ones


@dataclass(frozen=True)
class _MarginFit:
    """These are one width's fits. The second pass reads them as it does ridge fits."""

    solutions: Array  # (T, penalties, d) duals
    residuals: Array  # the mean training loss, under the name that ``wide.py`` reads
    norms: Array
    converged: Array


def _wide_fit(
    loss: Loss, targets: Targets, penalties: Array, n: int, total: Array, train: Rows
) -> _MarginFit:
    axes = margins.PrincipalAxes.of_wide(routines.unpack(total))
    y = signs(uncentred(train[1], targets))
    beta, converged = margins.path(loss, axes.Z, y, penalties)
    losses = margins.mean_loss(loss, axes.Z, y, beta)
    return _MarginFit(margins.through(axes.back, beta), losses, np.sum(beta**2, (0, 2)), converged)


def _result(region: Region, tested: Values, *fits: _MarginFit) -> list[Result]:
    trained = {
        "train_loss": np.concatenate([fit.residuals for fit in fits]),
        "squared_norm": np.concatenate([fit.norms for fit in fits]),
        CONVERGED: np.concatenate([fit.converged for fit in fits]),
    }
    return [Result.of(common.over_the_box(region, tested | trained))]


class WideSmoothLoss(WideSimulation):
    iterates = True
    follows_time = runs_on_a_device = False

    def in_precision(self, precision: Precision) -> Solver:
        return self

    def fallbacks(self) -> tuple[Solver, ...]:
        return ()

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        if not routines.can_decompose(size.T):
            return None
        # An eigendecomposition and a Hessian take the room of an SVD, and not that of a Cholesky.
        roomy = WideSimulation(replace(self.summary, solving=7), self.largest_tile)
        cost = roomy.cost(size, axes, request, budget)
        if cost is None:
            return None
        fitting = path_flops(size.T, size.T, fit_count(axes) * size.outputs, request) / FLOPS
        return replace(
            cost, seconds=cost.seconds + len(axes["n"]) * fitting, span=cost.span + fitting
        )

    def _fitter(self, job: Job, targets: Targets) -> Any:
        assert job.request.loss is not None
        return partial(_wide_fit, job.request.loss, targets)

    def _scorer(self, request: Request, targets: Targets) -> Any:
        return LossScore.of(request, targets)

    def _concluder(self, region: Region) -> Any:
        return partial(_result, region)


def _summed(
    loss: Loss,
    network: BlockNetwork,
    targets: Targets,
    output: int,
    what: str,
    first: int,
    rows: Rows,
    beta: Array,
) -> Values:
    """Return one block's part of the loss and its gradient, or of the Hessian."""
    found = Values()
    for F, Y in network.strips(rows, len(beta), common.STRIP):
        y = signs(uncentred(Y, targets))[:, output]
        strip = margins.SummedLoss(F[:, : len(beta)], y, 1.0, loss.derivatives)
        if what == "hessian":
            found = added(found, {what: strip.hessian(beta)})
        else:
            value, gradient = strip.with_gradient(beta)
            found = added(found, {"loss": np.array(value), "gradient": gradient})
    return found


@dataclass(frozen=True)
class _Passes:
    """This ``margins.Objective`` of one output makes a pass on the workers for each call."""

    context: Context
    job: Job
    network: BlockNetwork
    output: int = 0

    @property
    def targets(self) -> Targets:
        return self.context.targets(self.network.tile, self.job.allowance)

    def total(self, name: str, split: Any, function: Any, beta: Array) -> dict[Any, Array]:
        """Add up ``function(first row, rows, beta)`` over the blocks of one split."""
        context, sent = self.context, graph.array("coefficients", beta)
        size = context.T if split == "train" else context.data_spec.source.test_size
        blocks = tall.even_blocks(context, self.job, split, slice(0, size))
        steps = [Step(function, first, block.rows, sent) for first, block in numbered(blocks)]
        total = context.map_reduce(name, steps, added, self.job.allowance)
        [found] = context.executor.compute([total])
        return dict(found)

    def _training(self, what: str, beta: Array) -> Values:
        loss = self.job.request.loss
        assert loss is not None
        summed = partial(_summed, loss, self.network, self.targets, self.output, what)
        return self.total(what, "train", summed, beta)

    def with_gradient(self, beta: Array) -> tuple[float, Array]:
        found = self._training("gradient", beta)
        return float(found["loss"]), found["gradient"]

    def hessian(self, beta: Array) -> Array:
        return self._training("hessian", beta)["hessian"]


class TallSmoothLoss(TallSimulation):
    iterates = runs_alone = True
    nests_samples = follows_time = runs_on_a_device = False

    def in_precision(self, precision: Precision) -> Solver:
        return self

    def fallbacks(self) -> tuple[Solver, ...]:
        return ()

    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        # The Hessian is sent whole, not packed, and takes a weighted copy of the features.
        roomy = TallSimulation(
            replace(self.summary, held=1, making=3, block_copies=2), self.largest_tile
        )
        cost = roomy.cost(size, axes, request, budget)
        if cost is None:
            return None
        passes = _USUAL_PASSES * fit_count(axes) * size.outputs * len(axes["n"])
        return replace(
            cost,
            seconds=cost.seconds * passes / 2,  # most of them need no Hessian
            span=common.LATENCY * passes,
            tasks=cost.tasks * passes // 2,
            client_bytes=ENTRY * _CLIENT_MATRICES * int(axes["n"][-1]) ** 2,
        )

    def solve(self, context: Context, job: Job) -> Iterator[Solved]:
        [region], source = job.regions, context.data_spec.source
        network = BlockNetwork.of(job, DOUBLE)
        passes, answers = _Passes(context, job, network), []
        for column, n in enumerate(region.axes["n"].tolist()):
            objectives = [replace(passes, output=output) for output in range(source.outputs)]
            beta, converged = margins.smooth_path(
                objectives, n, region.gammas[:, column] * region.T
            )
            score = LossScore.of(job.request, passes.targets)
            as_one_set = LossScore.of(job.request, passes.targets._replace(tests=()))
            train = passes.total("predict", "train", partial(network.totals, as_one_set), beta)
            test = passes.total("predict", "test", partial(network.totals, score), beta)
            fit = _MarginFit(
                beta, train["test_loss"] / region.T, np.sum(beta**2, (0, 2)), converged
            )
            one = region.widths(slice(column, column + 1))
            answers.append(((one,), _result(one, score.means(test, source.test_size), fit)))
        yield from answers  # only now, since an exception fails all the job's cells
