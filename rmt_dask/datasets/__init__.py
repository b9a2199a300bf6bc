"""Training and test data for any (p, T). Every function here returns a ``Data``."""

from ._data import Data
from ._images import digits, fashion_mnist, mnist
from ._kernel import from_kernel
from ._mixture import gaussian_mixture
from ._series import narma10, series, series_from_file
from ._teacher import teacher
from .tables.in_file import from_file
from .tables.in_memory import from_arrays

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
