"""From a sweep's arguments to its specification. What is wrong is refused here, before any work."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import checks
from ..datasets.data import Data, data_spec_of
from ..datasets.specification import DataSpecification
from ..linalg.devices import pytorch
from ..linalg.krylov.lanczos import IterativeOptions
from ..linalg.precision import DOUBLE, PRECISIONS
from ..models import own_weights, ratios
from ..models.own_weights import Weights
from ..models.weights import GAUSSIAN, weight_law
from ..store.grid import Array, Axes, distinct
from . import axes as axis_table
from . import choosing, leaving_out, parameters, refusals
from .accuracy import DEFAULT_MAX_SEEDS, FIRST_PILOT_SEED, Accuracy
from .accuracy import checked as checked_accuracy
from .axes import AXES, SEEDS, TWINS
from .parameters import Template
from .specification import Specification
from .study import Study, Work

_METHODS = ("auto", "dense", "iterative", "sketch")
_SKETCH_RATIO = 4  # to the largest n. The sketch's noise is then half that of one such network.
_MOST_SIZE = 2**62


def for_data_seeds(data_spec: DataSpecification, given: object) -> DataSpecification:
    """Keep only as many training samples as each of these data seeds has."""
    if given is None:
        return data_spec
    seeds = axis_table.numbers("data_seed", axis_table.listed("data_seed", given))
    return replace(data_spec, source=data_spec.source.for_seeds(seeds.tolist()))


def _given_axes(
    study: Study, arguments: Mapping[str, Any], tests: Collection[str]
) -> dict[str, Any]:
    """Put the study's axes in order, each under the name by which the user gave it."""
    given: dict[str, Any] = {}
    for dim in study.axes:
        stand_in = TWINS.get(dim, "")
        if stand_in in arguments and AXES[stand_in].stands_for == dim:
            given |= axis_table.one_of(dim, arguments[dim], stand_in, arguments[stand_in])
        else:
            given[dim] = arguments[dim]
        if dim in ("gamma", "ridge") and arguments.get("time") is not None:
            given["time"] = arguments["time"]
    if tests and "test" in study.on_request:
        given["test"] = list(tests)
    return given | {"data_seed": arguments.get("data_seed")}


def _lists(given: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, list[Any]]:
    """List the values of each axis that there is. The parameters come before the seeds."""
    given = {**{k: v for k, v in given.items() if k not in SEEDS}, **over, **given}
    lists = {
        dim: axis_table.listed(dim, values)
        for dim, values in given.items()
        if not (dim == "data_seed" and values is None)
    }
    axis_table.check_size({dim: len(values) for dim, values in lists.items()})
    for dim, values in lists.items():
        if not values and dim != "seed":  # which asks for theory alone
            raise ValueError(f"{dim}={checks.shown(given[dim])} is empty. Give at least one value.")
    return {dim: values for dim, values in lists.items() if values}


def _axis(data_spec: DataSpecification, dim: str, values: list[Any], *, reads_T: bool) -> Array:
    if dim == "test":
        return np.array(values, object)
    if dim == "weights":
        return distinct(np.array([weight_law(label).label for label in values], object))
    if dim == "p" or (dim == "T" and reads_T):
        axis = axis_table.numbers(dim, [data_spec.size(dim, x) if x is None else x for x in values])
        data_spec.size(dim, axis[-1])
        return axis
    return axis_table.numbers(dim, values)


def _largest(name: str, grid: Axes) -> int:
    """Return the largest n or p, which may follow T. It is 0 if the grid has neither."""
    ratio = f"{name}_over_T"
    if ratio not in grid:
        return int(grid[name][-1]) if name in grid else 0
    if float(grid[ratio][-1]) * int(grid["T"][-1]) > _MOST_SIZE:
        raise ValueError(f"{ratio}={grid[ratio][-1]:g} makes {name} too large. Lower it.")
    return int(ratios.size_at(grid[ratio][-1], grid["T"][-1]))


def _check_sizes(data_spec: DataSpecification, grid: Axes) -> None:
    own, largest = data_spec.source.dimension, _largest("p", grid)
    if data_spec.source.is_kernel and ("p_over_T" in grid or grid["p"].tolist() != [own]):
        raise ValueError("A precomputed kernel has no inputs to reduce. Leave out p and p_over_T.")
    if "p_over_T" in grid and own is not None and largest > own:
        raise ValueError(
            f"p_over_T={grid['p_over_T'][-1]:g} gives p={largest} at T={grid['T'][-1]}, which is "
            f"more than the {own} features of {data_spec.name}. Lower either."
        )


def _sketch_width(given: object, method: str, grid: Axes) -> int:
    widest = _largest("n", grid)
    if given is None:
        return _SKETCH_RATIO * widest
    if method != "sketch":
        raise ValueError(f"sketch_width has no effect with {method=}. Add method='sketch'.")
    if (width := checks.whole("sketch_width", given, 1)) < widest:
        raise ValueError(
            f"sketch_width={width} is below the largest n, {widest}. A sketch predicts only "
            "networks up to its own width. Give several times that, or leave it out."
        )
    return width


def _with_labels(spec: Specification) -> Specification:
    """Fill in the first axis, with each model once. Every value of a parameter is tried."""
    first = spec.label_axis
    found: dict[str, tuple[Template, Any]] = {}
    for index, template in enumerate(spec.templates):
        model = spec.model({first: index})
        label = template.label(model.label, spec.parameters)
        if found.setdefault(label, (template, model.users_own))[1] != model.users_own:
            raise ValueError(f"{first} has two different functions named {label!r}. Rename one.")
        tried = [*template.free, *(["weights"] if "weights" in spec.axes else [])]
        if index == 0:  # these are the same for every label
            tried += [*spec.law.free, *set(spec.study.model_fields) & set(spec.parameters)]
        for dim in tried:
            for position in range(len(spec.axes[dim])):
                spec.model({first: index, dim: position})
    for dim, _ in spec.settings({}):
        for position in range(len(spec.axes[dim])):
            spec.data(spec.data_spec.seed, spec.settings({dim: position}))
    axes = {**spec.axes, first: np.array(list(found), object)}
    return replace(spec, axes=axes, templates=tuple(template for template, _ in found.values()))


def _own_laws(given: Sequence[Any]) -> dict[str, Weights]:
    """Return a user's laws among the values of an axis, under their names."""
    found: dict[str, Weights] = {}
    for law in given:
        if isinstance(law, Weights) and found.setdefault(law.name, law) != law:
            raise ValueError(f"weights has two different laws named {law.name!r}. Rename one.")
    return found


def _with_laws_tried(spec: Specification) -> Specification:
    """Draw from each of a user's laws, which refuses a faulty one, and find the dependent ones."""
    widths = [spec.data_spec.output_width(p) for p in spec.dimensions]
    has_a_theory = "n" in spec.study.axes and any(work.is_theory for work in spec.works)
    dependent = []
    for own in (law.own for law in spec.laws() if law.own):
        for p in widths:
            own_weights.probe(own, p)
        ends = {widths[0], widths[-1]}
        if has_a_theory and not all(own_weights.has_independent_neurons(own, p) for p in ends):
            dependent.append(own.name)
    return replace(spec, dependent_laws=tuple(dependent))


def _possible_works(
    study: Study, theory: object, *, has_seeds: bool, has_accuracy: bool
) -> list[Work]:
    """Keep the works that the seeds and the switch ``theory`` leave."""
    if not isinstance(theory, bool | np.bool_):
        raise ValueError(f"theory={theory!r} is neither True nor False. Give one of them.")
    works = [work for work in study.works if theory or not work.is_theory]
    if not has_seeds:
        drawn = [variable for work in works if work.is_seeded for variable in work.variables]
        if any(variable.measure and variable.measure.own for variable in drawn):
            raise ValueError(
                "metrics have no theory, and seed=() simulates nothing. Give some seeds."
            )
        works = [work for work in works if not work.is_seeded]
    if not has_accuracy and not any(work.status for work in works):
        raise ValueError("seed=() with theory=False leaves nothing to do. Change one of them.")
    return works


def _with_solvers(work: Work, method: str, precision: str, grid: Axes) -> Work:
    """Keep the solvers that the method and any times allow, and set their precision."""
    work = work.by_method(method)
    if "time" in grid:
        work = work.in_time()
        if not work.solvers:
            raise ValueError(
                f"The {work.declined[0]} route has only the ridge fit, and cannot follow time=. "
                "Leave out either time or method."
            )
    return replace(work, solvers=tuple(s.in_precision(PRECISIONS[precision]) for s in work.solvers))


def _with_accuracy(spec: Specification, share: float, max_seeds: int) -> Specification:
    """Add the accuracy of the first answer. Its seeds measure the others too, for later runs."""
    others = [one for one in spec.study.answers if spec.data_spec.classes or not one.for_classes]
    answers = tuple(dict.fromkeys([*spec.answers, *others]))
    if "seed" in spec.axes and spec.axes["seed"][-1] >= FIRST_PILOT_SEED:
        raise ValueError(
            f"An accuracy takes the seeds from {FIRST_PILOT_SEED} on. Give lower ones."
        )
    [work] = (work for work in spec.study.works if work.is_seeded)
    work = work.only([one.simulated for one in answers])
    work = _with_solvers(work, spec.method, spec.precision, spec.axes)
    accuracy = Accuracy(
        share=share, max_seeds=max_seeds, answers=answers, asked=len(spec.answers), simulation=work
    )
    return replace(spec, accuracy=accuracy)


def _check_options(study: Study, method: str, precision: str, iterative: object) -> None:
    offered = {name for work in study.works for s in work.solvers for name in s.methods}
    if method in _METHODS and method not in offered and study.works[0].loss == "other":
        raise ValueError(f"method={method!r} is for the squared loss. Leave it out.")
    checks.choice("method", method, [name for name in _METHODS if name in offered])
    checks.choice("precision", precision, tuple(PRECISIONS))
    if not isinstance(iterative, IterativeOptions | None):
        raise TypeError(f"iterative={iterative!r} is not an rmt.IterativeOptions. Give one.")


def specify(
    study: Study,
    data: Data,
    axes: Mapping[str, Any],
    *,
    constants: Mapping[str, Any] | None = None,
    weights: object = GAUSSIAN.label,
    theory: object = True,
    over: object = None,
    variables: object = None,
    method: str = "dense",
    iterative: IterativeOptions | None = None,
    precision: str = DOUBLE.name,
    device: object = None,
    sketch_width: object = None,
    samples_read: int | None = None,
    accuracy: object = None,
    max_seeds: object = DEFAULT_MAX_SEEDS,
) -> Specification:
    """Check a sweep's arguments against its study.

    ``axes`` has what the user gave for each of the study's axes, for the axes that may take their
    places, and for ``data_seed``. The other arguments are those of ``Sweep``, or fields of the
    ``Specification``.
    """
    admitted = ["series"] if study.samples == "series" else ["layers", "kernel", "tests"]
    data_spec = data_spec_of(data, also=admitted)
    if study.samples in ("tested", "series") and not data_spec.source.test_size:
        raise ValueError("A sweep needs a test set, and these data have test_size=0. Raise it.")
    axes, constants = _given_axes(study, axes, data_spec.source.tests), constants or {}
    data_spec, varied = for_data_seeds(data_spec, axes["data_seed"]), parameters.checked(over, axes)
    (first, labels), *others = _lists(axes, varied).items()
    templates = tuple(Template.of(first, label, varied) for label in labels)
    law, has_samples = Template.of("weights", weights, varied), study.samples != "none"
    fields = {name: name in axes or name in constants for name in study.model_fields}
    parameters.check_takers(varied, templates, law if has_samples else None, data_spec, fields)
    grid = {
        dim: _axis(data_spec, dim, values, reads_T=samples_read is None) for dim, values in others
    }
    _check_sizes(data_spec, grid)
    _check_options(study, method, precision, iterative)
    asked = checked_accuracy(accuracy, max_seeds)
    possible = _possible_works(study, theory, has_seeds="seed" in grid, has_accuracy=bool(asked))
    works = [_with_solvers(work, method, precision, grid) for work in possible]
    chosen = choosing.variables(
        study, works, data_spec, variables, has_accuracy=bool(asked), has_time="time" in grid
    )
    spec = Specification(
        study=study,
        works=chosen.works,
        answers=chosen.answers,
        named=chosen.named,
        data_spec=data_spec,
        about=data_spec.described(without=[*varied, "tests"]) if has_samples else "no samples",
        axes={first: np.empty(0, object), **grid},
        templates=templates,
        law=law,
        own_laws=_own_laws(dict(others).get("weights", ())),
        constants=constants,
        method=method,
        options=iterative or IterativeOptions(),
        precision=precision,
        device=pytorch.named(device),
        sketch_width=_sketch_width(sketch_width, method, grid),
        samples_read=samples_read,
    )
    spec = _with_laws_tried(_with_labels(_with_accuracy(spec, *asked) if asked else spec))
    refusals.check(spec)
    return leaving_out.prepared(spec)
