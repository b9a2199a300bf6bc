"""The table of result variables, in families, each with the solvers that can compute it."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from dask.tokenize import tokenize

from .. import checks
from ..linalg.precision import Precision
from ..models.metrics import Measure
from ..solvers.base import Solver
from ..solvers.blockwise.sketch import SketchTheory
from ..solvers.blockwise.tall import TallSimulation
from ..solvers.blockwise.wide import WideSimulation
from ..solvers.constant import DenseConstant, StreamedConstant
from ..solvers.dense.kernel import DenseKernelRidge
from ..solvers.dense.simulation import DenseSimulation
from ..solvers.dense.spectrum import SpectrumSimulation, SpectrumTheory
from ..solvers.dense.theory import DenseTheory
from ..solvers.iterative import lanczos_solvers
from ..store.grid import Array, Axes, Field, Status
from .axes import AXES

TRAIN = "averaged over training samples"
TEST = "averaged over test samples"
_NORM = "squared norm of the coefficients, summed over outputs"
_SQUARED = "squared error, summed over outputs"
_DIAGNOSTICS: tuple[str, ...] = (
    *("dispersion", "test_mse_theory", "test_mse_correction"),
    *("feedback_gain", "feedback_shift"),
    *("amplification", "pilot_mismatch", "pilot_stderr"),
)
_DIAGNOSTICS_OF_LEAVING_OUT = ("dispersion", "loo_mse_theory", "loo_mse_correction")


@dataclass(frozen=True, kw_only=True)
class Variable:
    """One array of the results."""

    name: str
    quantity: str  # what its family's solvers call it
    long_name: str
    bundle: str = "errors"  # a lazy dataset computes the variables of a bundle together
    for_classes: bool = False
    accuracy_of: str | None = None  # the variable whose standard error it is
    # Unless it is asked for by name: always computed, only along with others, or never. So a
    # variable that a later release adds leaves finished stores finished.
    by_default: Literal["always", "along", "never"] = "always"
    without: str | None = None  # a dimension of its family that it lacks
    measure: Measure | None = None
    # Whether it is there only to judge the others. It is then stored, but is not returned.
    is_hidden: bool = False


@dataclass(frozen=True, kw_only=True)
class Family:
    """Variables that have the same cells, and that one solver computes together.

    ``solvers`` go from the one for the smallest problems to the one for the largest.
    """

    name: str
    variables: tuple[Variable, ...]
    solvers: tuple[Solver, ...]
    status: str | None = None  # the variable with the state of each cell
    label: str | None = None  # the axis of its functions
    inner: tuple[str, ...] = ()  # the axes along which one computation serves all cells
    outer: tuple[str, ...] = ()  # further axes of its own, along which nothing is shared
    # From a grid to the cells where it does not apply, under each reason. They stay missing.
    exemptions: Callable[[Axes], Mapping[str, Array]] | None = None
    seeded: bool = False  # whether it draws networks
    last_resort: str | None = None  # what a user may try when it fits no solver
    sketch: Solver | None = None  # not allowed by the method, but to be suggested if far cheaper

    @property
    def cuts_widths(self) -> bool:
        """Whether its widths may take different routes."""
        return self.seeded and "n" in self.inner

    def inner_dims(self, axes: Iterable[str]) -> tuple[str, ...]:
        """The inner axes, under the names that this grid has for them."""
        return tuple(dim for dim in axes if {dim, AXES[dim].stands_for} & {*self.inner})

    def dims(self, axes: Collection[str]) -> tuple[str, ...]:
        own = (self.label, *self.inner_dims(axes), *self.outer, "seed" if self.seeded else None)
        return tuple(
            dim
            for dim in axes
            if dim in own or AXES[dim].of_the_data or (self.label and AXES[dim].changes)
        )

    def unit_dims(self, axes: Collection[str]) -> tuple[str, ...]:
        """The axes whose points are its units.

        A unit has all the targets of the same inputs. It also has all the functions of one W.
        """
        shared = (*self.inner_dims(axes), self.label if self.seeded else None)
        changes = ("targets", "function") if self.seeded else ("targets",)
        return tuple(
            d for d in self.dims(axes) if d not in shared and AXES[d].changes not in changes
        )

    def fields(self, axes: Collection[str]) -> dict[str, Field]:
        dims = self.dims(axes)
        fields = {
            v.name: Field(
                dims=tuple(dim for dim in dims if dim != v.without),
                attrs={"long_name": v.long_name},
                on_demand=v.by_default == "along",
            )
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

    def only(self, names: Collection[str]) -> "Family":
        """With only the variables of these names."""
        return replace(self, variables=tuple(v for v in self.variables if v.name in names))

    def sketch_for(self, quantities: Collection[str]) -> Solver | None:
        """The sketch to suggest, if it gives any of these."""
        return self.sketch if self.sketch and not self.sketch.omits.issuperset(quantities) else None

    def by_name(self) -> "Family":
        """With variables that a user has named, each of which is then owed at every cell."""
        variables = tuple(replace(v, by_default="always") for v in self.variables)
        return replace(self, variables=variables)

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        """A name stands for its row of the table, which is far faster than pickling that."""
        metrics = [v.measure.own for v in self.variables if v.measure]
        solvers = [(type(solver).__name__, vars(solver)) for solver in self.solvers]
        return (
            self.name,
            repr([v.name for v in self.variables]),
            repr(solvers),
            tokenize(metrics, self.exemptions),
        )

    def in_precision(self, precision: Precision) -> "Family":
        return replace(self, solvers=tuple(s.in_precision(precision) for s in self.solvers))

    def for_groups(self) -> "Family":
        return replace(self, solvers=tuple(solver.for_groups() for solver in self.solvers))

    def by_method(self, method: str) -> "Family":
        """With only the solvers that a sweep's ``method`` allows, if it has such solvers."""
        allowed = tuple(s for s in self.solvers if method in s.methods) or self.solvers
        others = [s for s in self.solvers if s not in allowed]
        return replace(
            self,
            solvers=allowed,
            last_resort="method='auto'" if method == "dense" and others else self.last_resort,
            sketch=next((s for s in others if "sketch" in s.methods), None),
        )


def _fitted_variables(measures: Sequence[Measure], suffix: str, whose: str) -> tuple[Variable, ...]:
    """The training MSE, and a variable for each measure, and the norm of the coefficients."""
    train = Variable(
        name=f"train_mse{suffix}", quantity="train_mse", long_name=f"{whose}{_SQUARED}, {TRAIN}"
    )
    tested = (
        Variable(
            name=f"{measure.name}{suffix}",
            quantity=measure.name,
            long_name=f"{whose}{measure.meaning}, {TEST}",
            for_classes=measure.for_classes,
            measure=measure,
        )
        for measure in measures
    )
    norm = Variable(
        name=f"squared_norm{suffix}",
        quantity="squared_norm",
        long_name=f"{whose}{_NORM}",
        by_default="never",
    )
    return (train, *tested, norm)


def simulation(measures: Sequence[Measure]) -> Family:
    return Family(
        name="simulation",
        variables=_fitted_variables(measures, "_empirical", "one network's "),
        solvers=(
            DenseSimulation(),
            TallSimulation(),
            WideSimulation(),
            lanczos_solvers.IterativeSimulation(),
        ),
        status="empirical_status",
        label="sigma",
        inner=("gamma", "n"),
        seeded=True,
    )


def kernel_ridge(measures: Sequence[Measure]) -> Family:
    spectral = (
        Variable(
            name="loo_mse",
            quantity="loo_mse",
            long_name=f"leave-one-out {_SQUARED}, {TRAIN}",
            bundle="spectral",
        ),
        Variable(
            name="dof",
            quantity="dof",
            long_name="degrees of freedom, the fit's trace over training samples",
            bundle="spectral",
        ),
    )
    return Family(
        name="kernel",
        variables=_fitted_variables(measures, "", "") + spectral,
        solvers=(DenseKernelRidge(), lanczos_solvers.IterativeKernelRidge()),
        status="status",
        label="kernel",
        inner=("ridge",),
    )


THEORY = Family(
    name="theory",
    variables=(
        Variable(
            name="train_mse_theory",
            quantity="train_mse",
            long_name=f"predicted {_SQUARED}, {TRAIN} and over W",
        ),
        Variable(
            name="test_mse_theory",
            quantity="test_mse",
            long_name=f"predicted {_SQUARED}, {TEST} and over W",
        ),
        Variable(
            name="test_bias_theory",
            quantity="bias",
            long_name=f"{_SQUARED} and noise included, of the mean over W, {TEST}",
        ),
        Variable(
            name="test_variance_theory",
            quantity="variance",
            long_name=f"variance of the prediction over W, summed over outputs, {TEST}",
        ),
        Variable(
            name="test_mse_theory_stderr",
            quantity="stderr",
            long_name="standard error of test_mse_theory over the probes or the sketch",
            accuracy_of="test_mse_theory",
        ),
        Variable(
            name="squared_norm_theory",
            quantity="squared_norm",
            long_name=f"predicted {_NORM}, averaged over W",
            bundle="fixed-point",
            by_default="never",
        ),
        Variable(
            name="delta",
            quantity="delta",
            long_name="fixed point δ = tr(ΦQ̄)/T, of the mean over W",
            bundle="fixed-point",
        ),
        Variable(
            name="effective_ridge",
            quantity="kappa",
            long_name="kernel ridge κ of the mean network over W",
            bundle="fixed-point",
        ),
        Variable(
            name="dof",
            quantity="dof",
            long_name="degrees of freedom tr Φ(Φ + κ)⁻¹ of the mean over W",
            bundle="fixed-point",
        ),
        Variable(
            name="loo_mse_theory",
            quantity="loo_mse",
            long_name=f"predicted leave-one-out {_SQUARED}, {TRAIN} and over W",
            bundle="leave-one-out",
        ),
        Variable(
            name="misclassification_theory",
            quantity="misclassification",
            long_name=f"predicted error rate, {TEST} and over W",
            bundle="misclassification",
            for_classes=True,
        ),
        Variable(
            name="dispersion",
            quantity="dispersion",
            long_name="standard deviation of fᵀ(Φ + κ)⁻¹f / n over fresh feature columns f",
            by_default="along",
        ),
        Variable(
            name="test_mse_correction",
            quantity="correction",
            long_name="correction for finite size, to add to test_mse_theory",
            by_default="along",
        ),
        Variable(
            name="loo_mse_correction",
            quantity="loo_correction",
            long_name="correction for finite size, to add to loo_mse_theory",
            bundle="leave-one-out",
            by_default="never",
        ),
        Variable(
            name="loo_bias_theory",
            quantity="loo_bias",
            long_name="leave-one-out MSE of the mean over W",
            bundle="leave-one-out",
            by_default="never",
        ),
        Variable(
            name="loo_misclassification_theory",
            quantity="loo_misclassification",
            long_name=f"predicted leave-one-out error rate, {TRAIN} and over W",
            bundle="leave-one-out",
            for_classes=True,
            by_default="never",
        ),
        *(
            Variable(
                name=f"{side}_mse_paired",
                quantity=f"{side}_mse_paired",
                long_name=f"{side}_mse_theory with separate fixed points for cosines and for sines",
                bundle="paired",
                by_default="never",
            )
            for side in ("train", "test")
        ),
    ),
    solvers=(DenseTheory(), lanczos_solvers.IterativeTheory(), SketchTheory()),
    status="theory_status",
    label="sigma",
    inner=("gamma", "n"),
)
CONSTANT = Family(
    name="constant",
    variables=(
        Variable(
            name="test_mse_constant",
            quantity="test_mse",
            long_name=f"the training mean's {_SQUARED}, {TEST}",
        ),
    ),
    solvers=(DenseConstant(), StreamedConstant()),
)
SPECTRUM_THEORY = Family(
    name="spectrum-theory",
    variables=(
        Variable(
            name="density_theory",
            quantity="density",
            long_name="density of the positive eigenvalues of FFᵀ/T, averaged over W",
        ),
        Variable(
            name="cdf_theory",
            quantity="cdf",
            long_name="share of eigenvalues up to this one, averaged over W",
        ),
        Variable(
            name="zero_mass_theory",
            quantity="zero_mass",
            long_name="share of eigenvalues at zero, for any W",
            without="eigenvalue",
        ),
    ),
    solvers=(SpectrumTheory(),),
    status="theory_status",
    label="sigma",
    inner=("eigenvalue", "n"),
)
SPECTRUM_SIMULATION = Family(
    name="spectrum-simulation",
    variables=(
        Variable(
            name="cdf_empirical",
            quantity="cdf",
            long_name="share of one network's eigenvalues up to this one",
        ),
    ),
    solvers=(SpectrumSimulation(),),
    status="empirical_status",
    label="sigma",
    inner=("eigenvalue", "n"),
    seeded=True,
    last_resort="seed=()",
)


def optional_names() -> set[str]:
    """The variables without which a finished cell is still complete."""
    every = (*THEORY.variables, *simulation(()).variables, *kernel_ridge(()).variables)
    return {v.name for v in every if v.by_default != "always"}


def chosen(families: Sequence[Family], classes: bool, names: Any) -> tuple[Family, ...]:
    """The families with only the variables in ``names``, by default all that apply."""
    options = [v.name for f in families for v in f.variables if classes or not v.for_classes]
    never = {v.name for f in families for v in f.variables if v.by_default == "never"}
    listed: list[Any] = [name for name in options if name not in never]
    if names is not None:
        several = isinstance(names, Iterable) and not isinstance(names, str)
        statuses = [family.status for family in families if family.status]
        listed = [name for name in (names if several else [names]) if name not in statuses]
        listed += [v.name for f in families for v in f.variables if v.measure and v.measure.own]
    for name in listed or [listed]:
        if name not in options:
            raise ValueError(
                f"variables has {checks.shown(name)}, which is not a result of this sweep, given "
                f"its seeds, its data and its theory setting. {checks.suggest(name, options)}"
            )
    if names is None:
        return tuple(kept for family in families if (kept := family.only(listed)).variables)
    named = (_with_diagnostics(family, family.only(listed).by_name()) for family in families)
    return tuple(family for family in named if family.variables)


def _with_diagnostics(whole: Family, named: Family) -> Family:
    """Add what the named errors are judged by, so that their store keeps their doubt too."""
    bundles = {v.bundle for v in named.variables if v.name != "dispersion"}
    if bundles & {"errors", "misclassification", "paired"}:
        needed = _DIAGNOSTICS
    elif "leave-one-out" in bundles:
        needed = _DIAGNOSTICS_OF_LEAVING_OUT
    else:
        return named
    absent = set(needed) - {v.name for v in named.variables}
    added = (replace(v, by_default="along", is_hidden=True) for v in whole.only(absent).variables)
    return replace(named, variables=(*named.variables, *added))
