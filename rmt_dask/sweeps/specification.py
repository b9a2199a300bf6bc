"""The specification of a sweep: all that decides its cells, checked, and nothing about a run."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..datasets.specification import DataSpecification
from ..linalg.devices.base import Device
from ..linalg.krylov.lanczos import IterativeOptions
from ..models import ratios
from ..models.features import FeatureMap, GivenKernel
from ..models.kernels import Covariance
from ..models.losses import LOSSES
from ..models.own_weights import Weights
from ..models.reservoir import Reservoir
from ..models.weights import WeightLaw, weight_law
from ..solvers.base import Request, Settings
from ..store.grid import Array, Axes
from ..theory import spectrum
from .accuracy import Accuracy
from .answers import Answer, extra_fields
from .axes import AXES, TWINS
from .parameters import Template
from .study import Study, Work

_TRIAL_SAMPLES = 256  # on which a user's kernel is tried before any work

Point = Mapping[str, int]  # a position on each of some axes


def kernel_of(model: Any) -> Covariance | None:
    """Return a model's kernel or its Φ, or None if it has neither."""
    if isinstance(model, FeatureMap | GivenKernel | Reservoir):
        return model.expected_kernel()
    return model if isinstance(model, Covariance) else None


@dataclass(frozen=True, kw_only=True)
class Specification:
    """A study with a user's data, axes and options. ``arguments.specify`` makes one."""

    study: Study
    works: tuple[Work, ...]  # the study's, with only the chosen variables and the allowed solvers
    answers: tuple[Answer, ...] = ()  # the chosen ones
    accuracy: Accuracy | None = None
    named: frozenset[str] | None = None  # the variables that the user has named, if any
    data_spec: DataSpecification  # the data set
    about: str  # the data, for people to read
    axes: Axes
    templates: tuple[Template, ...]  # one for each label of the first axis
    law: Template  # of the weights
    own_laws: Mapping[str, Weights] = field(default_factory=dict)  # on the axis of such laws
    dependent_laws: tuple[str, ...] = ()  # a user's, whose neurons are not drawn independently
    # Options with one value for all cells, such as the loss. One at its default is absent, so
    # that the fingerprints of stores from before it existed still match.
    constants: Mapping[str, Any]
    method: str
    options: IterativeOptions
    precision: str
    device: Device | None = None  # which changes no result, and so is in no fingerprint
    sketch_width: int  # also without that method, for a plan to weigh it
    mask: Array | None = None  # the cells that were asked for; it broadcasts against all the axes
    samples_read: int | None = None  # by every cell, where one computation serves every T

    @property
    def label_axis(self) -> str:
        """The axis with the labels of the models."""
        return self.study.axes[0]

    @property
    def parameters(self) -> list[str]:
        """The axes that ``over`` has made."""
        return [dim for dim in self.axes if AXES[dim].is_parameter]

    @property
    def special_axes(self) -> list[str]:
        """The axes that the study has only on request, beside the data seeds."""
        return [dim for dim in self.axes if dim not in (*self.study.axes, "data_seed")]

    @property
    def hidden(self) -> list[str]:
        """The variables that are computed only for the sake of those that were asked for."""
        names = [v.name for work in self.works for v in work.variables if v.is_hidden]
        if self.named is not None:
            rows = (row for answer in self.answers for row in answer.variables)
            names += [row.name for row in rows if row.name not in self.named]
        return [*names, *extra_fields(self.study.answers, ())]

    @property
    def answer_dims(self) -> tuple[str, ...]:
        return tuple(dim for dim in self.axes if dim != "seed")

    @property
    def axes_within_cells(self) -> Axes:
        """The samples of the longest test set and the outputs, if any variable lies over those."""
        if not any(row.of_each_sample for work in self.works for row in work.variables):
            return {}
        source = self.data_spec.source
        return {"sample": np.arange(source.longest_test), "output": np.arange(source.outputs)}

    def work(self, name: str) -> Work:
        """Return the work of this name."""
        return next(work for work in self.works if work.name == name)

    def values(self, point: Point) -> dict[str, Any]:
        """Return each parameter's value at a point, or its first if the point lacks it."""
        return {dim: self.axes[dim].item(point.get(dim, 0)) for dim in self.parameters}

    def _law(self, values: Mapping[str, Any]) -> WeightLaw:
        if "weights" in values:
            return weight_law(self.own_laws.get(values["weights"], values["weights"]))
        return weight_law(self.law.filled(values))

    def laws(self) -> list[WeightLaw]:
        """Return the law of the weights, or each on the axis of those."""
        count = len(self.axes.get("weights", [None]))
        return [self._law(self.values({"weights": index})) for index in range(count)]

    def model(self, point: Point) -> Any:
        """Make the feature map, the kernel, the reservoir or the population of a cell."""
        values = self.values(point)
        given = self.templates[point[self.label_axis]].filled(values)
        model = self.study.model(given, self._law(values))
        fields = {}
        for name in self.study.model_fields:
            if name in self.axes:
                fields[name] = self.axes[name].item(point.get(name, 0))
            elif name in self.constants:
                fields[name] = self.constants[name]
        return replace(model, **fields) if fields else model

    def labelled_models(self) -> Iterator[tuple[str, Any]]:
        """Yield each label, with one of its models for each law of the weights."""
        laws = self.axes.get("weights", self.axes.get("df", [None]))
        for index, label in enumerate(self.axes[self.label_axis].tolist()):
            for law in range(len(laws)):
                yield label, self.model({self.label_axis: index, "weights": law, "df": law})

    def kernels(self) -> list[tuple[str, Covariance]]:
        """Return ``labelled_models`` as kernels."""
        found = ((label, kernel_of(model)) for label, model in self.labelled_models())
        return [(label, kernel) for label, kernel in found if kernel]

    @property
    def law_label(self) -> str:
        """The law of the weights, as a store names it."""
        if "weights" in self.axes:
            return "an axis"
        whole = weight_law(self.law.filled(self.values({}))).label
        return self.law.label(whole, self.parameters)

    def settings(self, point: Point) -> Settings:
        """Return those of the data set's parameters that are axes, at a point."""
        own = self.data_spec.source.parameters()
        return tuple(item for item in self.values(point).items() if item[0] in own)

    def size(self, name: str, point: Point) -> Array:
        """Return the values of n or of p at one T, which may come from their ratios to it."""
        if name in self.axes:
            return self.axes[name]
        return ratios.size_at(self.axes[TWINS[name]], self.axes["T"][point["T"]])

    def dimension(self, point: Point) -> int:
        """Return the p of a cell. It is 0 in a sweep without samples."""
        for dim in ("p", "p_over_T"):
            if dim in self.axes:
                return int(self.size("p", point)[point[dim]])
        return self.dimensions[0]

    @property
    def dimensions(self) -> list[int]:
        """All the values of p."""
        if "p" in self.axes:
            return list(self.axes["p"].tolist())
        if "p_over_T" in self.axes:
            sizes = ratios.size_at(self.axes["p_over_T"][:, None], self.axes["T"])
            return list(np.unique(sizes).tolist())
        return [self.data_spec.source.dimension or 0]

    @property
    def sample_sizes(self) -> list[int]:
        """The numbers of training samples that are read."""
        return list(self.axes["T"].tolist()) if self.samples_read is None else [self.samples_read]

    @property
    def data_seeds(self) -> list[int | None]:
        """The seeds that draw or split the data."""
        if "data_seed" in self.axes:
            return list(self.axes["data_seed"].tolist())
        return [self.data_spec.seed]

    def data(self, data_seed: int | None, settings: Settings = ()) -> DataSpecification:
        """Return the data set at one data seed, and with some of its parameters set."""
        source = self.data_spec.source
        source = source.with_parameters(dict(settings)) if settings else source
        return replace(self.data_spec, source=source, seed=data_seed)

    def exemptions(self, work: Work) -> dict[str, Array]:
        """Return under each reason the cells to which a work does not apply."""
        found = work.exemptions(self.axes) if work.exemptions else {}
        if self.dependent_laws and work.is_theory:
            labels = [law.label in self.dependent_laws for law in self.laws()]
            cells = np.reshape(labels, [-1 if dim == "weights" else 1 for dim in self.axes])
            reason = (
                f"The neurons of weights={self.dependent_laws[0]!r} are not drawn independently, "
                "as the theory needs, so it is missing there."
            )
            found = {**found, reason: cells}
        return {reason: cells for reason, cells in found.items() if cells.any()}

    def mask_of(self, work: Work | None) -> Array | None:
        """Return ``mask``, without the cells to which a work does not apply."""
        mask = self.mask
        for cells in self.exemptions(work).values() if work else ():
            mask = ~cells if mask is None else mask & ~cells
        return mask

    def requested(self, dims: Sequence[str], work: Work | None = None) -> Array:
        """Mark the points over ``dims`` that hold a requested cell, in a read-only view."""
        shape = [len(self.axes[dim]) for dim in dims]
        mask = self.mask_of(work)
        if mask is None:
            return np.broadcast_to(True, shape)
        others = tuple(axis for axis, dim in enumerate(self.axes) if dim not in dims)
        return np.broadcast_to(mask.any(axis=others), shape)

    def request(self, work: Work) -> Request:
        """Return what asks a solver for the variables of a work."""
        return Request(
            quantities=frozenset(v.quantity for v in work.variables),
            measures=tuple(v.measure for v in work.variables if v.measure),
            of_training=frozenset(v.quantity for v in work.variables if v.without == "test"),
            options=self.options,
            sketch_width=self.sketch_width,
            loss=LOSSES[self.constants["loss"]] if "loss" in self.constants else None,
            device=self.device if work.status else None,  # trivial work stays on the host
        )

    def trimmed(self) -> "Specification":
        """Return a copy without the samples that no cell uses, so that those are never sent."""
        source = self.data_spec.source.trimmed(self.sample_sizes[-1], self.data_seeds)
        return replace(self, data_spec=replace(self.data_spec, source=source))

    def only(self, work: Work) -> "Specification":
        """Return a copy with one work alone, and without answers."""
        return replace(self, works=(work,), answers=())

    def simulating(self, seeds: Array, cells: Array) -> "Specification":
        """Return the simulation of an accuracy. ``cells`` lies over the answers' axes and seeds."""
        assert self.accuracy is not None
        last = {dim: values for dim, values in self.axes.items() if dim == "data_seed"}
        axes = {dim: self.axes[dim] for dim in self.answer_dims if dim not in last}
        axes |= {"seed": seeds, **last}
        mask = np.moveaxis(cells, -1, list(axes).index("seed"))
        return replace(self.only(self.accuracy.simulation), axes=axes, mask=mask)

    def at(self, point: Point) -> "Specification":
        """Return a copy with one position on each axis of a point."""
        cuts = dict.fromkeys(self.axes, slice(None))
        cuts |= {dim: slice(position, position + 1) for dim, position in point.items()}
        mask = self.mask
        if mask is not None:
            sizes = zip(cuts.values(), mask.shape, strict=True)
            mask = mask[tuple(cut if size > 1 else slice(None) for cut, size in sizes)]
        return replace(
            self,
            axes={dim: values[cuts[dim]] for dim, values in self.axes.items()},
            templates=self.templates[cuts[self.label_axis]],
            mask=mask,
        )

    def try_own_kernels(self) -> None:
        """Refuse a user's kernel that already fails on the first samples."""
        own = [kernel for _, kernel in self.kernels() if kernel.own]
        if own and not self.data_spec.source.block_bytes:
            p, T = self.dimensions[0], min(self.sample_sizes[-1], _TRIAL_SAMPLES)
            X = self.data(self.data_seeds[0]).problem(p, T).X
            for kernel in own:
                spectrum.positive_eigenvalues(kernel.matrix(X), kernel.label)
