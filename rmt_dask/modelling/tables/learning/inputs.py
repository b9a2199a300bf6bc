"""The inputs of a table's model: ramps for numbers, and marks and effects for categories.

A *ramp* rises from 0 to 1 between two values of a column, and is flat outside them. Ramps between
neighbouring quantiles let a smooth network follow a threshold: that is the piecewise linear
encoding of Gorishniy, Rubachev and Babenko (2022). A *mark* is 1 for the rows of one category.
Categories that are too many for a mark each share an input, whose *effect* is their mean target,
less what the other inputs explain.
"""

from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from ....linalg.arrays import Array
from ....readouts import in_blocks
from ..samples import UNKNOWN, Samples

_MOST_RAMPS = 4096  # of all columns together, beside the one that each number has
_OWN_STEPS = 2.5  # times the ramps: up to so many values, such as hours, each step gets a ramp
_MOST_MARKS = 256  # of one column. Its rarer categories are told apart by their effects.
_MOST_EFFECTS = 32  # of one column: one for each of the first outputs
_EFFECT_FOLDS = 10
_OUTLYING = 0.001  # share of the rows, at each end
_ROWS_FOR_QUANTILES = 20_000
_SAMPLED_ENTRIES, _LEAST_SAMPLED = 2**21, 1000  # of the inputs, and rows, that set their centres


@dataclass(frozen=True, kw_only=True)
class Inputs:
    """This maps a table's values to centred and scaled inputs: ramps, then marks, then effects.

    Each ``..._columns`` says which column of the values an input of that kind is made from.
    """

    fills: Array  # for the gaps of each column
    ramp_columns: Array
    ramp_ends: Array  # (ramps, 2)
    mark_columns: Array
    mark_codes: Array  # the category for which each mark is 1
    effect_columns: Array
    effects: Array  # (effects, codes + 1). The last entry is 0, for an unknown category.
    centre: Array
    scales: Array

    @property
    def columns(self) -> Array:
        """Return the column of the values that each input is made from."""
        return np.concatenate([self.ramp_columns, self.mark_columns, self.effect_columns])

    def __call__(self, values: Array, effects: Array | None = None) -> Array:
        """Return the inputs. Training rows bring ``effects`` that lack their own targets."""
        values = np.where(np.isnan(values), self.fills, values)
        low, high = self.ramp_ends.T
        ramps = (values[:, self.ramp_columns].clip(low, high) - low) / (high - low)
        marks = values[:, self.mark_columns] == self.mark_codes
        if effects is None:
            codes = values[:, self.effect_columns].astype(int)
            effects = self.effects[np.arange(len(self.effects)), codes]
        inputs: Array = np.hstack([ramps, marks, effects])
        inputs -= self.centre
        inputs *= self.scales
        return inputs


def _shrunken_means(codes: Array, y: Array, levels: int) -> Array:
    """Return each category's mean of a centred y, drawn to 0 as far as it could be noise."""
    counts = np.bincount(codes, minlength=levels + 1)
    sums = np.bincount(codes, y, minlength=levels + 1)
    present, explained = int(np.count_nonzero(counts)), float(np.sum(sums**2 / counts.clip(1)))
    # These are the two variances of a one-way analysis with random effects.
    within = max(float(y @ y) - explained, 0) / max(len(y) - present, 1)
    between = (explained - present * within) / max(len(y), 1)
    if between <= 0:
        return np.zeros(levels + 1)
    return np.asarray(sums / (counts.clip(1) + within / between))


def _effects(samples: Samples, Y: Array) -> tuple[Array, Array, Array]:
    """Return the effects' columns, their table, and each row's effects as other rows give them."""
    levels, outputs = samples.layout.levels, Y.T[:_MOST_EFFECTS]
    columns = np.repeat(np.flatnonzero(levels > _MOST_MARKS), len(outputs))
    most = int(levels[columns].max(initial=0))
    table, crossed = np.zeros((len(columns), most + 1)), np.zeros((len(Y), len(columns)))
    folds = np.unique(samples.units, return_inverse=True)[1] % _EFFECT_FOLDS
    for index, column in enumerate(columns):
        codes, y = samples.values[:, column].astype(int), outputs[index % len(outputs)]
        # With both, a mark and an effect that lacks a row's own target would give that target away.
        has_no_mark = ~np.isin(np.arange(most + 1), _commonest(codes))
        table[index] = has_no_mark * _shrunken_means(codes, y, most)
        for fold in range(_EFFECT_FOLDS):
            held = folds == fold
            of_the_others = has_no_mark * _shrunken_means(codes[~held], y[~held], most)
            crossed[held, index] = of_the_others[codes[held]]
    return columns, table, crossed


def _quantile_ramps(numbers: Array, count: int) -> list[tuple[float, float]]:
    """Return the ends of about ``count`` ramps that each take an equal share of the rows."""
    edges = np.unique(numbers)
    if len(edges) <= 2 or count < 2:
        return []
    if len(edges) > _OWN_STEPS * count:
        edges = np.unique(np.quantile(numbers, np.linspace(0, 1, count + 1), method="nearest"))
    return list(pairwise(edges))


def _without_outliers(numbers: Array) -> Array:
    """Clip the few most extreme values, each of which would bend the network around itself."""
    low, high = np.quantile(numbers, [_OUTLYING, 1 - _OUTLYING], method="nearest")
    return numbers.clip(low, high) if low < high else numbers


def _commonest(codes: Array) -> Array:
    found, counts = np.unique(codes[codes != UNKNOWN], return_counts=True)
    return np.asarray(np.sort(found[np.argsort(-counts, kind="stable")[:_MOST_MARKS]]))


def _number_ramps(numbers: Array, count: int, margin: float) -> list[tuple[float, float]]:
    """Return the ends of a number's ramps, of which the first spans all its range."""
    if not len(numbers) or numbers.min() == numbers.max():
        return []
    if not margin:
        numbers = _without_outliers(numbers)
    beyond = margin * np.ptp(numbers)
    whole_range = numbers.min() - beyond, numbers.max() + beyond
    return [whole_range, *_quantile_ramps(numbers[:_ROWS_FOR_QUANTILES], count)]


def _ramps_and_marks(samples: Samples, ramps: int, margin: float) -> Inputs:
    """Make the inputs that need no target, neither centred nor scaled."""
    is_number = samples.layout.levels == 0
    ramps = min(ramps, _MOST_RAMPS // max(int(is_number.sum()), 1))
    fills, ramp_columns, ends, mark_columns, mark_codes = np.zeros(len(is_number)), [], [], [], []
    for column, cells in enumerate(samples.values.T):
        if is_number[column]:
            numbers = cells[~np.isnan(cells)]
            own = _number_ramps(numbers, ramps, margin)
            fills[column] = np.median(numbers[:_ROWS_FOR_QUANTILES]) if own else 0
            ramp_columns += [column] * len(own)
            ends += own
        else:
            codes = _commonest(cells)
            mark_columns += [column] * len(codes)
            mark_codes += codes.tolist()
    return Inputs(
        fills=fills,
        ramp_columns=np.array(ramp_columns, np.int64),
        ramp_ends=np.reshape(ends, (-1, 2)),
        mark_columns=np.array(mark_columns, np.int64),
        mark_codes=np.array(mark_codes, np.float64),
        effect_columns=np.zeros(0, np.int64),
        effects=np.zeros((0, 1)),
        centre=np.zeros(len(ends) + len(mark_codes)),
        scales=np.ones(len(ends) + len(mark_codes)),
    )


def _centred_and_scaled(inputs: Inputs, values: Array, *, standardise: bool) -> Inputs:
    """Centre all inputs. Give each whole number a standard spread, or else its own units."""
    plain = inputs(values[: max(_SAMPLED_ENTRIES // max(len(inputs.scales), 1), _LEAST_SAMPLED)])
    whole = np.unique(inputs.ramp_columns, return_index=True)[1]
    scales = inputs.scales.copy()
    if standardise:
        # As a mark is, a number with two values is left to differ by 1.
        spreads = [np.ptp(x) if len(np.unique(x)) <= 2 else x.std() for x in plain[:, whole].T]
        scales[whole] = 1 / np.where(np.greater(spreads, 0), spreads, 1)
    else:
        scales[whole] = np.ptp(inputs.ramp_ends[whole], axis=1)
    return replace(inputs, centre=plain.mean(axis=0), scales=scales)


def learn_inputs(
    samples: Samples, Y: Array, *, ramps: int, margin: float, standardise: bool
) -> tuple[Inputs, Array]:
    """Make the inputs of these samples, which are in random order, for the standardised targets Y.

    A number is one input over its range, and a ``margin`` times that range on either side. It also
    gets so many ``ramps``. Return the samples' own effects too, for ``Inputs.__call__``.
    """
    values = samples.values
    inputs = _ramps_and_marks(samples, ramps, margin)
    inputs = _centred_and_scaled(inputs, values, standardise=standardise)
    if samples.layout.levels.max() <= _MOST_MARKS:
        return inputs, np.zeros((len(Y), 0))
    # What the other inputs explain would only be noise in a category's mean.
    width = len(inputs.scales)
    additive = in_blocks.fit(lambda rows: inputs(values[rows]), width, Y, penalty=None)
    explained = [additive(inputs(values[rows])) for rows in in_blocks.blocks(len(Y), width)]
    columns, effects, crossed = _effects(samples, Y - np.concatenate(explained))
    with_effects = replace(
        inputs,
        effect_columns=columns,
        effects=effects,
        centre=np.r_[inputs.centre, np.zeros(len(columns))],
        scales=np.r_[inputs.scales, np.ones(len(columns))],
    )
    return with_effects, crossed
