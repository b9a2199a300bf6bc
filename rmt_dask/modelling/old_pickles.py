"""Opening the pickles of releases 0.1 and 0.2, which name private modules that have moved."""

import os
import pickle
from typing import Any

_PACKAGE = "rmt_dask."
# Each old module, and where its contents are now.
_MODULES = {
    "analysis.recommendation": "modelling.recommendation",
    "analysis.recommending.choosing": "modelling.recommending.choosing",
    "analysis.recommending.confirmation": "modelling.recommending.confirmation",
    "analysis.recommending.plot": "modelling.recommending.plot",
    "analysis.recommending.scores": "modelling.recommending.scores",
    "analysis.recommending.search": "modelling.recommending.search",
    "analysis.recommending.training": "modelling.recommending.training",
    "analysis.recommending.validation": "modelling.recommending.validation",
    "datasets._containers": "datasets.containers",
    "datasets._data": "datasets.data",
    "datasets._dependence": "datasets.dependence",
    "datasets._encoding": "datasets.tables.encoding",
    "datasets._frames": "datasets.tables.encoding",
    "datasets._generated": "datasets.sources.generated",
    "datasets._hashing": "datasets.sources.hashing",
    "datasets._images": "datasets.images",
    "datasets._kernel": "datasets.precomputed",
    "datasets._layers": "datasets.layers",
    "datasets._mixture": "datasets.sources.mixture",
    "datasets._preprocess": "datasets.preprocessing",
    "datasets._report": "datasets.report",
    "datasets._sampling": "datasets.sources.sampling",
    "datasets._series": "datasets.time_series",
    "datasets._source": "datasets.source",
    "datasets._synthetic": "datasets.sources.teacher",
    "datasets._table": "datasets.sources.table",
    "datasets._teacher": "datasets.sources.teacher",
    "datasets._views": "datasets.sources.views",
    "estimators.classifier": "modelling.estimators.classifier",
    "estimators.echo_state": "modelling.estimators.echo_state",
    "estimators.features": "modelling.estimators.features",
    "estimators.inputs": "modelling.estimators.inputs",
    "estimators.intervals": "modelling.estimators.intervals",
    "estimators.kernel": "modelling.estimators.kernel",
    "estimators.margins": "modelling.estimators.margins",
    "estimators.readout": "modelling.estimators.readout",
    "estimators.saved": "modelling.estimators.saved",
    "estimators.saved_checks": "modelling.estimators.saved_checks",
    "estimators.tables": "modelling.estimators.tables",
    "estimators.transformers": "modelling.estimators.transformers",
    "estimators.witnesses": "modelling.estimators.witnesses",
    "models.expected": "models.expected.closed_forms",
    "models.isotropic": "models.populations.isotropic",
    "models.population": "models.populations.population",
    "numerics.activations": "models.activations",
    "numerics.eigen": "linalg.eigen",
    "numerics.erf": "linalg.erf",
    "numerics.expected": "models.expected.closed_forms",
    "numerics.gram": "readouts.gram",
    "numerics.held_out": "readouts.held_out",
    "numerics.kernel_ridge": "readouts.kernel_ridge",
    "numerics.kernels": "models.kernels",
    "numerics.lanczos": "linalg.krylov.lanczos",
    "numerics.losses": "models.losses",
    "numerics.margins": "readouts.margins",
    "numerics.precision": "linalg.precision",
    "numerics.problem": "models.problem",
    "numerics.quadrature": "models.expected.quadrature",
    "numerics.recurrence": "linalg.recurrence",
    "numerics.streams": "linalg.streams",
    "numerics.weights": "models.weights",
}
# The names that went elsewhere than the rest of their module.
_NAMES = {
    ("numerics.held_out", "Rows"): ("readouts.held_out", "LeftOutRows"),
    ("datasets._synthetic", "_Mixture"): ("datasets.sources.mixture", "_Mixture"),
    ("datasets._synthetic", "_opposite_means"): ("datasets.sources.mixture", "_opposite_means"),
    ("datasets._synthetic", "_swapped_covariances"): (
        "datasets.sources.mixture",
        "_swapped_covariances",
    ),
    ("datasets._cells", "Typed"): ("modelling.old_pickles", "_TypedColumn"),
}


class _TypedColumn:
    """Release 0.2 wrapped each typed column in a record. It unpickles as the bare values."""

    def __new__(cls, kind: str, values: Any, date_format: str | None = None) -> Any:
        return values


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith(_PACKAGE):
            return super().find_class(module, name)
        old = module.removeprefix(_PACKAGE)
        new, name = _NAMES.get((old, name), (_MODULES.get(old, old), name))
        return super().find_class(_PACKAGE + new, name)


def load_pickle(path: str | os.PathLike[str]) -> Any:
    """Open a pickle of estimators or data sets that release 0.1 or 0.2 wrote.

    From release 0.3 on, a pickle holds only for its own release, and ``save_model`` is the way to
    keep a model. Like any pickle, the file can run code, so open only those that you trust.

    Parameters
    ----------
    path : path
        A file that ``pickle.dump`` wrote.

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
    with open(path, "rb") as file:
        return _Unpickler(file).load()
