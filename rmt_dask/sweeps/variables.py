"""The one table of result variables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from ..numerics import checks
from ..store.grid import Field, Status


@dataclass(frozen=True)
class Variable:
    """Variables of one ``bundle`` are computed together, and apart from the other bundles."""

    name: str
    long_name: str
    bundle: str = "errors"
    for_classes: bool = False
    iterative: bool = True  # whether the iterative method can give it
    of_method: bool = False  # whether it describes the method rather than the model
    without: str | None = None  # a dimension of its family that it lacks


@dataclass(frozen=True)
class Family:
    """Variables that share their cells. A task covers ``inner``, for one point of the rest."""

    name: str
    status: str | None
    label: str | None
    inner: tuple[str, ...]
    seeded: bool
    variables: tuple[Variable, ...]

    def dims(self, axes: Iterable[str]) -> tuple[str, ...]:
        own = (self.label, *self.inner, "p", "T", "seed" if self.seeded else None, "data_seed")
        return tuple(dim for dim in axes if dim in own)

    def fields(self, axes: Iterable[str]) -> dict[str, Field]:
        dims = self.dims(axes)
        fields = {
            v.name: Field(tuple(d for d in dims if d != v.without), {"long_name": v.long_name})
            for v in self.variables
        }
        if self.status:
            flags = {
                "long_name": f"state of each {self.name} cell",
                "flag_values": [int(status) for status in Status],
                "flag_meanings": " ".join(status.name.lower() for status in Status),
            }
            fields[self.status] = Field(dims, flags, "int8")
        return fields


_TRAIN = "summed over outputs, averaged over training samples"
_TEST = "summed over outputs, averaged over test samples"
_WRONG = "error rate, averaged over test samples"

SIMULATION = Family(
    *("simulation", "empirical_status", "sigma", ("gamma", "n"), True),
    (
        Variable("train_mse_empirical", f"squared error of one network, {_TRAIN}"),
        Variable("test_mse_empirical", f"squared error of one network, {_TEST}"),
        Variable("misclassification_empirical", f"one network's {_WRONG}", for_classes=True),
    ),
)
THEORY = Family(
    *("theory", "theory_status", "sigma", ("gamma", "n"), False),
    (
        Variable("train_mse_theory", f"predicted squared error, {_TRAIN} and over W"),
        Variable("test_mse_theory", f"predicted squared error, {_TEST} and over W"),
        Variable("test_bias_theory", f"squared error, noise included, of the mean over W, {_TEST}"),
        Variable("test_variance_theory", f"variance of the prediction over W, {_TEST}"),
        Variable(
            "test_mse_theory_stderr",
            "standard error of test_mse_theory over the probes",
            of_method=True,
        ),
        Variable("delta", "fixed point δ = tr(ΦQ̄)/T, of the mean over W", "fixed-point"),
        Variable("effective_ridge", "kernel ridge κ of the mean network over W", "fixed-point"),
        Variable("dof", "degrees of freedom tr Φ(Φ + κ)⁻¹ of the mean over W", "fixed-point"),
        Variable(
            "loo_mse_theory",
            f"predicted leave-one-out squared error, {_TRAIN} and over W",
            "leave-one-out",
            iterative=False,
        ),
        Variable(
            "misclassification_theory",
            f"predicted {_WRONG} and over W",
            "misclassification",
            for_classes=True,
            iterative=False,
        ),
        Variable(
            "dispersion",
            "standard deviation of fᵀ(Φ + κ)⁻¹f / n over fresh feature columns f",
            "dispersion",
            iterative=False,
        ),
    ),
)
CONSTANT = Family(
    *("constant", None, None, (), False),
    (Variable("test_mse_constant", f"squared error of the training mean, {_TEST}"),),
)
KERNEL = Family(
    *("kernel", "status", "kernel", ("ridge",), False),
    (
        Variable("train_mse", f"squared error, {_TRAIN}"),
        Variable("test_mse", f"squared error, {_TEST}"),
        Variable("misclassification", _WRONG, for_classes=True),
        Variable("loo_mse", f"leave-one-out squared error, {_TRAIN}", "spectral", iterative=False),
        Variable("dof", "degrees of freedom, the fit's trace over training samples", "spectral"),
    ),
)
SPECTRUM_THEORY = Family(
    *("spectrum-theory", "theory_status", "sigma", ("eigenvalue", "n"), False),
    (
        Variable("density_theory", "density of the positive eigenvalues of FFᵀ/T, averaged over W"),
        Variable("cdf_theory", "share of eigenvalues up to this one, averaged over W"),
        Variable(
            "zero_mass_theory", "share of eigenvalues at zero, for any W", without="eigenvalue"
        ),
    ),
)
SPECTRUM_SIMULATION = Family(
    *("spectrum-simulation", "empirical_status", "sigma", ("eigenvalue", "n"), True),
    (Variable("cdf_empirical", "share of one network's eigenvalues up to this one"),),
)


def chosen(families: Sequence[Family], classes: bool, names: object) -> set[str]:
    """The variables in ``names``, by default all that apply."""
    options = [v.name for f in families for v in f.variables if classes or not v.for_classes]
    if names is None:
        return set(options)
    listed = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    listed = [name for name in listed if name not in [f.status for f in families if f.status]]
    for name in listed or [listed]:
        if name not in options:
            raise ValueError(
                f"variables has {name!r}, which is not a result of this sweep, given its seeds, "
                f"its data and its theory setting. {checks.suggest(name, options)}"
            )
    return set(map(str, listed))
