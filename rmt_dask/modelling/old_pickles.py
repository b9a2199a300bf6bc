"""Opening the pickles of releases 0.1 and 0.2, whose private names and attributes have changed.

All that the package knows of those pickles is here. The old names are a closed list: whatever an
estimator, a data set or a recommendation could hold. When one moves, change its right-hand side.
"""

import copy
import math
import os
import pickle
import pkgutil
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
from joblib import numpy_pickle

from ..datasets.data import Data
from ..datasets.sources.teacher import _InputCovariance
from .estimators.features import RandomFeatureRidge
from .estimators.intervals import Calibration, NoHeldOutError
from .estimators.kept_samples import KeptSamples
from .estimators.readout import TrainingSummary

_PACKAGE = "rmt_dask."
# Each name of release 0.2, and what it is called today.
TODAYS_NAMES = {
    "analysis.recommendation.Recommendation": (
        "modelling.recommending.recommendation.Recommendation"
    ),
    "datasets._data.Arrays": "datasets.data.Arrays",
    "datasets._data.Data": "datasets.data.Data",
    "datasets._data.Recipe": "datasets.specification.DataSpecification",
    "datasets._encoding.Column": "datasets.tables.encoding.Column",
    "datasets._encoding.Encoding": "datasets.tables.encoding.Encoding",
    "datasets._frames.EncodedTable": "datasets.tables.encoding.EncodedTable",
    "datasets._layers.InnerLayer": "datasets.layers.InnerLayer",
    "datasets._mixture._Mixture": "datasets.sources.mixture._Mixture",
    "datasets._mixture._opposite_means": "datasets.sources.mixture._opposite_means",
    "datasets._mixture._swapped_covariances": "datasets.sources.mixture._swapped_covariances",
    "datasets._preprocess.Transform": "datasets.preprocessing.Transform",
    "datasets._report.Report": "datasets.report.Report",
    "datasets._sampling.Sampling": "datasets.sources.sampling.Sampling",
    "datasets._series.Series": "datasets.time_series.Series",
    "datasets._table.Side": "datasets.sources.table.Side",
    "datasets._table.Table": "datasets.sources.table.Table",
    "datasets._teacher._Covariance": "datasets.sources.teacher._InputCovariance",
    "datasets._teacher._Teacher": "datasets.sources.teacher._Teacher",
    "estimators.classifier.RandomFeatureClassifier": (
        "modelling.estimators.classifier.RandomFeatureClassifier"
    ),
    "estimators.echo_state.EchoStateRegressor": (
        "modelling.estimators.echo_state.EchoStateRegressor"
    ),
    "estimators.features.RandomFeatureRegressor": (
        "modelling.estimators.features.RandomFeatureRegressor"
    ),
    "estimators.intervals.Calibration": "modelling.estimators.intervals.Calibration",
    "estimators.kernel.KernelRidgeRegressor": "modelling.estimators.kernel.KernelRidgeRegressor",
    "estimators.kernel._left_out": "modelling.estimators.kernel._left_out",
    "estimators.readout.Seen": "modelling.estimators.readout.TrainingSummary",
    "estimators.readout._held_out": "modelling.estimators.readout._held_out",
    "estimators.tables.Model": "modelling.estimators.tables.TablePipeline",
    "estimators.tables.Quantiles": "modelling.estimators.tables.Quantiles",
    "estimators.tables.TableEncoder": "modelling.estimators.tables.TableEncoder",
    "estimators.transformers.Preprocessor": "modelling.estimators.transformers.Preprocessor",
    "estimators.transformers.RandomFeatures": "modelling.estimators.transformers.RandomFeatures",
    "estimators.witnesses.Witnesses": "modelling.estimators.kept_samples.KeptSamples",
    "models.activations.Activation": "models.activations.Activation",
    "models.activations.Sigma": "models.activations.Sigma",
    "models.expected.gaussian": "models.expected.closed_forms.gaussian",
    "models.expected.laplacian": "models.expected.closed_forms.laplacian",
    "models.features.FeatureMap": "models.features.FeatureMap",
    "models.kernels.Covariance": "models.kernels.Covariance",
    "models.kernels.Kernel": "models.kernels.Kernel",
    "models.kernels._call_own": "models.kernels._call_own",
    "models.kernels._polynomial": "models.kernels._polynomial",
    "models.kernels._thin_plate": "models.kernels._thin_plate",
    "models.reservoir.Reservoir": "models.reservoir.Reservoir",
    "models.weights.Network": "models.weights.Network",
    "models.weights.PairedNetwork": "models.weights.PairedNetwork",
    "models.weights.WeightLaw": "models.weights.WeightLaw",
    "models.weights._skewed": "models.weights._skewed",
    "models.weights._student": "models.weights._student",
    "models.weights._uniform": "models.weights._uniform",
    "numerics.held_out.HeldOut": "readouts.held_out.HeldOut",
    "numerics.held_out.Rows": "readouts.held_out.LeftOutRows",
    "numerics.kernel_ridge.Affine": "readouts.kernel_ridge.Affine",
    "numerics.lanczos.IterativeOptions": "linalg.krylov.lanczos.IterativeOptions",
    "numerics.streams.normal": "linalg.streams.normal",
    "numerics.streams.signs": "linalg.streams.signs",
}
# The modules of release 0.1 that 0.2 had already moved, and where it had their contents.
_MOVED_BY_0_2 = {
    "datasets._synthetic": ("datasets._teacher", "datasets._mixture"),
    "estimators.features": ("estimators.classifier",),
    "numerics.activations": ("models.activations",),
    "numerics.expected": ("models.expected",),
    "numerics.kernels": ("models.kernels",),
    "numerics.weights": ("models.weights",),
}


def _refuse_to_calibrate() -> NoReturn:
    raise NoHeldOutError("A model of release 0.1 has no held-out predictions. Fit it again.")


# The attributes that an old object may lack, by today's name of its class or of a base class.
_ADDED_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "RandomFeatureRidge": {"random_state": None, "_calibration": Calibration(_refuse_to_calibrate)},
    "RandomFeatureClassifier": {"class_weight": None, "loss": "squared"},
    "KernelRidgeRegressor": {"_calibration": Calibration(_refuse_to_calibrate)},
    "Preprocessor": {"keep_indicators": False},
    "RandomFeatures": {"random_state": None},
    "Recommendation": {
        "transform": "none",
        "error_stderr": math.nan,
        "metrics": {},
        "metrics_stderr": {},
        "simulated_error": math.nan,
        "linear_error": math.nan,
        "linear_metrics": {},
        "linear_metrics_stderr": {},
        "notes": (),
        "_held_out": None,
        "_dependent": 0,
    },
}


def _summary_of_0_1(T: int, X: Any, Y: Any, root: Any) -> TrainingSummary:
    """Release 0.1 had no weights, and kept no samples to leave out once it had a root."""
    weights = np.ones(len(X))
    kept = KeptSamples.of(X, Y, weights, None) if root is None else None
    return TrainingSummary(T, X, Y, root, weights, kept)


def _bare_column(kind: str, values: Any, date_format: str | None = None) -> Any:
    """Release 0.2 wrapped each typed column in a record."""
    return values


# Named tuples that have gone, and the function of their fields that takes the place of each.
_REPLACED_TUPLES: dict[str, Callable[..., Any]] = {
    "estimators.features._Seen": _summary_of_0_1,
    "datasets._cells.Typed": _bare_column,
    "datasets._teacher._Inputs": lambda root, power: {"_root": root, "_power": power},
}


def _complete(restored: Any) -> None:
    """Give an object that was just unpickled the attributes that its release did not have."""
    for cls in type(restored).__mro__:
        if cls.__module__.startswith(_PACKAGE):
            for name, value in _ADDED_ATTRIBUTES.get(cls.__name__, {}).items():
                vars(restored).setdefault(name, copy.copy(value))
    if isinstance(restored, _InputCovariance):
        vars(restored).update(vars(restored).pop("_given", {}))
    if isinstance(restored, Data) and "_recipe" in vars(restored):
        restored._spec = vars(restored).pop("_recipe")
    if isinstance(restored, RandomFeatureRidge):
        seen = getattr(restored, "_seen", None)
        if seen is not None and seen.weights is None:  # as 0.2 marked that it held no samples
            seen = seen._replace(weights=np.ones(len(seen.X)))
        restored._seen = seen


class _Unpickler(numpy_pickle.NumpyUnpickler):
    """Extends joblib's unpickler, which reads plain pickles as well as joblib's own files."""

    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith(_PACKAGE):
            return super().find_class(module, name)
        old_module = module.removeprefix(_PACKAGE)
        replacement = _REPLACED_TUPLES.get(f"{old_module}.{name}")
        if replacement is not None:  # A pickle makes a named tuple by calling its ``__new__``.
            return type(name, (), {"__new__": lambda cls, *fields: replacement(*fields)})
        for home in (old_module, *_MOVED_BY_0_2.get(old_module, ())):
            if f"{home}.{name}" in TODAYS_NAMES:
                return pkgutil.resolve_name(_PACKAGE + TODAYS_NAMES[f"{home}.{name}"])
        try:
            return super().find_class(module, name)
        except (ImportError, AttributeError):
            raise pickle.UnpicklingError(
                f"{self.filename} holds a {module}.{name}, which this release lacks. Only the "
                "estimators, data sets and recommendations of releases 0.1 and 0.2 carry over. "
                "Open the file with the release that wrote it."
            ) from None

    def load_build(self) -> None:
        """Set an object's state as usual, and then complete the object."""
        super().load_build()
        _complete(self.stack[-1])

    dispatch = numpy_pickle.NumpyUnpickler.dispatch | {pickle.BUILD[0]: load_build}


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Open a pickle of estimators, data sets or recommendations that release 0.1 or 0.2 wrote.

    From release 0.3 on, a pickle holds only for its own release, and ``save_model`` is the way to
    keep a model. Like any pickle, the file can run code, so open only those that you trust.

    Parameters
    ----------
    path : path
        A file that ``pickle.dump`` or ``joblib.dump`` wrote, compressed or not.

    Returns
    -------
    object
        What was pickled, with today's classes.

    Examples
    --------
    >>> import pathlib, pickle, tempfile
    >>> import rmt_dask as rmt
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "model.pkl")
    ...     _ = path.write_bytes(pickle.dumps(rmt.RandomFeatureRegressor(n=64)))
    ...     rmt.load_pickle(path).n
    64
    """
    name = os.path.expanduser(path)
    # joblib.load takes no unpickler, so these are its steps. The second undoes any compression.
    with (
        open(name, "rb") as file,
        numpy_pickle._validate_fileobject_and_memmap(file, name) as (stream, _),
    ):
        return _Unpickler(name, stream, ensure_native_byte_order=True).load()
