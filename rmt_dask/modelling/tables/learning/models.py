"""Every step that learns from the targets, as one function, so that validation repeats them all."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from ....linalg import routines
from ....linalg.arrays import Array
from ....linalg.precision import DOUBLE, SINGLE, Precision
from ....models.features import FeatureMap, Layer
from ....models.problem import class_codes
from ....readouts import in_blocks
from ....readouts.in_blocks import Readout
from ..draws import Draw
from ..samples import Samples
from . import skew, tuning
from .inputs import Inputs, learn_inputs
from .scales import learn_scales
from .skew import TargetScale

NETWORK, LINEAR, CONSTANT = range(3)  # along the last axis of the outputs
# The linear model follows a number for one more range on either side, and no further.
_LINEAR_MARGIN = 1.0
_MOST_PLAIN_INPUTS = 64  # that the width of an interval may follow. Numbers come first.
_SINGLE_RIDGE = 2e-7  # as a share of the Gram matrix's trace
_MOST_IMBALANCE, _LEAST_THINNED = 6, 600  # rows of one class for each of the others, and in all
_RAMPS = 10  # of each number
_PILOT_ROWS = 700, 2000  # A quarter of the rows, within these bounds.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """These are the estimator's parameters that learning needs, once they are checked."""

    feature_maps: list[FeatureMap]
    widths: Array
    tolerance: float
    transforms: bool
    standardise: bool
    seed: int


@dataclass(frozen=True, kw_only=True)
class Network:
    """This is a random feature model on learned inputs."""

    inputs: Inputs
    feature_map: FeatureMap
    seed: int
    scale: TargetScale
    gains: Array  # which restore the mean of a target after its power is undone
    readout: Readout

    @cached_property
    def layer(self) -> Layer:
        neurons = slice(0, len(self.readout.coefficients))
        return self.feature_map.draw(self.seed, neurons, self.inputs.scales[None])

    def from_projections(self, projections: Array) -> Array:
        """Return the predictions, from the inputs' products with the rows of W."""
        layer = self.layer
        F = layer.sigma.activate(projections, layer.network, layer.neurons)
        return np.asarray(self.scale.undo(self.readout(F)) * self.gains)


@dataclass(frozen=True, kw_only=True)
class Models:
    """These are the three models that a prediction is a mix of: network, linear and constant."""

    network: Network | None  # None if no input or no target varies
    linear_inputs: Inputs
    linear: Readout
    constant: Array

    def outputs(self, values: Array) -> Array:
        """Return each model's predictions: (rows, targets, 3)."""
        found = np.empty((len(values), len(self.constant), 3))
        found[:] = self.constant[:, None]
        network, width = self.network, len(self.linear.coefficients)
        if network:
            width = max(*network.layer.weights.shape, width)
        for rows in in_blocks.blocks(len(values), width):
            found[rows, :, LINEAR] = self.linear(self.linear_inputs(values[rows]))
            if network:
                projections = network.layer.weights @ network.inputs(values[rows]).T
                found[rows, :, NETWORK] = network.from_projections(projections.T)
        return found

    def plain_inputs(self, values: Array) -> Array:
        """Return the linear model's inputs that have seen no target, or the first of those."""
        inputs = self.linear_inputs
        width = len(inputs.scales)
        count = min(width - len(inputs.effects), _MOST_PLAIN_INPUTS)
        blocks = in_blocks.blocks(len(values), width)
        return np.concatenate([inputs(values[rows])[:, :count].copy() for rows in blocks])


def _precision(choice: tuning.Choice, pilot: tuning.Pilot) -> Precision:
    """Take single precision, which is twice as fast, if its rounding stays far below the ridge."""
    mean_square = choice.feature_map.expected_kernel().diagonal(pilot.Z).mean()
    # Longer sums are carried on in double precision, so their roundings average out.
    trace = choice.n * mean_square * min(1, np.sqrt(routines.SINGLE_TERMS / pilot.T))
    return SINGLE if choice.gamma > _SINGLE_RIDGE * trace else DOUBLE


def _telling_rows(samples: Samples) -> Array:
    """Thin out a class that has nearly all rows, or a batch would hold too few of the others."""
    is_kept = np.ones(len(samples.Y), bool)
    if samples.has_classes:
        codes = class_codes(samples.Y)
        commonest = np.flatnonzero(codes == np.bincount(codes).argmax())
        others = len(codes) - len(commonest)
        is_kept[commonest[max(_MOST_IMBALANCE * others, _LEAST_THINNED) :]] = False
    return np.flatnonzero(is_kept)


def _network(samples: Samples, settings: Settings) -> tuple[Network, tuning.Choice] | None:
    values, Y, units, has_classes = samples.values, samples.Y, samples.units, samples.has_classes
    T = len(Y)
    are_skewed = skew.are_skewed(Y) & (settings.transforms and not has_classes)
    first_powers = np.where(are_skewed, skew.FIRST_POWER, 1)
    middle = TargetScale.of(Y, first_powers, has_classes=has_classes).apply(Y)
    ramps = _RAMPS if settings.transforms else 0
    plain, effects = learn_inputs(
        samples, middle, ramps=ramps, margin=0, standardise=settings.standardise
    )
    first = slice(int(np.clip(T // 4, *_PILOT_ROWS)))
    if not (np.ptp(Y[first], axis=0).any() and plain(values[first], effects[first]).any()):
        return None
    telling = _telling_rows(samples)
    factors = learn_scales(
        lambda rows: plain(values[telling[rows]], effects[telling[rows]]),
        plain.columns,
        middle[telling] - middle[telling].mean(axis=0),
        units[telling],
    )
    inputs = replace(plain, scales=plain.scales * factors)
    pilot = tuning.Pilot(inputs(values[first], effects[first]), Y[first], units[first], T)
    choice = tuning.choose(
        pilot,
        settings.feature_maps,
        settings.widths,
        tolerance=settings.tolerance,
        are_skewed=are_skewed,
        has_classes=has_classes,
    )
    scale, feature_map = (
        TargetScale.of(Y, choice.powers, has_classes=has_classes),
        choice.feature_map,
    )
    layer = feature_map.draw(settings.seed, slice(0, choice.n), factors[None])
    precision = _precision(choice, pilot)

    def features(rows: slice) -> Array:
        return layer(feature_map.samples(inputs(values[rows], effects[rows]), precision))

    readout = in_blocks.fit(features, choice.n, scale.apply(Y), choice.gamma * T)
    gains = np.ones(Y.shape[1])
    if (choice.powers != 1).any():
        some = in_blocks.blocks(T, choice.n)[0]
        fitted = scale.undo(readout(features(some)))
        gains = tuning.mean_keeping_gains(Y[some], fitted, choice.powers)
    network = Network(
        inputs=inputs,
        feature_map=feature_map,
        seed=settings.seed,
        scale=scale,
        gains=gains,
        readout=readout,
    )
    return network, choice


def _next_level(Y: Array, periods: Array) -> Array:
    """Guess the targets' mean in the next period: the last one's, as far as such means persist."""
    which = np.unique(periods, return_inverse=True)[1]
    mean = Y.mean(axis=0)
    sums = np.column_stack([np.bincount(which, y) for y in (Y - mean).T])
    levels = sums / np.bincount(which)[:, None]
    squares = np.sum(levels**2, axis=0).clip(np.finfo(float).tiny)
    persistence = np.sum(levels[1:] * levels[:-1], axis=0) / squares
    persistence += (1 + 3 * persistence) / len(levels)  # Kendall's correction for a short series
    return np.asarray(mean + persistence.clip(0, 1) * levels[-1])


def learn(samples: Samples, rows: Array, settings: Settings) -> tuple[Models, tuning.Choice | None]:
    """Train the three models on these rows, and return the network's design too."""
    state = Draw.TRAINING.generator(settings.seed)
    samples = samples.take(state.permutation(rows))  # so that the first are a fair sample
    values, Y = samples.values, samples.Y
    standardised = TargetScale.of(Y, np.ones(Y.shape[1]), has_classes=samples.has_classes).apply(Y)
    inputs, effects = learn_inputs(
        samples, standardised, ramps=0, margin=_LINEAR_MARGIN, standardise=True
    )
    linear = in_blocks.fit(
        lambda rows: inputs(values[rows], effects[rows]), len(inputs.scales), Y, penalty=None
    )
    network, choice = _network(samples, settings) or (None, None)
    constant = _next_level(Y, samples.units) if samples.is_ordered else Y.mean(axis=0)
    models = Models(network=network, linear_inputs=inputs, linear=linear, constant=constant)
    return models, choice
