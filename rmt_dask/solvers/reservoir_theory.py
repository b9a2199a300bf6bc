"""The usual theory for a reservoir, with the recurrent kernel as Φ.

It takes the neurons to be independent, which they are not: each feeds all the others. So it holds
only while that feedback is weak.
"""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from ..execution.resources import Budget
from ..linalg import routines, streams
from ..linalg.arrays import Array, Values
from ..models.kernels import PRECOMPUTED
from ..models.problem import Problem
from ..models.reservoir import Reservoir
from ..theory import correction, equations
from .base import Region, Request, fit_count
from .cost import Cost, Size, one_task
from .dense.fresh_columns import FRESH, FreshColumns
from .dense.in_memory import InMemorySolver
from .dense.theory import DenseTheory, Quantities, pairs
from .reservoir import last_steps, stacked

_MEMORY = 100  # steps before the first sample, from which the kernel's recursion starts
_SERIES_FLOPS = 2000  # for an entry of the kernel
_OF_FEEDBACK = {"feedback_gain", "feedback_shift"}
_ENDLESS = 10**12  # a width at which κ is γT/n


def _input_root(reservoir: Reservoir, inputs: Array, phi: Array) -> Array:
    """Return the Cholesky factor of the covariance, over all steps, of one neuron's input."""
    covariance = reservoir.driven(inputs)
    covariance[1:, 1:] += reservoir.radius**2 * phi[:-1, :-1]
    covariance[np.diag_indices(len(phi))] += 1e-10 * covariance.trace() / len(phi) + 1e-300
    root = np.asfortranarray(covariance)
    if not routines.cholesky(root):
        raise FloatingPointError("The recurrent kernel is not accurate enough for this σ.")
    return np.tril(root)


class _StateColumns(FreshColumns):
    """A fresh neuron of the infinitely wide reservoir has a Gaussian process as its input."""

    def __init__(self, factored: equations.Factored, reservoir: Reservoir, root: Array) -> None:
        super().__init__(factored, reservoir, keeps=False)
        self._root, self._tested = root, len(factored.problem.X_test)

    def _at_all_steps(self, neurons: slice) -> Array:
        normals = streams.draw(0, (streams.Stream.WEIGHTS, FRESH, 0), neurons, len(self._root))
        return np.asarray(self._features.sigma.unscaled(self._root @ normals.T))

    def _on_training_samples(self, neurons: slice) -> Array:
        U, states = (
            self._factored.eigen.vectors,
            self._made(self._at_all_steps, neurons, keeps=True),
        )
        return np.asarray(U.T @ states[-self._tested - len(U) : -self._tested])

    def _on_test_samples(self, neurons: slice) -> Array:
        return self._made(self._at_all_steps, neurons, keeps=True)[-self._tested :]


def _feedback_shift(
    factored: equations.Factored, predictions: Quantities, n: Array, gain: float
) -> Array:
    """Guess, generously, the share by which the feedback raises the test MSE.

    The readout looks back as many steps as it takes the gain to damp the largest eigenvalue to κ.
    An input of that age has passed through the n neurons as many times. Each pass is one more
    random projection, and raises the effective ridge by a share in the order of dof/n.
    """
    values, point = factored.eigen.values, predictions.model.point
    if not (0 < gain < 1 and len(values)):
        return np.full(len(n), np.inf if gain >= 1 else 0.0)
    kappa = point.kappa.clip(values.min())
    passes = (np.log(kappa / values.max()) / np.log(gain**2)).clip(0)
    growth = np.minimum(passes * point.dof / n, np.log(values.max() / kappa))
    raised, T = kappa * np.exp(growth.clip(0)), len(factored.problem.X)
    _, bias, _ = equations.Theory(
        factored, raised * _ENDLESS / T, np.full(len(n), _ENDLESS)
    ).errors()
    return np.asarray((bias - predictions.get("bias")) / predictions.get("test_mse").clip(1e-300))


def _predicted(problem: Problem, T: int, box: Region, request: Request) -> Values:
    """Return the quantities over γ and n, for training on the last T steps."""
    reservoir, tested = box.model, len(problem.X_test)
    inputs = np.vstack([problem.X[-T - _MEMORY :], problem.X_test])
    phi, gain = reservoir.mean_field(inputs)
    root = _input_root(reservoir, inputs, phi)
    samples = np.column_stack([np.arange(len(phi)), phi])  # as ``PRECOMPUTED`` takes them
    del phi
    own = last_steps(problem, T)._replace(
        X=samples[-tested - T : -tested], X_test=samples[-tested:]
    )
    factored = equations.factor(own, PRECOMPUTED)
    predictions = Quantities(factored, _StateColumns(factored, reservoir, root), box, request)
    names = request.quantities - _OF_FEEDBACK
    found = {name: predictions.get(name) for name in names}
    shift = _feedback_shift(factored, predictions, pairs(box)[1], gain)
    found |= {"feedback_shift": shift, "feedback_gain": np.full(len(shift), gain)}
    return {name: values.reshape(fit_count(box.axes), -1) for name, values in found.items()}


class ReservoirTheory(InMemorySolver):
    def cost(
        self, size: Size, axes: Mapping[str, Array], request: Request, budget: Budget
    ) -> Cost | None:
        box = {"gamma": axes["gamma"], "n": axes["n"]}
        lengths = axes["T"] + size.tested + float(_MEMORY)
        steps = int(lengths[-1])
        given = replace(size, p=1, raw_p=1, quadrature=False, precomputed=True)
        each = [
            DenseTheory().cost(given.with_T(T), box, request, budget) for T in axes["T"].tolist()
        ]
        largest = each[-1]
        if largest is None:
            return None
        kernel_and_root = 3 * steps**2  # and a copy of either
        fresh_states = correction.MOST_COLUMNS * steps
        entries = size.problem + kernel_and_root + fresh_states + largest.entries
        cost = one_task(entries, float(lengths**2 @ (_SERIES_FLOPS + lengths)), budget)
        seconds = cost.seconds + sum(one.seconds for one in each if one)
        return replace(cost, seconds=seconds, span=seconds)

    def factor(self, problem: Problem, common: None, region: Region, request: Request) -> Values:
        # Each T starts afresh, so that a stored cell does not depend on the others of its run.
        box = replace(region, axes={"gamma": region.axes["gamma"], "n": region.axes["n"]})
        return stacked([_predicted(problem, T, box, request) for T in region.axes["T"].tolist()])

    def evaluate(self, factored: Values, region: Region, request: Request) -> Values:
        return factored
