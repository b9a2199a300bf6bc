"""Real images: scikit-learn's digits, MNIST and Fashion-MNIST."""

import gzip
import math
import os
import struct
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..linalg.arrays import Array
from .data import Data
from .report import Report
from .sources.table import Side, Table
from .specification import DataSpecification
from .tables import targets

_FILES = (
    "train-images-idx3-ubyte",
    "train-labels-idx1-ubyte",
    "t10k-images-idx3-ubyte",
    "t10k-labels-idx1-ubyte",
)
_URLS = {
    "mnist": "https://ossci-datasets.s3.amazonaws.com/mnist/",
    "fashion_mnist": "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
}
# These hold for downloads alone: copies are often recompressed.
_MD5 = {
    "mnist": (
        "f68b3c2dcbeaaa9fbdd348bbdeb94873",
        "d53e105ee54ea40749a09fcbcd1e9432",
        "9fb629c4189551a2d022fa330f9573f3",
        "ec29112dd5afa0611ce80d1b7f02629c",
    ),
    "fashion_mnist": (
        "8d4fb7e6c68d591d4c3dfef9ec88bf0d",
        "25c81989df183df01b3e8a0aad5dffbe",
        "bef4ecab320f06d8554ea6380940ec79",
        "bb300cfdad3c16e7a12a480ee83cd310",
    ),
}


def _read_idx(path: Path, ndim: int) -> Array:
    cure = "Get the file again. Its name must end in .gz if, and only if, it is compressed."
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = struct.unpack_from(f">{1 + ndim}I", content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise ValueError(f"{path} is damaged or is not an IDX file ({error}). {cure}") from None
    if magic != 0x800 + ndim or len(content) != 4 * (1 + ndim) + math.prod(shape):
        raise ValueError(f"{path} is damaged or is not an IDX file of {ndim}-D bytes. {cure}")
    return np.frombuffer(content, np.uint8, offset=4 * (1 + ndim)).reshape(shape[0], -1)


def _find(folder: Path) -> list[Path] | None:
    found = []
    for name in _FILES:
        spellings = (f"{name}.gz", name, name.replace("-idx", ".idx"))
        present = [folder / spelling for spelling in spellings if (folder / spelling).is_file()]
        if not present:
            return None
        found.append(present[0])
    return found


def _locate(name: str, path: str | os.PathLike[str] | None) -> list[Path]:
    import pooch

    wanted = ", ".join(f"{file}.gz" for file in _FILES)
    if path is not None:
        folder = Path(path).expanduser()
        if found := _find(folder) or _find(folder / name):
            return found
        raise FileNotFoundError(f"path={str(path)!r} lacks some of {wanted}. Put all four there.")
    root = os.environ.get("RMT_DASK_DATA")
    found = _find(Path(root).expanduser() / name) if root else None
    if found:
        return found
    registry = {f"{file}.gz": f"md5:{md5}" for file, md5 in zip(_FILES, _MD5[name], strict=True)}
    cache = pooch.create(pooch.os_cache("rmt_dask") / name, _URLS[name], registry=registry)
    try:
        return [Path(cache.fetch(file)) for file in registry]
    except (OSError, ValueError) as error:
        raise OSError(
            f"Could not download {name} from {_URLS[name]} ({error}). Put {wanted} in "
            f"$RMT_DASK_DATA/{name}/, or in any folder that you pass as path=."
        ) from error


def _idx_sides(name: str, path: str | os.PathLike[str] | None) -> list[tuple[Array, Array]]:
    X, y, X_test, y_test = map(_read_idx, _locate(name, path), (3, 1, 3, 1))
    return [(X, y), (X_test, y_test)]


def _table(
    sides: Sequence[tuple[Array, Array]],
    task: str,
    classes: Sequence[int] | None,
    test_size: float | None,
) -> Table:
    """Make a table of pixels and labels, which need none of the checks of a user's table."""
    labels = [pd.DataFrame(y) for _, y in sides]
    outputs, found = targets.encoded(labels, task, classes, Report(), str)
    train, *test = map(Side, (X for X, _ in sides), outputs)
    return Table(train, test[0] if test else None, found, test_size, balance=classes is not None)


def digits(
    classes: Sequence[int] | None = None,
    *,
    test_size: float | None = None,
    task: str = "classification",
    data_seed: int | None = 0,
    preprocess: str = "center",
    reduce: str = "random",
) -> Data:
    """Load the 1,797 8×8 digits of Alpaydin and Kaynak that scikit-learn bundles. No download.

    Parameters
    ----------
    classes : sequence of int, optional
        The digits to keep, in order. They alternate, cut to the smallest class, so every prefix is
        balanced. By default all ten, uncut.
    test_size : int or float, optional
        A count or a fraction of the samples to hold out. By default a quarter.
    task : {"classification", "regression"}, default "classification"
        A regression fits the label as a number, and takes no ``classes``.
    data_seed : int or None, default 0
        Shuffles the samples, stratified by class. None keeps their order.
    preprocess : {"center", "standardize", "separate", "none"}, default "center"
        ``"center"`` subtracts the training means from X and y, and scales X to mean squared norm
        1. ``"standardize"`` first equalises the columns. ``"separate"`` centres and scales X alone,
        in each set on its own.
    reduce : {"random", "pca"}, default "random"
        How a p below the data's own is reached: by orthonormal random axes, or by principal axes.

    Returns
    -------
    Data
        With p = 64 pixels.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.datasets.digits()
    digits: 10 classes, p=64, T=1348, test_size=449, preprocess='center'
    """
    from sklearn.datasets import load_digits

    source = _table([load_digits(return_X_y=True)], task, classes, test_size)
    return Data(DataSpecification("digits", source, preprocess, reduce, data_seed))


def mnist(
    classes: Sequence[int] | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    test_size: float | None = None,
    task: str = "classification",
    data_seed: int | None = None,
    preprocess: str = "center",
    reduce: str = "random",
) -> Data:
    """Load MNIST, the 28×28 handwritten digits of LeCun, Cortes and Burges.

    Parameters
    ----------
    classes : sequence of int, optional
        The digits to keep, in order. They alternate, cut to the smallest class, so every prefix is
        balanced. By default all ten, uncut.
    path : str or path, optional
        A folder that has the four IDX files, gzipped or not, in itself or in ``mnist/``. By default
        they come from ``$RMT_DASK_DATA/mnist/``, or else are downloaded to a cache.
    test_size : int or float, optional
        A count or a fraction of the test images to use. By default all.
    task : {"classification", "regression"}, default "classification"
        A regression fits the label as a number, and takes no ``classes``.
    data_seed : int, optional
        Shuffles the samples, stratified by class. By default they keep the files' order.
    preprocess : {"center", "standardize", "separate", "none"}, default "center"
        ``"center"`` subtracts the training means from X and y, and scales X to mean squared norm
        1. ``"standardize"`` first equalises the columns. ``"separate"`` centres and scales X alone,
        in each set on its own.
    reduce : {"random", "pca"}, default "random"
        How a p below the data's own is reached: by orthonormal random axes, or by principal axes.

    Returns
    -------
    Data
        With p = 784 pixels, and up to 60,000 training and 10,000 test images.

    Raises
    ------
    OSError
        If ``path`` lacks a file, or the download fails.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.datasets.mnist(classes=(7, 9), test_size=1024)  # doctest: +SKIP
    mnist: 2 classes, p=784, T=11898, test_size=1024, preprocess='center'
    """
    source = _table(_idx_sides("mnist", path), task, classes, test_size)
    return Data(DataSpecification("mnist", source, preprocess, reduce, data_seed))


def fashion_mnist(
    classes: Sequence[int] | None = None,
    path: str | os.PathLike[str] | None = None,
    *,
    test_size: float | None = None,
    task: str = "classification",
    data_seed: int | None = None,
    preprocess: str = "center",
    reduce: str = "random",
) -> Data:
    """Load Fashion-MNIST, the 28×28 images of clothing of Xiao, Rasul and Vollgraf.

    Parameters
    ----------
    classes : sequence of int, optional
        The labels from 0 to 9 to keep, in order. They alternate, cut to the smallest class, so
        every prefix is balanced. By default all ten.
    path : str or path, optional
        A folder that has the four IDX files, gzipped or not, in itself or in ``fashion_mnist/``. By
        default they come from ``$RMT_DASK_DATA/fashion_mnist/``, or else are downloaded to a cache.
    test_size : int or float, optional
        A count or a fraction of the test images to use. By default all.
    task : {"classification", "regression"}, default "classification"
        A regression fits the label as a number, and takes no ``classes``.
    data_seed : int, optional
        Shuffles the samples, stratified by class. By default they keep the files' order.
    preprocess : {"center", "standardize", "separate", "none"}, default "center"
        ``"center"`` subtracts the training means from X and y, and scales X to mean squared norm
        1. ``"standardize"`` first equalises the columns. ``"separate"`` centres and scales X alone,
        in each set on its own.
    reduce : {"random", "pca"}, default "random"
        How a p below the data's own is reached: by orthonormal random axes, or by principal axes.

    Returns
    -------
    Data
        With p = 784 pixels, and up to 60,000 training and 10,000 test images.

    Raises
    ------
    OSError
        If ``path`` lacks a file, or the download fails.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.datasets.fashion_mnist(classes=(0, 6))  # doctest: +SKIP
    fashion_mnist: 2 classes, p=784, T=12000, test_size=2000, preprocess='center'
    """
    source = _table(_idx_sides("fashion_mnist", path), task, classes, test_size)
    return Data(DataSpecification("fashion_mnist", source, preprocess, reduce, data_seed))
