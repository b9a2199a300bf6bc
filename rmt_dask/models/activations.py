"""The table ``FAMILIES`` gives each activation's random features and expected kernel."""

import math
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from functools import partial

import numpy as np
from scipy import special

from .. import checks
from ..linalg import streams
from ..linalg.arrays import Array, as_array, host, panel_entries, spans
from ..linalg.erf import erf
from ..linalg.pairs import Pairs
from ..linalg.streams import Stream
from . import labels
from .expected import closed_forms, quadrature
from .weights import GAUSSIAN, Network, PairedNetwork, WeightLaw


@dataclass(frozen=True)
class Activation:
    """Wrap your own elementwise NumPy function, under a name that labels its results.

    Its features are ``function(scale·w·x + bias·ξ)``, with one ξ ~ N(0, 1) for each feature. Its
    expected kernel Φ is computed by quadrature.

    Parameters
    ----------
    name : str
        The label, which must not be that of a built-in activation.
    function : callable
        Takes an array of any shape, and returns one real number for each entry. It must be finite
        on the whole real line.
    scale : float, default 1
        The factor on w·x, above zero.
    bias : float, default 0
        The standard deviation of each feature's random bias.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> softsign = rmt.Activation("softsign", lambda t: t / (1 + abs(t)), scale=2)
    >>> rmt.Sweep(rmt.datasets.digits(), ["relu", softsign], 0.1, n=64).grid.sigma.values.tolist()
    ['relu', 'softsign(scale=2)']
    """

    name: str
    function: Callable[[Array], Array]
    _: KW_ONLY
    scale: float = 1.0
    bias: float = 0.0

    def __post_init__(self) -> None:
        labels.check_own("Activation", self.name, self.function, FAMILIES)
        checks.real("scale", self.scale, 0, strict=True)
        checks.real("bias", self.bias, 0)


@dataclass(frozen=True)
class _Definition:
    """A definition is one row of ``FAMILIES``. Only ``function`` is needed.

    The function and the closed forms all take the label's parameters as keywords.
    """

    function: Callable[..., Array]  # σ(t), entry by entry, without changing t
    formula: Callable[..., Array] | None = None  # Φ from a·b, ‖a‖² and ‖b‖², for Gaussian weights
    kernel: Callable[..., Array] | None = None  # Φ from the ``Pairs`` and the weights' law
    defaults: Mapping[str, float] = field(default_factory=dict)  # of the label's own parameters
    any_law: bool = False  # whether ``kernel`` is also exact for the other built-in laws
    degree: int | None = None  # if σ is a polynomial, which bounds the rank of Φ
    in_place: bool = False  # whether the function takes ``out``, as a ufunc does, and so is faster
    draws: bool = False  # whether it has random parts; it then takes the arguments of ``_fourier``
    paired: bool = False  # whether neurons 2j and 2j + 1 share the weights of row j


def _relu(t: Array, out: Array | None = None) -> Array:
    return as_array(np.clip(t, 0.0, np.inf, out=out))  # several times as fast as ``maximum``


def _fourier(
    t: Array, out: Array, network: Network, neurons: slice, length: float | Array
) -> Array:
    phases = 2 * np.pi * network.per_neuron(Stream.PHASES, neurons, streams.uniform)
    np.divide(t, np.asarray(length, t.dtype), out=out)
    out += phases.astype(t.dtype)
    np.cos(out, out=out)
    out *= math.sqrt(2)
    return out


def _laplacian_fourier(
    t: Array, out: Array, network: Network, neurons: slice, length: float
) -> Array:
    radii = np.abs(network.per_neuron(Stream.RADII, neurons))
    return _fourier(t, out, network, neurons, length * radii)


def _paired_fourier(t: Array, out: Array, network: Network, neurons: slice, length: float) -> Array:
    """Return the cosine and then the sine of each frequency."""
    np.divide(t, np.asarray(length, t.dtype), out=out)
    for wave, first in ((np.cos, neurons.start % 2), (np.sin, 1 - neurons.start % 2)):
        wave(out[:, first::2], out=out[:, first::2])
    out *= math.sqrt(2)
    return out


# To add an activation, add one row here, and its label to the table in docs/api.md. For example,
#
#     "celu": _Definition(
#         lambda t, alpha: np.maximum(t, alpha * np.expm1(np.minimum(t, 0) / alpha)),
#         defaults={"alpha": 1.0},
#     ),
#
# makes "celu" and "celu(alpha=2, scale=3)" labels for sweeps, kernels, estimators and the command
# line. Every row gets ``scale`` and ``bias`` for free. Its expected kernel Φ comes from quadrature,
# unless the row names a closed form from expected/closed_forms.py. The tests hold each row's Φ
# against its own features, and the docs' table against this one.
FAMILIES = {
    "relu": _Definition(_relu, closed_forms.leaky_relu, in_place=True),
    "linear": _Definition(
        np.positive, kernel=closed_forms.linear, any_law=True, in_place=True, degree=1
    ),
    "erf": _Definition(erf, closed_forms.erf),
    "cos": _Definition(np.cos, closed_forms.cos, in_place=True),
    "sin": _Definition(np.sin, closed_forms.sin, in_place=True),
    "abs": _Definition(np.abs, closed_forms.absolute, in_place=True),
    "sign": _Definition(np.sign, closed_forms.sign, in_place=True),
    "step": _Definition(lambda t: 1.0 * (t > 0), closed_forms.step),
    "leaky_relu": _Definition(
        lambda t, slope: t * np.where(t > 0, 1.0, slope),
        closed_forms.leaky_relu,
        defaults={"slope": 0.01},
    ),
    "quadratic": _Definition(
        lambda t, a, b, c: (a * t + b) * t + c,
        kernel=closed_forms.quadratic,
        defaults={"a": 1.0, "b": 0.0, "c": 0.0},
        any_law=True,
        degree=2,
    ),
    "tanh": _Definition(np.tanh, in_place=True),
    "sigmoid": _Definition(special.expit, in_place=True),
    "gelu": _Definition(lambda t: t * special.ndtr(t)),
    "softplus": _Definition(lambda t: np.logaddexp(0, t)),
    "silu": _Definition(lambda t: t * special.expit(t)),
    "elu": _Definition(lambda t: np.maximum(t, np.expm1(np.minimum(t, 0)))),
    "fourier": _Definition(
        _fourier, kernel=closed_forms.gaussian, defaults={"length": 1.0}, draws=True
    ),
    "paired_fourier": _Definition(
        _paired_fourier,
        kernel=closed_forms.gaussian,
        defaults={"length": 1.0},
        draws=True,
        paired=True,
    ),
    "laplacian_fourier": _Definition(
        _laplacian_fourier, kernel=closed_forms.laplacian, defaults={"length": 1.0}, draws=True
    ),
}
PLAIN = {"scale": 1.0, "bias": 0.0}
DEFAULTS = {name: {**row.defaults, **PLAIN} for name, row in FAMILIES.items()}


def _call_own(own: Activation, t: Array) -> Array:
    # The function gets a copy because other activations share t, and it may work in place.
    # It is in double precision, which the user may rely on.
    values = np.asarray(own.function(host(t).astype(np.float64)))
    if values.shape != t.shape or values.dtype.kind not in "biuf":
        raise ValueError(
            f"Activation {own.name!r} turned an array of shape {t.shape} into {values.dtype} of "
            f"shape {values.shape}. It must return one real number for each entry."
        )
    if not np.isfinite(values).all():
        raise FloatingPointError(
            f"Activation {own.name!r} is not finite at t={host(t)[~np.isfinite(values)][0]:.6g}. "
            "It must be finite on the whole real line."
        )
    return values.astype(np.float64, copy=False)


@dataclass(frozen=True)
class Sigma:
    """This is an activation with its parameters set. It is built in, or a user's ``own``."""

    label: str
    parameters: Mapping[str, float]
    scale: float
    bias: float
    own: Activation | None = None

    @property
    def _definition(self) -> _Definition:
        if self.own:
            return _Definition(partial(_call_own, self.own))
        return FAMILIES[labels.family(self.label)]

    @property
    def is_elementwise(self) -> bool:
        return not self._definition.draws

    @property
    def is_paired(self) -> bool:
        return self._definition.paired

    def network(self, seed: int, law: WeightLaw, purpose: int = 0) -> Network:
        if self.is_paired:
            return PairedNetwork(seed, law, purpose)
        return Network(seed, law, purpose)

    def argument(self, norm: float) -> float:
        """Return the usual size of the function's argument, for a sample of this norm."""
        return (self.scale * norm + self.bias) / self.parameters.get("length", 1.0)

    def most_modes(self, p: int) -> float:
        """Return a bound on the rank of Φ, for any number of samples of dimension p."""
        if self._definition.degree is None:
            return math.inf
        has_constant = self._definition.degree > 1 or bool(self.bias)
        monomials = math.comb(p + self._definition.degree, self._definition.degree)
        return monomials if has_constant else monomials - 1

    @property
    def has_closed_form(self) -> bool:
        return bool(self._definition.kernel or self._definition.formula)

    def is_exact_for(self, law: WeightLaw) -> bool:
        return law.label == GAUSSIAN.label or (self._definition.any_law and not law.own)

    def __call__(self, t: Array) -> Array:
        """Return σ(scale·t), for an elementwise activation."""
        return self._definition.function(self.scale * t, **self.parameters)

    def unscaled(self, t: Array) -> Array:
        """Return σ(t), for an elementwise activation."""
        return self._definition.function(t, **self.parameters)

    def mean_square(self, variance: float) -> float:
        """Return E σ(t)², for a centred Gaussian t of this variance."""
        formula = self._definition.formula
        if formula is not None:
            return float(formula(*np.full((3, 1), variance), **self.parameters)[0])
        return quadrature.mean_square(self.unscaled, variance)

    def row_formula(self, variances: Array) -> Callable[[Array, int], Array] | None:
        """Return a closed form in place of ``quadrature.kernel_row``, or None."""
        formula = self._definition.formula
        if formula is None:
            return None
        return lambda ab, i: formula(
            ab, variances[i : i + 1], variances[: i + 1], **self.parameters
        )

    def activate(
        self, projections: Array, network: Network, neurons: slice, *, overwrite: bool = False
    ) -> Array:
        """Return the features from XWᵀ, in its precision.

        With ``overwrite`` they take its place.
        """
        t = projections if overwrite else np.empty_like(projections, order="F")
        if self.scale != 1:
            projections = np.multiply(projections, self.scale, out=t)
        if self.bias:
            biases = self.bias * network.per_neuron(Stream.BIASES, neurons)
            projections = np.add(projections, biases.astype(t.dtype), out=t)
        function = self._definition.function
        if not self.is_elementwise:
            return function(projections, t, network, neurons, **self.parameters)
        if self._definition.in_place:
            return function(projections, out=t, **self.parameters)
        # A user's function may cost much for each call, so it gets the whole block.
        width = t.shape[1] if self.own else panel_entries(t) // max(len(t), 1)
        # Only float32 may overflow in silence: those cells are then computed in double.
        with np.errstate(over=None if t.dtype == np.float64 else "ignore"):
            for some in spans(0, t.shape[1], width):
                t[:, some] = function(projections[:, some], **self.parameters)
        return t

    def expected(self, pairs: Pairs, law: WeightLaw) -> Array:
        """Return Φ, for a law of which ``is_exact_for`` is true."""
        definition, pairs = self._definition, pairs.scaled(self.scale, self.bias)
        if definition.kernel:
            return definition.kernel(pairs, law, **self.parameters)
        if definition.formula:
            return pairs.map(partial(definition.formula, **self.parameters))
        function = partial(definition.function, **self.parameters)
        return quadrature.expected_kernel(self.label, function, pairs)

    def probe(self) -> list[float] | None:
        """Return values that identify a user's function, or None for a built-in one."""
        return probe_values(self.own.function) if self.own else None


def probe_values(function: Callable[[Array], Array]) -> list[float]:
    """Return a function's values at fixed points, which stores keep: never change the points."""
    side = np.r_[np.geomspace(1e-3, 0.1, 4), np.arange(0.13, 4, 0.17), np.geomspace(4.3, 130, 8)]
    # A threshold can move between two of those unseen. So mean sizes follow, over 16 stretches of
    # the same range whose points lie a thousandth apart, or a thousandth of their size.
    fine = np.sinh(np.linspace(-5.56, 5.56, 2**14))
    try:
        with np.errstate(all="ignore"):  # a probe may lie outside the function's useful range
            values = np.ravel(function(np.r_[-side, 0, side][None, :]))
            sizes = np.abs(np.asarray(function(fine[None, :]), float)).reshape(16, -1)
            means = np.where(np.isfinite(sizes), sizes, 0).mean(axis=1)
        return [float(value) for value in (*values, *means)]
    except Exception as error:
        raise ValueError(
            f"The function {function!r} failed on an array of numbers ({error!r}). "
            "It must take a NumPy array of any shape, and work entry by entry."
        ) from error


def activation(given: object, argument: str = "sigma") -> Sigma:
    """Return the activation that a label or an ``Activation`` stands for."""
    if isinstance(given, Activation):
        name, parameters = given.name, {"scale": given.scale, "bias": given.bias}
    else:
        name, parameters = labels.parse(argument, given, DEFAULTS)
    label = labels.spell(name, {k: v for k, v in parameters.items() if PLAIN.get(k) != v})
    said = f"{argument}={label!r}"
    scale = checks.real(f"{said}: scale", parameters.pop("scale"), 0, strict=True)
    bias = checks.real(f"{said}: bias", parameters.pop("bias"), 0)
    checks.real(f"{said}: length", parameters.get("length", 1), 0, strict=True)
    return Sigma(label, parameters, scale, bias, given if isinstance(given, Activation) else None)


def fixed_function(given: object, argument: str) -> Sigma:
    """Return a teacher: an activation without random parts, or any elementwise function."""
    function = activation(Activation("teacher", given) if callable(given) else given, argument)
    if not function.is_elementwise or function.bias:
        raise ValueError(
            f"{argument}={given!r} has random parts of its own. Give a fixed function, "
            "such as 'relu' or 'tanh(scale=2)'."
        )
    return function
