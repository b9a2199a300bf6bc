import math

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rmt_dask.linalg.erf import erf


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_it_is_right_to_rounding_at_every_size(order, dtype, rng):
    t = np.r_[rng.uniform(-7, 7, 5000), rng.normal(size=4994) * np.geomspace(1e-30, 1e30, 4994)]
    t = np.r_[t, 0, 6, -6, np.inf, -np.inf, np.nan].astype(dtype).reshape(100, 100, order=order)
    assert_allclose(erf(t), np.vectorize(math.erf)(t.astype(float)), rtol=1e-15)
