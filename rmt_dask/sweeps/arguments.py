"""From a sweep's arguments to its specification. What is wrong is refused here, before any work."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .. import checks
from ..datasets.data import Data, Recipe, recipe_of
from ..linalg.krylov.lanczos import IterativeOptions
from ..linalg.precision import DOUBLE, PRECISIONS
from ..models import kernels, ratios
from ..models.weights import GAUSSIAN, weight_law
from ..store.grid import Array, Axes, distinct
from . import axes as axis_table
from . import families as family_table
from . import leaving_out, parameters
from .axes import SEEDS
from .families import Family
from .parameters import Maker, Template
from .specification import Specification

_METHODS = ("auto", "dense", "iterative", "sketch")  # only random features have the last
_SKETCH_RATIO = 4  # to the largest n. The sketch's noise is then half that of one such network.
_MOST_SIZE = 2**62


def for_data_seeds(recipe: Recipe, given: object) -> Recipe:
    """With only as many training samples as each of these data seeds has."""
    if given is None or not recipe.source.dependence:
        return recipe
    seeds = axis_table.numbers("data_seed", axis_table.listed("data_seed", given))
    return replace(recipe, source=recipe.source.for_seeds(seeds.tolist()))


def _lists(given: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values of each axis that there is. The parameters come before the seeds."""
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


def _axis(recipe: Recipe, dim: str, values: list[Any], *, reads_T: bool) -> Array:
    if dim == "weights":
        return distinct(np.array([weight_law(label).label for label in values], object))
    if dim == "p" or (dim == "T" and reads_T):
        axis = axis_table.numbers(dim, [recipe.size(dim, x) if x is None else x for x in values])
        recipe.size(dim, axis[-1])
        return axis
    return axis_table.numbers(dim, values)


def _largest(name: str, grid: Axes) -> int:
    """Of n or p, which may follow T. It is 0 if the grid has neither."""
    if (ratio := f"{name}_over_T") not in grid:
        return int(grid[name][-1]) if name in grid else 0
    if float(grid[ratio][-1]) * int(grid["T"][-1]) > _MOST_SIZE:
        raise ValueError(f"{ratio}={grid[ratio][-1]:g} makes {name} too large. Lower it.")
    return int(ratios.size_at(grid[ratio][-1], grid["T"][-1]))


def _check_sizes(recipe: Recipe, grid: Axes) -> None:
    own, largest = recipe.source.dimension, _largest("p", grid)
    if recipe.source.is_kernel and ("p_over_T" in grid or grid["p"].tolist() != [own]):
        raise ValueError("A precomputed kernel has no inputs to reduce. Leave out p and p_over_T.")
    if "p_over_T" in grid and own is not None and largest > own:
        raise ValueError(
            f"p_over_T={grid['p_over_T'][-1]:g} gives p={largest} at T={grid['T'][-1]}, which is "
            f"more than the {own} features of {recipe.name}. Lower either."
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
    """Name the first axis, with each function once. Every value of a parameter is tried."""
    first, found = next(iter(spec.axes)), dict[str, tuple[Template, Any]]()
    for index, template in enumerate(spec.templates):
        function = spec.function({first: index})
        label = template.label(function.label, spec.parameters)
        if found.setdefault(label, (template, function.users_own))[1] != function.users_own:
            raise ValueError(f"{first} has two different functions named {label!r}. Rename one.")
        for dim in (
            *template.free,
            *(*spec.law.free, *set(spec.fields) & set(spec.parameters)) * (not index),
        ):
            for position in range(len(spec.axes[dim])):
                spec.function({first: index, dim: position})
    for dim, _ in spec.settings({}):
        for position in range(len(spec.axes[dim])):
            spec.data(spec.recipe.seed, spec.settings({dim: position}))
    axes = {**spec.axes, first: np.array(list(found), object)}
    return replace(spec, axes=axes, templates=tuple(template for template, _ in found.values()))


def _check_precomputed(spec: Specification) -> None:
    first, labels = next(iter(spec.axes.items()))
    is_used = kernels.PRECOMPUTED.label in labels.tolist() and any(
        kernels.is_precomputed(template.given) for template in spec.templates
    )
    if not spec.recipe.source.is_kernel:
        if is_used:
            raise ValueError(f"{first}='precomputed' needs the data of rmt.datasets.from_kernel.")
    elif not is_used or len(labels) > 1:
        raise ValueError(
            f"These data are a kernel matrix, without inputs. Use {first}='precomputed'."
        )
    elif "seed" in spec.axes:
        raise ValueError("A precomputed kernel has no features to simulate. Add seed=().")
    elif spec.method == "sketch":
        raise ValueError("A precomputed kernel has no features to sketch. Use another method.")


def specify(
    *,
    kind: str,
    data: Data,
    axes: Mapping[str, Any],
    make: Maker,
    families: Sequence[Family],
    variables: object,
    over: object,
    weights: object = GAUSSIAN.label,
    method: str = "dense",
    iterative: IterativeOptions | None = None,
    precision: str = DOUBLE.name,
    sketch_width: object = None,
    pilot: int | None = None,
    fields: Mapping[str, bool] | None = None,
) -> Specification:
    """Check a sweep's arguments. ``make`` resolves each label of the first of ``axes``.

    ``fields`` are those of its functions that axes may set, with whether each is given already.
    """
    recipe = recipe_of(data, also=["series"] if kind == "ReservoirSweep" else ["layers", "kernel"])
    if pilot is None and not recipe.source.test_size:
        raise ValueError("A sweep needs a test set, and these data have test_size=0. Raise it.")
    recipe, varied = for_data_seeds(recipe, axes.get("data_seed")), parameters.checked(over, axes)
    (first, given), *others = _lists(axes, varied).items()
    templates = [Template.of(first, one, varied) for one in given]
    law = Template.of("weights", weights, varied)
    parameters.check_takers(varied, templates, None if pilot == 0 else law, recipe, fields or {})
    grid = {dim: _axis(recipe, dim, values, reads_T=pilot is None) for dim, values in others}
    _check_sizes(recipe, grid)
    checks.choice("method", method, _METHODS if kind == "Sweep" else _METHODS[:-1])
    checks.choice("precision", precision, tuple(PRECISIONS))
    if not isinstance(iterative, IterativeOptions | None):
        raise TypeError(f"iterative={iterative!r} is not an rmt.IterativeOptions. Give one.")
    possible = [
        f.by_method(method).in_precision(PRECISIONS[precision])
        for f in families
        if "seed" in grid or not f.seeded
    ]
    unmeasured = (
        v.measure for f in families if f.seeded and "seed" not in grid for v in f.variables
    )
    if any(measure and measure.own for measure in unmeasured):
        raise ValueError("metrics have no theory, and seed=() simulates nothing. Give some seeds.")
    if isinstance(variables, Iterator):  # which could be read only once
        variables = list(variables)
    if recipe.source.dependence == "order":
        possible = leaving_out.without_its_variables(possible, variables)
    if not any(family.status for family in possible):
        raise ValueError("seed=() with theory=False leaves nothing to do. Change one of them.")
    spec = Specification(
        kind=kind,
        recipe=recipe,
        axes={first: np.empty(0, object), **grid},
        templates=tuple(templates),
        make=make,
        fields=tuple(name for name in fields or () if name in grid),
        law=law,
        families=family_table.chosen(possible, recipe.classes, variables),
        method=method,
        precision=precision,
        sketch_width=_sketch_width(sketch_width, method, grid),
        options=iterative or IterativeOptions(),
        pilot=pilot,
        about="no samples" if pilot == 0 else recipe.described(without=varied),
    )
    _check_precomputed(spec := _with_labels(spec))
    return leaving_out.prepared(spec)
