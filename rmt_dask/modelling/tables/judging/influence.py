"""How much each column of a table moves the predictions."""

import numpy as np

from ....linalg.arrays import Array
from ..draws import Draw
from ..learning.models import LINEAR, NETWORK, Models
from ..samples import Samples

_ROWS = 64, 512  # the least and the most that are shuffled
_WORK = 2**23  # features to make for all the columns together, if so many rows allow


def variances(models: Models, weights: Array, samples: Samples) -> Array:
    """Return the variance of each output that each column accounts for: (columns, outputs).

    It is half the mean squared change when the column's cells are shuffled: Sobol's total effect.
    """
    network, owners = models.network, samples.layout.owners
    columns, width = owners.max() + 1, len(network.layer.weights) if network else 1
    state = Draw.INFLUENCE.generator(0)
    rows = state.permutation(len(samples.Y))[: np.clip(_WORK // (columns * width), *_ROWS)]
    values = samples.values[rows]
    shuffled = np.roll(values, 1, axis=0)
    linear_change = models.linear_inputs(shuffled) - models.linear_inputs(values)
    linear_owners = owners[models.linear_inputs.columns]
    if network:
        Z, W = network.inputs(values), network.layer.weights
        change, network_owners = network.inputs(shuffled) - Z, owners[network.inputs.columns]
        projections = Z @ W.T
        before = network.from_projections(projections)
    found = np.zeros((columns, len(weights)))
    for column in range(columns):
        own = linear_owners == column
        moved = linear_change[:, own] @ models.linear.coefficients[own] * weights[:, LINEAR]
        if network:
            own = network_owners == column
            after = network.from_projections(projections + change[:, own] @ W[:, own].T)
            moved += (after - before) * weights[:, NETWORK]
        found[column] = np.mean(moved**2, axis=0) / 2
    return found
