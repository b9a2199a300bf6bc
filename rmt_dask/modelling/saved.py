"""A fitted model as a folder of JSON and plain arrays. docs/models.md gives the format."""

import json
import os
import tempfile
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from .. import checks
from .._version import __version__
from ..datasets.preprocessing import Transform
from ..datasets.tables.encoding import Column, Encoding
from ..linalg.arrays import Array
from .estimators.classifier import RandomFeatureClassifier
from .estimators.features import RandomFeatureRegressor
from .estimators.intervals import Calibration
from .estimators.tables import Quantiles, TableEncoder, TablePipeline
from .estimators.transformers import Preprocessor, RandomFeatures
from .saved_checks import checked_arrays, checked_description

FORMAT, FORMAT_VERSION = "rmt-dask model", 2
_DESCRIPTION, _ARRAYS = "model.json", "arrays.npz"
_STEPS = {
    "encode": TableEncoder,
    "quantiles": Quantiles,
    "preprocess": Preprocessor,
    "model": RandomFeatureRegressor | RandomFeatureClassifier,
}
# What JSON, ZIP and NumPy raise on bytes that they cannot read.
_DAMAGE = (
    ValueError,
    LookupError,
    TypeError,
    RuntimeError,
    EOFError,
    FileNotFoundError,
    zipfile.BadZipFile,
    zlib.error,
)
Place = str | os.PathLike[str]


def _probe(features: RandomFeatures) -> Array:
    """Compute one fixed sample's features, to show that the seed still draws the same network."""
    p = features.n_features_in_
    return np.asarray(features._features(np.cos(np.arange(p))[None] / np.sqrt(p))[0])


def _checked_steps(model: Any) -> dict[str, Any]:
    """Return the model's steps by name, or refuse a model that the format cannot hold."""
    steps = dict(model.steps) if isinstance(model, Pipeline) else {}
    is_ours = list(steps) == [k for k, kind in _STEPS.items() if isinstance(steps.get(k), kind)]
    if not is_ours or not {"preprocess", "model"} <= steps.keys():
        raise ValueError("Only the pipeline of a recommendation can be saved. Pickle any other.")
    check_is_fitted(steps["model"])
    if not isinstance(steps["model"].sigma, str):
        raise ValueError("A saved model holds no code, so no Activation of your own. Pickle it.")
    if getattr(steps["model"], "loss", "squared") != "squared":
        raise ValueError("Only a model with the squared loss can be saved. Pickle any other.")
    check_preprocess(steps["preprocess"].preprocess)
    return steps


def check_preprocess(preprocess: str) -> None:
    if preprocess == "separate":
        raise ValueError(
            f"With {checks.argument('preprocess', preprocess)}, a row's prediction depends on the "
            "rows beside it, so the model cannot be saved. Use 'center'."
        )


def _contents(model: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return what goes into ``model.json``, and what goes into ``arrays.npz``."""
    steps = _checked_steps(model)
    network, preprocessor, first = steps["model"], steps["preprocess"], model[0]
    described = {
        "format": FORMAT,
        "format_version": FORMAT_VERSION,
        "rmt_dask_version": __version__,
        "about": getattr(model, "about_", {}),
        "inputs": [*first.feature_names_in_] if hasattr(first, "feature_names_in_") else None,
        "columns": [*map(asdict, first.encoding_.columns)] if "encode" in steps else None,
        "preprocess": preprocessor.get_params(),
        "network": {
            "sigma": network.sigma,
            "n": len(network.features_.components_),
            "gamma": float(network.gamma_),
            "seed": int(network.features_.seed),
            "weights": network.weights,
            "fit_intercept": bool(network.fit_intercept),
            "center_targets": bool(network.center_targets),
        },
        "classes": network.classes_.tolist() if hasattr(network, "classes_") else None,
    }
    transform, width = preprocessor.map_, preprocessor.n_features_in_
    has_classes, calibration = hasattr(network, "classes_"), network._calibration
    misses = (None, None, None) if has_classes else calibration.misses
    arrays = {
        "quantiles": steps["quantiles"].quantiles_ if "quantiles" in steps else None,
        "mean": transform.mean + np.zeros(width),
        "gain": transform.gain + np.zeros(width),
        "projection": transform.projection,
        "scale": transform.scale,
        "probe": _probe(network.features_),
        "coefficients": network.coef_,
        "intercept": network.intercept_,
        "misses": misses[0],
        "miss_weights": misses[1],
        "miss_units": misses[2],
        "slopes": calibration.slopes if has_classes else None,
    }
    return described, {name: values for name, values in arrays.items() if values is not None}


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


def save_model(model: Pipeline, path: Place, *, overwrite: bool = False) -> None:
    """Store a fitted model in a folder that holds no code, and that later releases can open.

    Parameters
    ----------
    model : sklearn.pipeline.Pipeline
        What ``Recommendation.fit`` gives, or a fitted ``Recommendation.estimator``.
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
    (described, arrays), path = _contents(model), Path(path).expanduser()
    check_free(path, overwrite)
    try:
        text = json.dumps(described, indent=1, allow_nan=False, ensure_ascii=False)
    except TypeError as error:
        raise ValueError(f"Class labels must be text, numbers or booleans: {error}.") from None
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        new = Path(folder, "new")
        new.mkdir()
        (new / _DESCRIPTION).write_text(text + "\n", "utf-8")
        np.savez(new / _ARRAYS, **arrays)
        old = Path(folder, "old")
        try:
            if path.exists():
                path.rename(old)
            new.rename(path)
        finally:
            if old.exists() and not path.exists():  # or it would go with the temporary folder
                old.rename(path)


def _network(described: dict[str, Any], arrays: dict[str, Array], p: int) -> Any:
    """Draw the saved network again, and give it its readout and its calibration."""
    settings, classes = described["network"], described["classes"]
    network = (RandomFeatureRegressor if classes is None else RandomFeatureClassifier)(**settings)
    features = RandomFeatures(**{k: settings[k] for k in ("sigma", "n", "seed", "weights")})
    network.features_, network.n_features_in_ = features.fit(np.zeros((1, p))), p
    if not np.allclose(_probe(features), arrays["probe"], rtol=1e-6, atol=1e-9):
        raise ValueError("its settings do not give the network that was trained")
    network.coef_, network.intercept_ = arrays["coefficients"], arrays["intercept"][()]
    network.gamma_, network._calibration = settings["gamma"], Calibration()
    network._seen = None  # A saved model holds no samples.
    if classes is not None:
        network.classes_, network._calibration.slopes = np.array(classes), arrays["slopes"]
    else:
        network._calibration.misses = (
            arrays["misses"],
            arrays["miss_weights"],
            int(arrays["miss_units"]),
        )
    return network


def _restored(
    described: dict[str, Any], columns: tuple[Column, ...] | None, arrays: dict[str, Array]
) -> TablePipeline:
    """Build the fitted pipeline from a checked description and its arrays."""
    steps, width = list[tuple[str, Any]](), len(arrays["mean"])
    if columns is not None:
        encoder = TableEncoder({c.name: c.date_format for c in columns if c.date_format} or None)
        encoder.encoding_ = Encoding(columns)
        steps.append(("encode", encoder))
    if "quantiles" in arrays:
        ranks = Quantiles().fit(arrays["quantiles"])
        ranks.quantiles_ = arrays["quantiles"]
        steps.append(("quantiles", ranks))
    preprocessor, projection = Preprocessor(**described["preprocess"]), arrays.get("projection")
    preprocessor.map_ = Transform(
        arrays["mean"], arrays["gain"], projection, float(arrays["scale"])
    )
    preprocessor.n_features_in_ = width
    network = _network(described, arrays, width if projection is None else projection.shape[1])
    model = TablePipeline([*steps, ("preprocess", preprocessor), ("model", network)])
    inputs = described["inputs"]
    if inputs is not None:
        model[0].feature_names_in_, model[0].n_features_in_ = np.array(inputs, object), len(inputs)
    for _, step in model.steps[:-1]:  # the later ones know no names, whatever the global setting
        step.set_output(transform="default")
    model.about_ = described["about"]
    return model


def load_model(path: Place) -> Pipeline:
    """Open what ``rmt-dask fit`` or ``save_model`` stored. No code from the folder is run.

    Parameters
    ----------
    path : str or path
        The model's folder.

    Returns
    -------
    sklearn.pipeline.Pipeline
        Fitted, with ``predict``, and ``predict_interval`` or ``predict_proba``. It takes a frame
        with the training columns, in any order. ``about_`` has its targets and its errors.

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
        described = json.loads((path / _DESCRIPTION).read_text("utf-8-sig"))
        if described["format"] != FORMAT:
            raise ValueError(f"its format is {described['format']!r}")
        if described["format_version"] <= FORMAT_VERSION:
            description = checked_description(described)
            arrays = checked_arrays(path / _ARRAYS, description)
            return _restored(described, description.columns, arrays)
    except _DAMAGE as error:
        fault = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"The model at {path} is damaged: {fault}") from None
    raise ValueError(
        f"The model at {path} has format_version {described['format_version']}, from a newer "
        f"rmt_dask. This release knows format {FORMAT_VERSION}: upgrade it."
    )
