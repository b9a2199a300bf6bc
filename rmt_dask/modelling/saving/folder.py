"""Writing a model's folder, all of it or nothing, and opening one of any format."""

import json
import os
import tempfile
import tokenize
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from ... import checks
from ..._version import __version__
from ...linalg.arrays import Array
from . import archive, migration, tree

FORMAT, FORMAT_VERSION = "rmt-dask model", 3
_DESCRIPTION, _ARRAYS = "model.json", "arrays.npz"
_DEEPEST_JSON = 100  # lists and objects, one within another
# What JSON, ZIP, NumPy and the estimators raise on contents that they cannot use.
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RuntimeError,
    EOFError,
    FileNotFoundError,
    SyntaxError,
    tokenize.TokenError,
    zipfile.BadZipFile,
    zlib.error,
)
_TOO_DEEP = f"its description is nested past the limit of {_DEEPEST_JSON} levels"
Place = str | os.PathLike[str]


def check_free(path: Path, overwrite: bool) -> None:
    """Refuse a path that cannot be written, or that holds anything but a model to replace."""
    if not path.parent.is_dir():
        raise FileNotFoundError(f"{path} cannot be written. Name it in a folder that exists.")
    if not path.exists():
        return
    inside = {file.name for file in path.iterdir()} - {".DS_Store"} if path.is_dir() else {""}
    if not inside <= {_DESCRIPTION, _ARRAYS} or path.resolve() == Path.cwd().resolve():
        raise FileExistsError(f"{path} exists, and is not just a model. Choose another name.")
    if inside and not overwrite:
        raise FileExistsError(
            f"{path} exists. Choose another name, or pass {checks.argument('overwrite', True)}."
        )


def _parsed(text: bytes) -> Any:
    """Parse ``model.json``, and refuse it if it is nested too deeply."""
    try:
        content = json.loads(text.decode("utf-8-sig"))
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    level = [content]
    for _ in range(_DEEPEST_JSON):
        containers = [one for one in level if isinstance(one, dict | list)]
        level = []
        for container in containers:
            level.extend(container.values() if isinstance(container, dict) else container)
    if any(isinstance(one, dict | list) for one in level):
        raise ValueError(_TOO_DEEP)
    return content


def _plain(value: Any) -> Any:
    """Give JSON the NumPy numbers that ``about_`` may have, and refuse any other object."""
    if isinstance(value, np.bool_ | np.integer | np.floating):
        return value.item()
    raise ValueError(f"it holds {checks.shown(value)}, for which JSON has no type")


def _contents(model: Any) -> tuple[bytes, dict[str, Array]]:
    """Return the text of ``model.json`` and the arrays, once they are known to load."""
    try:
        root, arrays = tree.described(model)
        content = {
            "format": FORMAT,
            "format_version": FORMAT_VERSION,
            "rmt_dask_version": __version__,
            "model": root,
        }
        text = json.dumps(content, indent=1, allow_nan=False, ensure_ascii=False, default=_plain)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None
    encoded = f"{text}\n".encode()
    unread = {name: archive.UnreadArray.of(values) for name, values in arrays.items()}
    parsed = _parsed(encoded)
    try:
        tree.restored(parsed["model"], unread)
    except ValueError as error:
        hint = "If its parameters have changed since its fit, fit it again"
        raise ValueError(f"{str(error).removesuffix('.')}. {hint}") from None
    return encoded, arrays


def save_model(model: Any, path: Place, *, overwrite: bool = False) -> None:
    """Store a fitted estimator in a folder that holds no code, and that later releases can open.

    The folder holds no training samples, except those from which a kernel predicts. So a loaded
    model cannot go on with ``partial_fit``.

    Parameters
    ----------
    model : estimator
        Any fitted estimator of this package, or a scikit-learn ``Pipeline`` of them, such as what
        ``Recommendation.fit`` gives. An ``Activation`` or a ``Kernel`` of your own is refused, as
        is any other estimator.
    path : str or path
        The folder to make. It appears only once it is complete.
    overwrite : bool, default False
        Replace a model that is there.

    Examples
    --------
    >>> import os, tempfile
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.digits(classes=(3, 8))
    >>> model = rmt.recommend(data, "relu", max_n=64).fit(data)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rmt.save_model(model, f"{folder}/model")
    ...     sorted(os.listdir(f"{folder}/model"))
    ['arrays.npz', 'model.json']
    """
    path = Path(path).expanduser()
    check_free(path, overwrite)
    try:
        text, arrays = _contents(model)
    except NotFittedError:
        raise
    except (ValueError, TypeError) as error:
        fault = str(error).removesuffix(".")
        raise ValueError(f"The model cannot be saved: {fault}.") from None
    check_free(path, overwrite)  # again, since a model's first calibration can take minutes
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, "new")
        new.mkdir()
        (new / _DESCRIPTION).write_bytes(text)
        np.savez(new / _ARRAYS, **arrays)  # type: ignore[arg-type]
        old = Path(folder, "old")
        try:
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():  # or it would go with the temporary folder
                old.rename(path)


def _restored(content: Any, file: Path) -> Any:
    """Build the estimator from the parsed ``model.json`` of any known format, and its arrays."""
    with zipfile.ZipFile(file) as opened:
        unread = archive.headers(opened, file.stat().st_size)
        if content["format_version"] < FORMAT_VERSION:
            return tree.restored(*migration.migrated(content, unread))
        return tree.restored(content["model"], unread)


def load_model(path: Place) -> Any:
    """Open what ``rmt-dask fit`` or ``save_model`` stored. No code from the folder is run.

    Parameters
    ----------
    path : str or path
        The model's folder.

    Returns
    -------
    estimator
        Fitted, with the class and the parameters of the one that was saved. One that
        ``rmt-dask fit`` wrote takes a frame with the training columns, in any order, and its
        ``about_`` has its targets and its errors.

    Examples
    --------
    >>> import tempfile
    >>> import rmt_dask as rmt
    >>> data = rmt.datasets.digits(classes=(3, 8))
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     rmt.save_model(rmt.recommend(data, "relu", max_n=64).fit(data), f"{folder}/model")
    ...     model = rmt.load_model(f"{folder}/model")
    >>> model.predict(data.raw(T=4).X)
    array([3, 8, 3, 8])
    """
    path = Path(path).expanduser()
    if not (path / _DESCRIPTION).is_file():
        raise FileNotFoundError(f"There is no model at {path}. Name the folder that fit wrote.")
    try:
        content = _parsed((path / _DESCRIPTION).read_bytes())
        if content["format"] != FORMAT:
            raise ValueError(f"its format is {checks.shown(content['format'])}")
        version = checks.whole("format_version", content["format_version"])
        if version <= FORMAT_VERSION:
            return _restored(content, path / _ARRAYS)
    except _DAMAGE as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"The model at {path} is damaged: {fault}") from None
    raise ValueError(
        f"The model at {path} has format_version {version}, from a newer rmt_dask. This release "
        f"knows format {FORMAT_VERSION}: upgrade it."
    )
