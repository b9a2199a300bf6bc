"""A kernel sees a law of the data as its eigenvalues, and the target's energy along them."""

import hashlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from dask.tokenize import tokenize
from numpy.polynomial import legendre
from scipy import special

from ... import checks
from ...linalg.arrays import Array
from .. import activations, labels
from ..activations import Activation
from ..weights import GAUSSIAN, WeightLaw
from . import isotropic
from .known_spectrum import Spectrum

POWER_LAW = {"capacity": 2.0, "source": 0.5}  # where a label leaves them out
DEFAULTS = {"power_law": {**POWER_LAW, "noise": 0.0}}
_LISTED_MODES = 256  # of a power law, after which an integral stands for the sum
_LAST_MODE = 1e25  # of that integral. No T or n comes within a millionth of it.
_MOST_CAPACITY = 10  # at which the last eigenvalue is still a float
_PROBED_SCALES = np.geomspace(1e-12, 1e6, 19)  # stores keep the values there: never change them


def nonnegative(name: str, given: Any, length: int | None = None) -> Array:
    values = np.atleast_1d(checks.unmasked(given))
    if values.ndim != 1 or values.dtype.kind not in "iuf" or not len(values):
        raise ValueError(f"{name}={checks.shown(given)} is not a list of numbers. Give one.")
    checks.finite(name, values)
    if (values < 0).any():
        raise ValueError(f"{name} has the negative value {values.min():g}. Give 0 or more.")
    if length is not None and np.ndim(given) and len(values) != length:
        raise ValueError(
            f"{name} has {len(values):,} values for {length:,} eigenvalues. Give one for each."
        )
    return np.array(np.broadcast_to(values, length or len(values)), np.float64)


def check_power_law(capacity: object, source: object) -> tuple[float, float]:
    """Return the two exponents, if their sums converge."""
    checked = checks.real("capacity", capacity, 1, strict=True)
    if checked > _MOST_CAPACITY:
        raise ValueError(f"capacity={checked:g} is past the limit of {_MOST_CAPACITY}. Lower it.")
    return checked, checks.real("source", source, 0, strict=True)


def _modes(capacity: float) -> tuple[Array, Array]:
    """Return points k and weights for the sum of a smooth function over 1, 2, ... up to the last
    mode.

    The far terms become an integral by the midpoint rule of Euler and Maclaurin, whose first
    correction moves 1/24 of a term. Gauss's rule takes the integral in log k.
    """
    listed = np.ones(_LISTED_MODES + 1)
    listed[-2:] = 1 - 1 / 24, 1 / 24
    start, stop = math.log(_LISTED_MODES + 0.5), math.log(_LAST_MODE)
    edges = np.linspace(start, stop, math.ceil((stop - start) * capacity / 2) + 1)
    (nodes, weights), half = legendre.leggauss(10), np.diff(edges)[:, None] / 2
    far = np.exp(edges[:-1, None] + half * (nodes + 1))
    return (
        np.r_[1 : _LISTED_MODES + 2, far.ravel()],
        np.r_[listed, (far * half * weights).ravel()],
    )


class Population:
    """Define a law of the data by the spectrum of its kernel and of its target.

    ``PopulationSweep`` averages the errors over training sets from it.

    Parameters
    ----------
    eigenvalues : array-like
        The eigenvalues η of the kernel's operator. For linear features they are those of the
        inputs' covariance. The target's energy at an eigenvalue of zero cannot be learnt.
    power : float or array-like
        The target's energy v² in each whole eigenspace.
    noise : float, default 0
        The standard deviation of the noise in the target.
    multiplicity : float or array-like, default 1
        The dimension of each eigenspace.
    tail : float, default 0
        The sum of further eigenvalues that are too small to list. It acts as a ridge.
    name : str, optional
        The label of its results. By default one is made from its values.

    Examples
    --------
    >>> import rmt_dask as rmt
    >>> flat = rmt.Population([0.01], power=1, noise=0.5, multiplicity=100, name="flat")
    >>> results = rmt.PopulationSweep(flat, gamma=0, n=1000, T=200).run(progress=False)
    >>> round(results.test_mse.item(), 3)
    0.5
    """

    _modes: isotropic.Modes | None = None  # of an isotropic population
    _functions: list[float] | None = None  # values that identify the user's functions behind it

    def __init__(
        self,
        eigenvalues: Any,
        power: Any,
        noise: float = 0,
        *,
        multiplicity: Any = 1,
        tail: float = 0,
        name: str | None = None,
    ) -> None:
        values = nonnegative("eigenvalues", eigenvalues)
        energy = nonnegative("power", power, len(values))
        counts = nonnegative("multiplicity", multiplicity, len(values))
        self._noise = checks.real("noise", noise, 0)
        kept = (values > 0) & (counts > 0)
        self._parts: dict[str, Any] = {
            "eigenvalues": values[kept],
            "multiplicity": counts[kept],
            "power": energy[kept],
            "tail": checks.real("tail", tail, 0),
            "floor": float(energy[~kept].sum()),
        }
        if not 0 < self._spectrum().trace < 1e100:
            raise ValueError(
                f"The eigenvalues sum to {self._spectrum().trace:g}. Give some positive ones, "
                "with a sum below 1e100."
            )
        if name is None:  # from few digits, so that it is the same on every processor
            digits = " ".join(f"{value:.6g}" for value in self._probe())
            name = f"population-{hashlib.sha256(digits.encode()).hexdigest()[:8]}"
        labels.check_name("Population", name)
        self._name = name

    @property
    def name(self) -> str:
        """Return the label of its results."""
        return self._name

    @property
    def noise(self) -> float:
        """Return the standard deviation of the noise in the target."""
        return self._noise

    @classmethod
    def power_law(cls, capacity: float, source: float, noise: float = 0) -> "Population":
        """Make the population with ηₖ = k^−capacity and vₖ² ∝ k^−(1 + 2·source·capacity).

        It has infinitely many modes, and the target's energy is 1. Without noise or ridge, a wide
        network's error falls like T^(−2·capacity·min(source, 1)).

        Parameters
        ----------
        capacity : float
            How fast the eigenvalues fall: above 1, and up to 10.
        source : float
            How smooth the target is, above 0. Beyond 1/2 it lies in the kernel's Hilbert space.
        noise : float, default 0
            The standard deviation of the noise in the target.

        Returns
        -------
        Population
            ``teacher(covariance="power_law(...)")`` draws samples from its first p modes.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> rmt.Population.power_law(1.5, 0.5).name
        'power_law(capacity=1.5, source=0.5, noise=0)'
        """
        capacity, source = check_power_law(capacity, source)
        (k, weights), decay = _modes(capacity), 2 * source * capacity
        energy = np.r_[weights * k ** -(1 + decay), _LAST_MODE**-decay / decay]
        settings = {"capacity": capacity, "source": source, "noise": checks.real("noise", noise, 0)}
        return cls(
            np.r_[k**-capacity, 0],
            energy / special.zeta(1 + decay),
            noise,
            multiplicity=np.r_[weights, 1],
            tail=_LAST_MODE ** (1 - capacity) / (capacity - 1),
            name=labels.spell("power_law", settings),
        )

    @classmethod
    def isotropic(
        cls,
        sigma: str | Activation,
        p: int,
        teacher: str | Activation | Callable[[Array], Array] = "linear",
        noise: float = 0,
    ) -> "Population":
        """Make the population of ``datasets.teacher``, x ~ N(0, I/p), as σ's features see it.

        Its spectrum is that of these inputs at this p, with their spread of norms. In low dimension
        that spread can break the averaged theory, and ``ds.rmt.doubtful()`` marks those cells.

        Parameters
        ----------
        sigma : str or Activation
            The activation of the network.
        p : int
            The input dimension.
        teacher : str, Activation or callable, default "linear"
            The function of x·θ that gives the target, as in ``datasets.teacher``.
        noise : float, default 0
            The standard deviation of the noise in the target.

        Returns
        -------
        Population
            With the eigenspaces of the spherical harmonics of each degree.

        Examples
        --------
        >>> import rmt_dask as rmt
        >>> rmt.Population.isotropic("relu", p=150, teacher="tanh", noise=0.1).name
        'isotropic(relu, p=150, teacher=tanh, noise=0.1)'
        """
        features, p = activations.activation(sigma), checks.whole("p", p)
        target = activations.fixed_function(teacher, "teacher")
        spelled = labels.number(checks.real("noise", noise, 0))
        modes = isotropic.modes(features, target, p)
        made = cls(
            np.r_[modes.eigenvalues, 0],
            np.r_[modes.power, modes.unlearnt],
            noise,
            multiplicity=np.r_[modes.multiplicity, 1],
            tail=modes.tail,
            name=f"isotropic({features.label}, p={p}, teacher={target.label}, noise={spelled})",
        )
        made._modes = modes
        # The label says the rest. Its smallest eigenvalues differ between processors.
        made._functions = [*(features.probe() or []), *(target.probe() or [])]
        return made

    def _spectrum(self) -> Spectrum:
        """Return a new spectrum, since each has a cache that threads must not share."""
        return Spectrum(**self._parts)

    def _probe(self) -> list[float]:
        spectrum = self._spectrum()
        sums = spectrum.counts(_PROBED_SCALES).z, spectrum.energies(_PROBED_SCALES)[0]
        return [self._noise, *map(float, np.concatenate(sums))]

    def __repr__(self) -> str:
        return f"Population({self._name})"


class Law:
    """This puts a ``Population`` on the first axis of a sweep, as a feature map would be."""

    def __init__(self, given: object, weights: WeightLaw = GAUSSIAN) -> None:
        if isinstance(given, str):
            given = Population.power_law(**labels.parse("population", given, DEFAULTS)[1])
        if not isinstance(given, Population):
            raise TypeError(
                f"population={checks.shown(given)} is not an rmt.Population. Make one, such as "
                "rmt.Population.power_law(1.5, 0.5). For a data set, use ForecastSweep."
            )
        self.label, self.noise_variance = given.name, given.noise**2
        self.spectrum, self.modes = given._spectrum, given._modes
        # Two of one name must have the same values.
        self.users_own = given._probe() if given._functions is None else given._functions

    def dispersion(self, scale: Array, size: Array) -> Array:
        """Return ``Modes.dispersion``. A bare spectrum has none."""
        return self.modes.dispersion(scale, size) if self.modes else np.zeros(len(scale))

    def __dask_tokenize__(self) -> str:
        return tokenize(self.label, self.users_own)
