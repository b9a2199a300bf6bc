"""Gaussian inputs, and a target that is a function of one direction."""

import copy
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ... import checks
from ...linalg import streams
from ...linalg.arrays import Array, Rows
from ...linalg.streams import Stream
from ...models import activations, labels
from ...models.activations import Activation
from ...models.populations.population import POWER_LAW, check_power_law, nonnegative
from ..data import Data
from ..source import Source, Split
from ..specification import DataSpecification
from .generated import TEST_SIZE, checked_test_size, covariance_root, draws, times_root
from .hashing import content_hash

_NOISE = 0.1


class _InputCovariance:
    """A user's ``covariance`` and ``power``: a power law in any dimension, or arrays."""

    def __init__(self, covariance: Any, power: Any) -> None:
        self.exponents: dict[str, float] = {}
        self.dimension: int | None = None
        if isinstance(covariance, str):
            if power is not None:
                raise ValueError("power contradicts a power law's source. Leave it out.")
            self.exponents = labels.parse("covariance", covariance, {"power_law": POWER_LAW})[1]
            check_power_law(**self.exponents)
            self.identity: Any = labels.spell("power_law", self.exponents)
            return
        given = checks.unmasked(covariance)
        is_square = given.ndim == 2 and given.shape[0] == given.shape[1]
        if given.dtype.kind not in "iuf" or not given.size or not (given.ndim == 1 or is_square):
            raise ValueError(
                f"covariance={checks.shown(covariance)} is not known. Give one variance for each "
                "axis, a matrix, or a label such as 'power_law(capacity=1.5, source=0.5)'."
            )
        self.dimension, energy = len(given), None
        self.identity = [content_hash("covariance", np.atleast_2d(given))]
        if not given.any():
            raise ValueError("covariance is all zeros. Give some positive variances.")
        if power is not None:
            energy = nonnegative("power", power, len(given))
            if is_square or not energy.any() or (energy[given == 0] > 0).any():
                raise ValueError(
                    "power needs a covariance that is a list of variances. It must be positive on "
                    "some axis, and zero where the variance is."
                )
            self.identity.append(content_hash("power", energy[None]))
        self._root = covariance_root("covariance", given.astype(np.float64))
        self._power = energy

    def root(self, p: int) -> Array:
        """Return the root of the covariance in dimension p: a matrix, or its diagonal."""
        if not self.exponents:
            return self._root
        return np.arange(1.0, p + 1) ** (-self.exponents["capacity"] / 2)

    def power(self, p: int) -> Array | None:
        """Return the target's energy along each axis, if that is fixed."""
        if not self.exponents:
            return self._power
        capacity, source = self.exponents["capacity"], self.exponents["source"]
        return np.arange(1.0, p + 1) ** -(1 + 2 * source * capacity)

    def __dask_tokenize__(self) -> Any:
        return self.identity


class _Teacher(Source):
    _covariance: _InputCovariance | None = None

    def __init__(
        self,
        function: Any,
        noise: float,
        outputs: int,
        task: str,
        covariance: _InputCovariance | None,
        test_size: int,
    ) -> None:
        self.test_size = checked_test_size(test_size)
        self._function = activations.fixed_function(function, "function")
        self._noise, self.outputs = checks.real("noise", noise, 0), checks.whole("outputs", outputs)
        if covariance:
            self._covariance, self.dimension = covariance, covariance.dimension
        if checks.choice("task", task, ("regression", "classification")) == "classification":
            if self.outputs > 1:
                raise ValueError(f"outputs={outputs} cannot be two classes. Use outputs=1.")
            self.classes = (-1, 1)

    def _targets(self, Z: Array, noise: Array, seed: int | None) -> Array:
        """Return the targets of white samples Z."""
        # For white samples, the direction is θ times the root of the covariance.
        p = Z.shape[1]
        direction = streams.draw(seed or 0, (Stream.TEACHER,), slice(0, p), self.outputs)
        power = self._covariance.power(p) if self._covariance else None
        if power is not None:
            direction = np.sign(direction) * np.sqrt(power)[:, None]
        elif self._covariance:
            direction = times_root(direction.T, self._covariance.root(p)).T
        Y = (
            self._function(Z @ (direction / np.linalg.norm(direction, axis=0)))
            + self._noise * noise
        )
        return np.where(Y > 0, 1.0, -1.0) if self.classes else np.asarray(Y)

    def _draws(self, split: Split, span: slice, p: int, seed: int | None) -> tuple[Array, Array]:
        draw = draws(split, span, seed)
        return draw(Stream.SAMPLES, self.dimension or p), draw(Stream.NOISE, self.outputs)

    def rows(self, split: Split, span: slice, p: int, seed: int | None) -> Rows:
        Z, noise = self._draws(split, span, p, seed)
        Y = self._targets(Z, noise, seed)
        if self._covariance:
            return times_root(Z, self._covariance.root(Z.shape[1])), Y
        return np.divide(Z, math.sqrt(p), out=Z), Y

    def targets_at(
        self, each: Sequence[Mapping[str, Any]], split: Split, span: slice, p: int, seed: int | None
    ) -> list[Array]:
        drawn = self._draws(split, span, p, seed)
        return [self.with_parameters(values)._targets(*drawn, seed) for values in each]

    def identity(self, digests: Mapping[str, Array]) -> dict[str, Any]:
        settings = {"function": self._function.label, "noise": self._noise, "outputs": self.outputs}
        settings |= {"covariance": self._covariance.identity} if self._covariance else {}
        return {"generator": "teacher", "classes": self.classes and list(self.classes), **settings}

    def _function_parameters(self) -> tuple[dict[str, float], Mapping[str, float]]:
        """Return the parameters of the function, and their defaults."""
        function = self._function
        defaults = (
            activations.PLAIN
            if function.own
            else activations.DEFAULTS[labels.family(function.label)]
        )
        return {**function.parameters, "scale": function.scale}, defaults

    def parameters(self) -> dict[str, bool]:
        (own, defaults), exponents = self._function_parameters(), self._exponents
        return {
            "test_size": self.test_size != TEST_SIZE,
            "noise": self._noise != _NOISE,
            **({} if self.classes else {"outputs": self.outputs != 1}),
            **{f"teacher_{key}": value != defaults[key] for key, value in own.items()},
            **{key: value != POWER_LAW[key] for key, value in exponents.items()},
        }

    @property
    def _exponents(self) -> dict[str, float]:
        return self._covariance.exponents if self._covariance else {}

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        other, function = copy.copy(self), self._function
        other.test_size = values.get("test_size", self.test_size)
        other._noise = checks.real("noise", values.get("noise", self._noise), 0)
        other.outputs = values.get("outputs", self.outputs)
        own = {k: values.get(f"teacher_{k}", v) for k, v in self._function_parameters()[0].items()}
        label = labels.spell(labels.family(function.label), own)
        given = replace(function.own, scale=own["scale"]) if function.own else label
        other._function = activations.fixed_function(given, "function")
        if self._exponents:
            exponents = {key: values.get(key, value) for key, value in self._exponents.items()}
            other._covariance = _InputCovariance(labels.spell("power_law", exponents), None)
        return other

    def described(self) -> dict[str, Any]:
        found: dict[str, Any] = {"function": self._function.label, "noise": self._noise}
        found |= {"outputs": self.outputs} if self.outputs > 1 else {}
        found |= {"covariance": "given"} if self._covariance and not self._exponents else {}
        return found | self._exponents

    def probes(self, p: int) -> dict[str, list[float]]:
        values = self._function.probe()
        return {} if values is None else {"data.function": values}


def teacher(
    function: str | Activation | Callable[[Array], Array] = "linear",
    noise: float = _NOISE,
    *,
    outputs: int = 1,
    test_size: int = TEST_SIZE,
    task: str = "regression",
    data_seed: int = 0,
    preprocess: str = "none",
    reduce: str = "random",
    covariance: Any = None,
    power: Any = None,
) -> Data:
    """Generate x ~ N(0, I/p) and y = function(x·θ) + noise·ξ, for any p and T.

    θ is a random direction, scaled so that x·θ has variance 1, and ξ is standard normal.

    Parameters
    ----------
    function : str, Activation or callable, default "linear"
        An activation or an elementwise NumPy function. It may have no random parts, which rules
        out a ``bias`` and Fourier features.
    noise : float, default 0.1
        The standard deviation of the noise in y.
    outputs : int, default 1
        The number of columns of y. Each has its own θ.
    test_size : int, default 1000
        The number of test samples.
    task : {"regression", "classification"}, default "regression"
        In a classification, which has one output, the classes −1 and 1 are the sign of y.
    data_seed : int, default 0
        Draws θ, the samples and the noise.
    preprocess : {"none", "center", "standardize", "separate"}, default "none"
        ``"center"`` subtracts the training means from X and y, and scales X to mean squared norm
        1. ``"standardize"`` first equalises the columns. ``"separate"`` centres and scales X alone,
        in each set on its own.
    reduce : {"random", "pca"}, default "random"
        How a p below the length of ``covariance`` is reached: by orthonormal random axes, or by
        principal axes. Otherwise the samples are drawn in the dimension that is asked for.
    covariance : str or array-like, optional
        That of x, in place of I/p. A list of variances or a matrix fixes p. The label
        ``"power_law(capacity=1.5, source=0.5)"`` takes the first p modes of
        ``Population.power_law``, for x and for θ. With ``"linear"`` as the function and as a
        sweep's activation, the errors are then those of ``PopulationSweep``.
    power : array-like, optional
        With a list of variances: the share of the variance of x·θ that each axis has. Only the
        signs of θ are then random.

    Returns
    -------
    Data
        Without a T of its own, nor a p unless ``covariance`` fixes it. A sweep must give them.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> rmt.datasets.teacher("tanh").load(p=3, T=5).X.shape
    (5, 3)
    """
    if covariance is None and power is not None:
        raise ValueError("power needs a covariance. Give one variance for each axis.")
    inputs = None if covariance is None else _InputCovariance(covariance, power)
    source = _Teacher(function, noise, outputs, task, inputs, test_size)
    checks.whole("data_seed", data_seed, 0)  # None would mean the order of a file
    return Data(DataSpecification("teacher", source, preprocess, reduce, data_seed))
