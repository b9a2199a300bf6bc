"""The declaration of a kind of sweep. ``studies/`` has one file for each."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from ..models.metrics import Measure
from ..models.weights import WeightLaw
from ..store.grid import WITHIN_A_CELL, Array, Axes, Field, Status
from .answers import Answer
from .axes import AXES
from .variables import TEST, Variable

if TYPE_CHECKING:  # solvers need Dask, and ``ds.rmt`` imports this file with the package
    from ..solvers.base import Solver


@dataclass(frozen=True)
class Work:
    """Variables that have the same cells and are computed together, such as the theory's.

    Parameters
    ----------
    name
        What a plan calls it.
    variables
        One row for each.
    solvers
        The ways to compute them, from the one for the smallest problems to that for the largest.
    status
        The name of the variable with the state of each cell. Only trivial work has none.
    label
        The axis of its models. The work is the same for all of them if it has none.
    inner
        The axes along which one computation serves all cells, such as γ and n.
    outer
        Further axes of its own, along which nothing is shared. The data's axes need no mention.
    is_seeded
        Whether it draws a network for each seed.
    metric
        The row that each of a user's metrics gets, with {metric} in place of the metric's name.
    loss
        Whether it is for the squared loss or for the others, if a sweep has a choice of losses.
        In the long names of the others, {loss} stands for the loss.
    exemptions
        Takes the axes, and gives under each reason the cells to which the work does not apply.
    last_resort
        What a user may try if the work fits no solver.
    sketch
        A solver that the user's method does not allow, to be suggested if it is far cheaper.
    declined
        The names of routes that the method allows, but that cannot follow the sweep's times.
    """

    name: str
    variables: tuple[Variable, ...]
    solvers: "tuple[Solver, ...]"
    _: KW_ONLY
    status: str | None = None
    label: str | None = None
    inner: tuple[str, ...] = ()
    outer: tuple[str, ...] = ()
    is_seeded: bool = False
    metric: Variable | None = None
    loss: Literal["squared", "other"] | None = None
    exemptions: Callable[[Axes], Mapping[str, Array]] | None = None
    last_resort: str | None = None
    sketch: "Solver | None" = None
    declined: tuple[str, ...] = ()

    @property
    def is_theory(self) -> bool:
        """Whether it computes from the kernel, with no network drawn."""
        return self.status is not None and not self.is_seeded

    @property
    def cuts_widths(self) -> bool:
        """Whether its widths may go to different solvers."""
        return self.is_seeded and "n" in self.inner

    def inner_dims(self, axes: Iterable[str]) -> tuple[str, ...]:
        """Return the inner axes under the names that a grid has for them."""
        return tuple(dim for dim in axes if dim in self.inner or AXES[dim].stands_for in self.inner)

    def region_dims(self, axes: Collection[str]) -> tuple[str, ...]:
        """Return the axes that one region spans: the inner ones, and any named test sets."""
        return self.inner_dims(axes) + (("test",) if "test" in axes else ())

    def dims(self, axes: Collection[str]) -> tuple[str, ...]:
        """Return those of a grid's axes that its variables lie over."""
        own = {self.label, *self.inner_dims(axes), *self.outer}
        if self.is_seeded:
            own.add("seed")
        if self.label:  # its models depend on their parameters and on the law of the weights
            own.update(dim for dim in axes if AXES[dim].changes)
        return tuple(dim for dim in axes if dim in own or AXES[dim].of_the_data)

    def job_dims(self, axes: Collection[str]) -> tuple[str, ...]:
        """Return the axes at each point of which a computation starts afresh.

        One computation serves all the targets of the same inputs, which share every factorisation.
        It also serves all the activations of one seed, which share XWᵀ.
        """
        shared = {*self.region_dims(axes), *(d for d in axes if AXES[d].changes == "targets")}
        if self.is_seeded:
            shared.update(d for d in axes if d == self.label or AXES[d].changes == "function")
        return tuple(dim for dim in self.dims(axes) if dim not in shared)

    def fields(self, axes: Collection[str]) -> dict[str, Field]:
        """Describe its arrays in a store."""
        dims = self.dims(axes)
        fields = {}
        for row in self.variables:
            own = tuple(dim for dim in dims if dim != row.without)
            has_a_stand_in = "time" in axes and row.in_time == "stand-in"
            at = ", at the ridge γ + 1/time" if has_a_stand_in else ""
            fields[row.name] = Field(
                dims=own + (WITHIN_A_CELL if row.of_each_sample else ()),
                attrs={"long_name": row.long_name + at},
                on_demand=row.by_default == "along",
            )
        if self.status:
            flags = {
                "long_name": f"state of each {self.name} cell",
                "flag_values": [int(status) for status in Status],
                "flag_meanings": " ".join(status.name.lower() for status in Status),
            }
            fields[self.status] = Field(dims, flags, "int8")
        return fields

    def only(self, names: Collection[str]) -> "Work":
        """Return a copy that has only the named variables."""
        return replace(self, variables=tuple(v for v in self.variables if v.name in names))

    def in_one_task(self, names: Collection[str]) -> list[Variable]:
        """Return the named rows, for another work whose solver gives them all at once."""
        return [replace(row, lazy_task="errors") for row in self.only(names).variables]

    def row_of_metric(self, metric: str, measure: Measure | None = None) -> Variable:
        """Return the row of a user's metric."""
        assert self.metric is not None
        return replace(
            self.metric,
            name=self.metric.name.format(metric=metric),
            long_name=f"{self.metric.long_name.format(metric=metric)}, {TEST}",
            quantity=f"test_{metric}",
            measure=measure,
        )

    def sketch_if_useful(self) -> "Solver | None":
        """Return the sketch to suggest, if it gives any variable that the user asked for."""
        asked = {v.quantity for v in self.variables if v.is_asked}
        return self.sketch if self.sketch and any(map(self.sketch.gives, asked)) else None

    def by_method(self, method: str) -> "Work":
        """Return a copy with only the solvers that a sweep's ``method`` allows, if it has any."""
        allowed = tuple(s for s in self.solvers if method in s.methods) or self.solvers
        others = [solver for solver in self.solvers if solver not in allowed]
        return replace(
            self,
            solvers=allowed,
            last_resort="method='auto'" if method == "dense" and others else self.last_resort,
            sketch=next((solver for solver in others if "sketch" in solver.methods), None),
        )

    def in_time(self) -> "Work":
        """Return a copy with only the solvers that follow the training in time."""
        return replace(
            self,
            solvers=tuple(solver for solver in self.solvers if solver.follows_time),
            sketch=None,
            declined=tuple(solver.name for solver in self.solvers if not solver.follows_time),
        )

    def __dask_tokenize__(self) -> tuple[Any, ...]:
        """Let each name stand for its row, which is far faster than pickling that."""
        from dask.tokenize import tokenize

        names = [variable.name for variable in self.variables]
        metrics = [variable.measure.own for variable in self.variables if variable.measure]
        solvers = [(type(solver).__name__, vars(solver)) for solver in self.solvers]
        return self.name, repr(names), repr(solvers), tokenize(metrics, self.exemptions)


@dataclass(frozen=True, kw_only=True)
class Study:
    """A kind of sweep. The planner, the store, scenario files, summaries and plots all read this.

    Parameters
    ----------
    name
        The name of its public class. A store's fingerprint holds it, so it never changes.
    kind
        Its name in a scenario file.
    axes
        Its dimensions, in order. The first has the labels of its models.
    on_request
        Further dimensions that it can have: "time", and "test" for data with named test sets.
    model
        Makes a model from one such label and the law of the weights.
    works
        Its variables, with the solvers of each.
    answers
        The errors of which it gives one best value for each cell. An accuracy is for the first.
    main
        The variables that ``best`` and a heat map take by default: the first that has values.
    samples
        What it reads: a training set with a test set, only a pilot, a series, or nothing.
    model_fields
        Axes and constants that set the field of that name on each model.
    plot
        Its usual figure: curves of errors, a band around one curve, or a spectrum.
    cure
        What a user can do where its theory is in doubt, beside raising the ridge.
    format_version
        The first format of stores that had it.
    """

    name: str
    kind: str
    axes: tuple[str, ...]
    on_request: tuple[str, ...] = ()
    model: Callable[[Any, WeightLaw], Any]
    works: tuple[Work, ...]
    answers: tuple[Answer, ...] = ()
    main: tuple[str, ...]
    samples: Literal["tested", "pilot", "series", "none"] = "tested"
    model_fields: tuple[str, ...] = ()
    plot: Literal["errors", "band", "spectrum"] = "errors"
    cure: str = "Trust a simulation with many seeds there"
    format_version: int = 2

    @property
    def variables(self) -> list[Variable]:
        """The rows of all its answers and works."""
        answers = [row for answer in self.answers for row in answer.variables]
        return answers + [row for work in self.works for row in work.variables]

    def for_loss(self, loss: str) -> "Study":
        """Return a copy with only the works that apply to a loss."""
        applies = (None, "squared" if loss == "squared" else "other")
        works = []
        for work in self.works:
            if work.loss in applies:
                rows = [
                    replace(row, long_name=row.long_name.replace("{loss}", loss))
                    for row in work.variables
                ]
                works.append(replace(work, variables=tuple(rows)))
        answers = [
            replace(answer, meaning=answer.meaning.replace("{loss}", loss))
            for answer in self.answers
            if answer.loss in applies
        ]
        return replace(self, works=tuple(works), answers=tuple(answers))

    def with_metrics(self, measures: Sequence[Measure]) -> "Study":
        """Return a copy with a row for each of the user's own among ``measures``."""
        own = {measure.own.name: measure for measure in measures if measure.own}
        works = []
        for work in self.works:
            rows = [work.row_of_metric(*metric) for metric in own.items() if work.metric]
            works.append(replace(work, variables=(*work.variables, *rows)))
        return replace(self, works=tuple(works))

    def __dask_tokenize__(self) -> str:
        return self.name  # a specification has the chosen works beside it
