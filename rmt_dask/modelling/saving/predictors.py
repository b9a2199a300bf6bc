"""The entries of the regressors and of the classifier."""

from typing import Any

import numpy as np
from pydantic import Field, StrictBool

from ... import checks
from ...linalg.arrays import Array
from ...models import kernels
from ...models.losses import LOSSES
from ...readouts.kernel_ridge import Affine
from ..estimators.classifier import RandomFeatureClassifier
from ..estimators.echo_state import EchoStateRegressor
from ..estimators.features import RandomFeatureRegressor
from ..estimators.kernel import KernelRidgeRegressor
from ..estimators.transformers import RandomFeatures
from . import calibration
from .entry import Contents, Count, Entry, Expected, Schema
from .probes import check_probe, probe_input
from .transformers import check_seed
from .values import Vector

_PROBED_SAMPLES = 8  # of a kernel's training set


class _RegressionState(Schema):
    outputs: Count | None  # the columns of y, or None if it was a vector

    @property
    def target_shape(self) -> tuple[int, ...]:
        """Return the shape of one sample's target."""
        return () if self.outputs is None else (self.outputs,)


def _outputs(regressor: Any) -> int | None:
    return len(regressor.intercept_) if np.ndim(regressor.intercept_) else None


def _stored_readout(model: Any) -> dict[str, Array]:
    return {"coefficients": model.coef_, "intercept": model.intercept_}


def _readout_shapes(model: Any, target_shape: tuple[int, ...]) -> dict[str, Expected]:
    n = checks.size("n", model.n)
    return {"coefficients": Expected((*target_shape, n)), "intercept": Expected(target_shape)}


def _restore_readout(model: Any, contents: Contents[Any]) -> None:
    model.coef_ = contents.arrays["coefficients"]
    model.intercept_ = contents.arrays["intercept"][()]  # a number, if y was a vector
    model.gamma_ = contents.state.gamma


def _restore_network(model: Any, contents: Contents[Any]) -> None:
    """Restore what the regressor and the classifier on random features share."""
    features = contents.children["features"]
    check_seed(model, features.seed)
    for name in ("sigma", "n", "weights", "n_features_in_"):
        if getattr(model, name) != getattr(features, name):
            raise ValueError(f"its {name} is not that of the network that was trained")
    _restore_readout(model, contents)
    model.features_, model._calibration = features, calibration.restored(contents.arrays)
    model._seen = None  # A saved model holds no samples.


class _RegressorState(_RegressionState):
    gamma: float = Field(ge=0, strict=True)
    held_out: int = Field(ge=0, strict=True)  # how many residuals give the intervals


def _store_regressor(model: RandomFeatureRegressor) -> Contents[_RegressorState]:
    misses = calibration.stored_misses(model._calibration)
    state = _RegressorState(
        outputs=_outputs(model), gamma=model.gamma_, held_out=len(misses.get("misses", ()))
    )
    return Contents(state, _stored_readout(model) | misses, {"features": model.features_})


def _regressor_shapes(model: RandomFeatureRegressor, state: _RegressorState) -> dict[str, Expected]:
    misses = calibration.misses_shapes(state.held_out, state.outputs or 1)
    return _readout_shapes(model, state.target_shape) | misses


REGRESSOR = Entry(
    estimator=RandomFeatureRegressor,
    state=_RegressorState,
    store=_store_regressor,
    shapes=_regressor_shapes,
    restore=_restore_network,
    children=lambda state: {"features": RandomFeatures},
)


class _ClassifierState(Schema):
    classes: Vector
    gamma: float = Field(ge=0, strict=True)
    calibrated: StrictBool


def _store_classifier(model: RandomFeatureClassifier) -> Contents[_ClassifierState]:
    slopes = calibration.stored_slopes(model._calibration)
    state = _ClassifierState(
        classes=Vector.of(model.classes_), gamma=model.gamma_, calibrated=bool(slopes)
    )
    return Contents(state, _stored_readout(model) | slopes, {"features": model.features_})


def _classifier_shapes(
    model: RandomFeatureClassifier, state: _ClassifierState
) -> dict[str, Expected]:
    labels = state.classes.array().tolist()  # as their type has them
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise ValueError("its classes are not two or more distinct labels")
    loss = checks.choice("loss", model.loss, ["squared", *LOSSES])
    if state.calibrated and loss != "squared":
        raise ValueError("its loss is not the one that it was trained with")
    shapes = _readout_shapes(model, (len(labels) if len(labels) > 2 else 1,))
    return shapes | calibration.slopes_shapes() if state.calibrated else shapes


def _restore_classifier(
    model: RandomFeatureClassifier, contents: Contents[_ClassifierState]
) -> None:
    _restore_network(model, contents)
    model.classes_ = contents.state.classes.array()


CLASSIFIER = Entry(
    estimator=RandomFeatureClassifier,
    state=_ClassifierState,
    store=_store_classifier,
    shapes=_classifier_shapes,
    restore=_restore_classifier,
    children=lambda state: {"features": RandomFeatures},
)


class _KernelState(_RegressionState):
    samples: Count
    ridge: float = Field(ge=0, strict=True)
    held_out: int = Field(ge=0, strict=True)


def _kernel_probe(model: KernelRidgeRegressor) -> Array:
    return model._kernel.matrix(model.X_fit_[:_PROBED_SAMPLES])


def _store_kernel(model: KernelRidgeRegressor) -> Contents[_KernelState]:
    misses = calibration.stored_misses(model._calibration)
    arrays = {
        "samples": model.X_fit_,
        "dual_coefficients": model.dual_coef_,
        "predicting_duals": model._duals,
        "intercept": model.intercept_,
        "probe": _kernel_probe(model),
    }
    if model._affine is not None:
        arrays |= {"trend": model._trend, "centre": model._affine._centre}
    state = _KernelState(
        outputs=_outputs(model),
        samples=len(model.X_fit_),
        ridge=model.ridge_,
        held_out=len(misses.get("misses", ())),
    )
    return Contents(state, arrays | misses)


def _kernel_shapes(model: KernelRidgeRegressor, state: _KernelState) -> dict[str, Expected]:
    T, p, probed = state.samples, model.n_features_in_, min(state.samples, _PROBED_SAMPLES)
    shapes = {
        "samples": Expected((T, p)),
        "dual_coefficients": Expected((T, *state.target_shape)),
        "predicting_duals": Expected((T, *state.target_shape)),
        "intercept": Expected(state.target_shape),
        "probe": Expected((probed, probed)),
    }
    slopes = p if kernels.kernel(model.kernel).affine else 0
    if slopes or model.fit_intercept:
        shapes["trend"] = Expected((1 + slopes, *state.target_shape))
        shapes["centre"] = Expected((slopes,))
    return shapes | calibration.misses_shapes(state.held_out, state.outputs or 1)


def _restore_kernel(model: KernelRidgeRegressor, contents: Contents[_KernelState]) -> None:
    arrays, state = contents.arrays, contents.state
    model._kernel, model.X_fit_ = kernels.kernel(model.kernel), arrays["samples"]
    check_probe("kernel", _kernel_probe(model), arrays["probe"])
    model.dual_coef_, model._duals = arrays["dual_coefficients"], arrays["predicting_duals"]
    # To predict, the affine term needs only the samples' mean. So one sample there stands for all.
    model._affine = Affine(arrays["centre"][None]) if "centre" in arrays else None
    model._trend = arrays.get("trend", np.zeros((1, *state.target_shape)))
    model.intercept_ = arrays["intercept"][()]
    model.ridge_, model._calibration = state.ridge, calibration.restored(arrays)


KERNEL_RIDGE = Entry(
    estimator=KernelRidgeRegressor,
    state=_KernelState,
    store=_store_kernel,
    shapes=_kernel_shapes,
    restore=_restore_kernel,
)


class _EchoState(_RegressionState):
    gamma: float = Field(ge=0, strict=True)


def _echo_probe(model: EchoStateRegressor) -> Array:
    """Take one step beyond the training steps, which shows the activation and the leak."""
    (strip,) = model._strips(probe_input(model.n_features_in_)[None], model.state_)
    return np.asarray(strip[0])


def _store_echo(model: EchoStateRegressor) -> Contents[_EchoState]:
    # Unlike a network's W, these weights are stored: a small file could ask for n² of them.
    arrays = {
        "recurrent_weights": model.recurrent_weights_,
        "input_weights": model.input_weights_,
        "biases": model.biases_,
        "state": model.state_,
        "probe": _echo_probe(model),
    }
    state = _EchoState(outputs=_outputs(model), gamma=model.gamma_)
    return Contents(state, _stored_readout(model) | arrays)


def _echo_shapes(model: EchoStateRegressor, state: _EchoState) -> dict[str, Expected]:
    n = checks.size("n", model.n)
    return _readout_shapes(model, state.target_shape) | {
        "recurrent_weights": Expected((n, n)),
        "input_weights": Expected((n, model.n_features_in_)),
        "biases": Expected((n,)),
        "state": Expected((n,)),
        "probe": Expected((n,)),
    }


def _restore_echo(model: EchoStateRegressor, contents: Contents[_EchoState]) -> None:
    arrays = contents.arrays
    model._reservoir = model._described_reservoir()
    model.recurrent_weights_ = arrays["recurrent_weights"]
    model.input_weights_ = arrays["input_weights"]
    model.biases_, model.state_ = arrays["biases"], arrays["state"]
    check_probe("reservoir", _echo_probe(model), arrays["probe"])
    _restore_readout(model, contents)


ECHO_STATE = Entry(
    estimator=EchoStateRegressor,
    state=_EchoState,
    store=_store_echo,
    shapes=_echo_shapes,
    restore=_restore_echo,
)
