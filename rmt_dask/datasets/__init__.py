"""Training and test data for any (p, T). Every function here returns a ``Data``."""

from .data import Data
from .files.loading import from_file
from .images import digits, fashion_mnist, mnist
from .precomputed import from_kernel
from .sources.mixture import gaussian_mixture
from .sources.teacher import teacher
from .tables.in_memory import from_arrays
from .time_series import narma10, series, series_from_file

__all__ = [
    "Data",
    "digits",
    "fashion_mnist",
    "from_arrays",
    "from_file",
    "from_kernel",
    "gaussian_mixture",
    "mnist",
    "narma10",
    "series",
    "series_from_file",
    "teacher",
]
