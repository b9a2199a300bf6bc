"""The specification of a sweep: all that decides its cells, checked, and nothing about a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..datasets.data import Recipe
from ..linalg.krylov.lanczos import IterativeOptions
from ..models import ratios
from ..models.features import FeatureMap, GivenKernel
from ..models.kernels import Covariance
from ..models.losses import Loss
from ..models.reservoir import Reservoir
from ..models.weights import weight_law
from ..solvers.base import Request, Settings
from ..store.grid import Array, Axes
from ..theory import spectrum
from .axes import AXES, TWINS
from .families import Family
from .parameters import Maker, Template

_TRIAL_SAMPLES = 256  # on which a user's kernel is tried before any work


Point = Mapping[str, int]  # a position on each of some axes


def kernel_of(function: Any) -> Covariance | None:
    if isinstance(function, FeatureMap | GivenKernel | Reservoir):
        return function.expected_kernel()
    return function if isinstance(function, Covariance) else None


@dataclass(frozen=True, kw_only=True)
class Specification:
    kind: str  # the name of our class, which a user's subclass shares
    recipe: Recipe  # the data set
    axes: Axes
    templates: tuple[Template, ...]  # one for each label of the first axis
    make: Maker  # gives their feature maps, kernels or populations
    fields: tuple[str, ...]  # axes that set a field of those, such as a reservoir's radius
    law: Template  # of the weights
    families: tuple[Family, ...]  # with only the chosen variables and the allowed solvers
    method: str
    options: IterativeOptions
    precision: str
    sketch_width: int  # also without that method, for a plan to weigh it
    mask: Array | None = None  # the cells that were asked for; it broadcasts against all the axes
    pilot: int | None = None  # the samples that every cell reads, where T is an inner axis
    loss: Loss | None = None  # if not the squared error
    leak: float = 1
    about: str  # the data, for people to read

    @property
    def parameters(self) -> list[str]:
        """The axes that ``over`` has made."""
        return [dim for dim in self.axes if AXES[dim].is_parameter]

    @property
    def special_axes(self) -> list[str]:
        """Those that its kind of sweep has only on request. A kernel's own axis is the ridge."""
        usual = "ridge" if "kernel" in self.axes else None
        stand_ins = [dim for dim in self.axes if AXES[dim].stands_for and dim != usual]
        return [*stand_ins, *self.parameters]

    def values(self, point: Point) -> dict[str, Any]:
        """Of the parameters, which are at their first value unless the point has them."""
        return {dim: self.axes[dim].item(point.get(dim, 0)) for dim in self.parameters}

    def function(self, point: Point) -> Any:
        """The feature map, the kernel or the population of a cell."""
        values = self.values(point)
        law = weight_law(values.get("weights") or self.law.filled(values))
        made = self.make(self.templates[point[next(iter(self.axes))]].filled(values), law)
        own = {dim: self.axes[dim].item(point.get(dim, 0)) for dim in self.fields}
        return replace(made, **own) if own else made

    def labelled_functions(self) -> Iterator[tuple[str, Any]]:
        """Each label of the first axis, with one of its functions for each law of the weights."""
        first = next(iter(self.axes))
        for index, label in enumerate(self.axes[first].tolist()):
            for law in range(len(self.axes.get("weights", self.axes.get("df", [None])))):
                yield label, self.function({first: index, "weights": law, "df": law})

    @property
    def law_label(self) -> str:
        if "weights" in self.axes:
            return "an axis"
        whole = weight_law(self.law.filled(self.values({}))).label
        return self.law.label(whole, self.parameters)

    def settings(self, point: Point) -> Settings:
        """The data set's parameters that are axes."""
        own = self.recipe.source.parameters()
        return tuple(item for item in self.values(point).items() if item[0] in own)

    def size(self, name: str, point: Point) -> Array:
        """The values of n or p at one T, which may come from their ratios to it."""
        if name in self.axes:
            return self.axes[name]
        return ratios.size_at(self.axes[TWINS[name]], self.axes["T"][point["T"]])

    def dimension(self, point: Point) -> int:
        """The p of a cell. It is 0 in a sweep without samples."""
        dim = next((dim for dim in ("p", "p_over_T") if dim in self.axes), None)
        return int(self.size("p", point)[point[dim]]) if dim else self.dimensions[0]

    @property
    def dimensions(self) -> list[int]:
        """All the values of p."""
        if "p_over_T" not in self.axes:
            return (
                list(self.axes["p"].tolist())
                if "p" in self.axes
                else [self.recipe.source.dimension or 0]
            )
        return list(
            np.unique(ratios.size_at(self.axes["p_over_T"][:, None], self.axes["T"])).tolist()
        )

    @property
    def sample_sizes(self) -> list[int]:
        """The numbers of training samples that are read."""
        return list(self.axes["T"].tolist()) if self.pilot is None else [self.pilot]

    @property
    def hidden(self) -> list[str]:
        """The variables that are computed only to judge those that were asked for."""
        return [v.name for family in self.families for v in family.variables if v.is_hidden]

    def family(self, name: str) -> Family:
        return next(family for family in self.families if family.name == name)

    def exemptions(self, family: Family) -> dict[str, Array]:
        """Under each reason, the cells where a family does not apply."""
        found = family.exemptions(self.axes) if family.exemptions else {}
        return {reason: cells for reason, cells in found.items() if cells.any()}

    def mask_of(self, family: Family | None) -> Array | None:
        """``mask``, without the cells where this family does not apply."""
        mask = self.mask
        for cells in self.exemptions(family).values() if family else ():
            mask = ~cells if mask is None else mask & ~cells
        return mask

    def requested(self, dims: Sequence[str], family: Family | None = None) -> Array:
        """Which cells over ``dims`` belong to a cell that was asked for. A read-only view."""
        shape = [len(self.axes[dim]) for dim in dims]
        if (mask := self.mask_of(family)) is None:
            return np.broadcast_to(True, shape)
        others = tuple(axis for axis, dim in enumerate(self.axes) if dim not in dims)
        return np.broadcast_to(mask.any(axis=others), shape)

    def request(self, family: Family) -> Request:
        """What asks a solver for the variables of ``family``."""
        return Request(
            quantities=frozenset(v.quantity for v in family.variables),
            measures=tuple(v.measure for v in family.variables if v.measure),
            options=self.options,
            sketch_width=self.sketch_width,
            loss=self.loss,
        )

    @property
    def data_seeds(self) -> list[int | None]:
        return (
            list(self.axes["data_seed"].tolist())
            if "data_seed" in self.axes
            else [self.recipe.seed]
        )

    def data(self, data_seed: int | None, settings: Settings = ()) -> Recipe:
        source = self.recipe.source
        source = source.with_parameters(dict(settings)) if settings else source
        return replace(self.recipe, source=source, seed=data_seed)

    def kernels(self) -> list[tuple[str, Covariance]]:
        """``labelled_functions``, as kernels."""
        found = ((label, kernel_of(function)) for label, function in self.labelled_functions())
        return [(label, kernel) for label, kernel in found if kernel]

    def samples_its_kernel(self) -> bool:
        """Tell whether some of the theory takes Φ from a wide network, for want of a formula."""
        if all(family.seeded or not family.status for family in self.families):
            return False
        return any(kernel.neurons for _, kernel in self.kernels())

    def trimmed(self) -> "Specification":
        """The same, without the samples that no cell uses, so that those are never sent."""
        source = self.recipe.source.trimmed(self.sample_sizes[-1], self.data_seeds)
        return replace(self, recipe=replace(self.recipe, source=source))

    def unit(self, family: Family, point: Point) -> "Specification":
        """One family alone, at one position on each of some axes."""
        cuts = {
            dim: slice(point[dim], point[dim] + 1) if dim in point else slice(None)
            for dim in self.axes
        }
        mask = self.mask
        if mask is not None:
            sizes = zip(cuts.values(), mask.shape, strict=True)
            mask = mask[tuple(cut if size > 1 else slice(None) for cut, size in sizes)]
        return replace(
            self,
            axes={dim: values[cuts[dim]] for dim, values in self.axes.items()},
            templates=self.templates[next(iter(cuts.values()))],
            families=(family,),
            mask=mask,
        )

    def try_own_kernels(self) -> None:
        """Refuse a user's kernel that already fails on the first samples."""
        own = [kernel for _, kernel in self.kernels() if kernel.own]
        if own and not self.recipe.source.block_bytes:
            p, T = self.dimensions[0], min(self.sample_sizes[-1], _TRIAL_SAMPLES)
            X = self.data(self.data_seeds[0]).problem(p, T).X
            for kernel in own:
                spectrum.positive_eigenvalues(kernel.matrix(X), kernel.label)
