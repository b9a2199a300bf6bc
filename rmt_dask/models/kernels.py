"""The table of kernels is here. The expected kernel of every activation joins it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from scipy import special

from .. import checks
from ..linalg import streams
from ..linalg.arrays import Array, as_array, beside, host, spans
from ..linalg.pairs import Pairs
from . import activations, labels, sampled
from .activations import Activation, Sigma
from .expected import closed_forms, deep
from .weights import GAUSSIAN, WeightLaw


@dataclass(frozen=True)
class Kernel:
    """Wrap your own kernel, under a name that labels its results.

    Parameters
    ----------
    name : str
        The label, which must not be that of a built-in kernel or activation.
    function : callable
        ``function(A, B)`` takes samples in rows and returns the (len(A), len(B)) matrix. It must be
        symmetric and positive semi-definite.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> squared_dot = rmt.Kernel("squared_dot", lambda A, B: (A @ B.T) ** 2)
    >>> rmt.kernel_matrix(squared_dot, [[1, 2]], [[1, 0], [1, 1]])
    array([[1., 9.]])
    """

    name: str
    function: Callable[[Array, Array], Array]

    def __post_init__(self) -> None:
        labels.check_own("Kernel", self.name, self.function, DEFAULTS)


def _polynomial(pairs: Pairs, law: WeightLaw, alpha: float, c: float, degree: float) -> Array:
    """Return (alpha·a·b + c)^degree."""
    return pairs.map(lambda ab, aa, bb: (alpha * ab + c) ** int(degree))


def _thin_plate(pairs: Pairs, law: WeightLaw) -> Array:
    """Return ‖a − b‖² log ‖a − b‖."""
    return pairs.radial(lambda squares: special.xlogy(squares, squares) / 2)


_LAYERS = {"depth": 1.0, **activations.PLAIN}
_FAMILIES: dict[str, tuple[Callable[..., Array], Mapping[str, float]]] = {
    "gaussian": (closed_forms.gaussian, {"length": 1.0}),
    "laplacian": (closed_forms.laplacian, {"length": 1.0}),
    "polynomial": (_polynomial, {"alpha": 1.0, "c": 1.0, "degree": 3.0}),
    "thin_plate": (_thin_plate, {}),
    "nngp": (partial(deep.kernel, deep.RELU, is_tangent=False), _LAYERS),
    "ntk": (partial(deep.kernel, deep.RELU, is_tangent=True), _LAYERS),
    "erf_nngp": (partial(deep.kernel, deep.ERF, is_tangent=False), _LAYERS),
    "erf_ntk": (partial(deep.kernel, deep.ERF, is_tangent=True), _LAYERS),
}
DEFAULTS = {name: defaults for name, (_, defaults) in _FAMILIES.items()} | activations.DEFAULTS


def _call_own(own: Kernel, pairs: Pairs, law: WeightLaw) -> Array:
    if pairs.diagonal:
        blocks = (pairs.A[rows] for rows in spans(0, len(pairs.A), 256))
        diagonals = [_call_own(own, Pairs(A, A), law).diagonal() for A in blocks]
        return np.concatenate(diagonals)[:, None]
    values = np.asarray(own.function(host(pairs.A).copy(), host(pairs.B).copy()))
    if values.shape != (len(pairs.A), len(pairs.B)) or values.dtype.kind not in "biuf":
        raise ValueError(
            f"Kernel {own.name!r} returned {values.dtype} of shape {values.shape}. It must return "
            f"a real matrix of shape (len(A), len(B)), here {len(pairs.A), len(pairs.B)}."
        )
    values = values.astype(np.float64)
    if pairs.B is pairs.A and np.abs(values - values.T).max() > 1e-9 * np.abs(values).max():
        raise ValueError(
            f"Kernel {own.name!r} is not symmetric on these data. Give one with k(a, b) = k(b, a)."
        )
    return beside(pairs.A, values)


@dataclass(frozen=True)
class Covariance:
    """This is a kernel with its parameters set. ``sigma`` is there if it is an activation's Φ."""

    label: str
    evaluate: Callable[[Pairs, WeightLaw], Array]
    law: WeightLaw = GAUSSIAN
    sigma: Sigma | None = None
    own: Kernel | None = None
    neurons: int = 0  # that Φ is averaged over, where no formula gives it

    def for_samples(self, T: int) -> "Covariance":
        """Return the same kernel, accurate enough for a training set of T samples."""
        return replace(self, neurons=sampled.neurons_for(T)) if self.neurons else self

    @property
    def affine(self) -> bool:
        """Tell whether the kernel is positive definite only beside an unpenalised affine term."""
        return self.label == "thin_plate"

    @property
    def users_own(self) -> object:
        """Return the user's ``Kernel`` or ``Activation`` behind it, or None."""
        return self.own or (self.sigma.own if self.sigma else None)

    def matrix(self, A: Array, B: Array | None = None) -> Array:
        return self._finite(Pairs(A, A if B is None else B))

    def diagonal(self, A: Array) -> Array:
        return self._finite(Pairs(A, A, diagonal=True))[:, 0]

    def root(self, A: Array) -> Array | None:
        """Return the few columns R with Φ = RRᵀ for the linear activation, or else None."""
        if self.sigma is None or self.neurons or labels.family(self.label) != "linear":
            return None
        return np.column_stack([self.sigma.scale * A, np.full(len(A), self.sigma.bias)])

    def _finite(self, pairs: Pairs) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if self.sigma and self.neurons:
                values = sampled.expected_kernel(self.sigma, self.law, self.neurons, pairs)
            else:
                values = self.evaluate(pairs, self.law)
        if not np.isfinite(values).all():
            raise FloatingPointError(
                f"The kernel of {self.label!r} is not finite on these data. Scale the data down, "
                f"for example with {checks.argument('preprocess', 'standardize')}, or change its "
                "parameters."
            )
        return values

    def probe(self, p: int) -> list[float] | None:
        """Return values in dimension p that identify a user's function, if there is one."""
        if self.own is None:
            return self.sigma.probe() if self.sigma else None
        points = streams.draw(0, (streams.Stream.PROBES, 0), slice(0, 8), p) / np.sqrt(p)
        points *= np.geomspace(0.03, 4, 8)[:, None]
        return [float(value) for value in _call_own(self.own, Pairs(points, points), self.law).flat]

    @cached_property
    def _token(self) -> str:
        from dask.tokenize import tokenize  # late, since the command line starts without Dask

        return tokenize(self.label, self.law, self.sigma, self.own, self.neurons)

    def __dask_tokenize__(self) -> str:
        return self._token  # once, since it pickles a user's function and thousands of tasks ask


def expected_kernel(sigma: Sigma, law: WeightLaw) -> Covariance:
    neurons = 0 if sigma.is_exact_for(law) else sampled.neurons_for(1)
    return Covariance(sigma.label, sigma.expected, law, sigma, neurons=neurons)


def _looked_up(pairs: Pairs, law: WeightLaw) -> Array:
    """Read a user's matrix. Each sample is its position there, followed by its row."""
    columns = 1 + pairs.B[:, 0].astype(int)
    if pairs.diagonal:
        return np.take_along_axis(pairs.A, columns[:, None], axis=1)
    values = pairs.A[:, columns]
    return as_array((values + values.T) / 2 if pairs.B is pairs.A else values)


PRECOMPUTED = Covariance("precomputed", _looked_up)


def is_precomputed(given: object) -> bool:
    return isinstance(given, str) and given.strip().lower() == PRECOMPUTED.label


def has_no_features(given: object) -> bool:
    """Tell whether a label or a user's function names a kernel, and no activation."""
    is_a_family = isinstance(given, str) and labels.family(given) in _FAMILIES
    return is_a_family or is_precomputed(given) or isinstance(given, Kernel)


def _built_in(given: object, name: str, parameters: dict[str, float]) -> Covariance:
    for key, value in parameters.items():
        said = f"kernel={given!r}: {key}"
        checks.real(said, value, 0, strict=key in ("length", "degree", "scale"))
        if key in ("degree", "depth"):
            parameters[key] = checks.whole(said, value)
    if parameters.get("depth", 1) > deep.MAX_DEPTH:
        raise ValueError(
            f"kernel={given!r}: depth is past the limit of {deep.MAX_DEPTH}. Lower it."
        )
    shown = {key: value for key, value in parameters.items() if activations.PLAIN.get(key) != value}
    return Covariance(labels.spell(name, shown), partial(_FAMILIES[name][0], **parameters))


def kernel(given: object, law: WeightLaw = GAUSSIAN) -> Covariance:
    """Return the kernel that a label, a ``Kernel`` or an ``Activation`` stands for."""
    if is_precomputed(given):
        return PRECOMPUTED
    if isinstance(given, Kernel):
        return Covariance(given.name, partial(_call_own, given), own=given)
    if not isinstance(given, Activation):
        name, parameters = labels.parse("kernel", given, DEFAULTS)
        if "depth" in parameters and law.label != GAUSSIAN.label:
            raise ValueError(
                f"kernel={given!r} is that of a network with Gaussian weights, not {law.label!r}. "
                "Leave out weights."
            )
        if name in _FAMILIES:
            return _built_in(given, name, parameters)
    return expected_kernel(activations.activation(given, "kernel"), law)
