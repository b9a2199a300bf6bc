"""Random feature regression, by theory and by simulation, as lazy labelled sweeps.

The public interface is the names in ``__all__`` and in ``datasets.__all__``. Every other module
is private. Names load on first use, so that the command line starts without Dask.
"""

import importlib
from typing import TYPE_CHECKING, Any

from ._version import __version__
from .results import accessor as _accessor  # noqa: F401  (registers ds.rmt)

if TYPE_CHECKING:
    from . import datasets as datasets
    from .cautions import TheoryWarning as TheoryWarning
    from .datasets.report import DataWarning as DataWarning
    from .execution.errors import ClusterError as ClusterError
    from .linalg.krylov.lanczos import IterativeOptions as IterativeOptions
    from .modelling.estimators.classifier import RandomFeatureClassifier as RandomFeatureClassifier
    from .modelling.estimators.echo_state import EchoStateRegressor as EchoStateRegressor
    from .modelling.estimators.features import RandomFeatureRegressor as RandomFeatureRegressor
    from .modelling.estimators.kernel import KernelRidgeRegressor as KernelRidgeRegressor
    from .modelling.estimators.tables import TableEncoder as TableEncoder
    from .modelling.estimators.transformers import Preprocessor as Preprocessor
    from .modelling.estimators.transformers import RandomFeatures as RandomFeatures
    from .modelling.old_pickles import load_pickle as load_pickle
    from .modelling.recommending.choosing import recommend as recommend
    from .modelling.recommending.recommendation import Recommendation as Recommendation
    from .modelling.saving import load_model as load_model
    from .modelling.saving import save_model as save_model
    from .modelling.tables.estimators import TableClassifier as TableClassifier
    from .modelling.tables.estimators import TableRegressor as TableRegressor
    from .modelling.tables.report import TableReport as TableReport
    from .models.activations import Activation as Activation
    from .models.kernels import Kernel as Kernel
    from .models.metrics import Metric as Metric
    from .models.populations.population import Population as Population
    from .models.weights import random_weights as random_weights
    from .results.matrices import feature_matrix as feature_matrix
    from .results.matrices import kernel_matrix as kernel_matrix
    from .results.resolvent import Resolvent as Resolvent
    from .store.access.errors import StoreError as StoreError
    from .sweeps.planning.plan import Plan as Plan
    from .sweeps.running.future import SweepFuture as SweepFuture
    from .sweeps.running.outcome import SweepError as SweepError
    from .sweeps.studies.features import Sweep as Sweep
    from .sweeps.studies.forecast import ForecastSweep as ForecastSweep
    from .sweeps.studies.kernel import KernelSweep as KernelSweep
    from .sweeps.studies.population import PopulationSweep as PopulationSweep
    from .sweeps.studies.reservoir import ReservoirSweep as ReservoirSweep
    from .sweeps.studies.spectrum import SpectrumSweep as SpectrumSweep

_HOMES = {
    "Activation": "models.activations",
    "ClusterError": "execution.errors",
    "DataWarning": "datasets.report",
    "EchoStateRegressor": "modelling.estimators.echo_state",
    "ForecastSweep": "sweeps.studies.forecast",
    "IterativeOptions": "linalg.krylov.lanczos",
    "Kernel": "models.kernels",
    "KernelSweep": "sweeps.studies.kernel",
    "Plan": "sweeps.planning.plan",
    "Metric": "models.metrics",
    "Population": "models.populations.population",
    "PopulationSweep": "sweeps.studies.population",
    "KernelRidgeRegressor": "modelling.estimators.kernel",
    "Preprocessor": "modelling.estimators.transformers",
    "RandomFeatureClassifier": "modelling.estimators.classifier",
    "RandomFeatureRegressor": "modelling.estimators.features",
    "RandomFeatures": "modelling.estimators.transformers",
    "Recommendation": "modelling.recommending.recommendation",
    "ReservoirSweep": "sweeps.studies.reservoir",
    "Resolvent": "results.resolvent",
    "recommend": "modelling.recommending.choosing",
    "SpectrumSweep": "sweeps.studies.spectrum",
    "StoreError": "store.access.errors",
    "Sweep": "sweeps.studies.features",
    "SweepError": "sweeps.running.outcome",
    "SweepFuture": "sweeps.running.future",
    "TableEncoder": "modelling.estimators.tables",
    "TableClassifier": "modelling.tables.estimators",
    "TableRegressor": "modelling.tables.estimators",
    "TableReport": "modelling.tables.report",
    "TheoryWarning": "cautions",
    "feature_matrix": "results.matrices",
    "kernel_matrix": "results.matrices",
    "load_model": "modelling.saving",
    "load_pickle": "modelling.old_pickles",
    "random_weights": "models.weights",
    "save_model": "modelling.saving",
}
__all__ = ["__version__", "datasets"]
__all__ += list(_HOMES)


def __dir__() -> list[str]:
    return sorted(__all__)


if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name == "datasets":
            return importlib.import_module(".datasets", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f".{_HOMES[name]}", __name__), name)
