"""``over``: axes for the parameters that a label or a synthetic data set leaves out."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .. import checks
from ..datasets.specification import DataSpecification
from ..models import activations, kernels, labels, weights
from ..models.activations import Activation
from ..models.populations import population
from .axes import AXES, TWINS

_DEFAULTS: Mapping[str, Mapping[str, Mapping[str, float]]] = {
    "sigma": activations.DEFAULTS,
    "kernel": kernels.DEFAULTS,
    "population": population.DEFAULTS,
    "weights": weights.DEFAULTS,
}
_ON_REQUEST = {
    "time": "Give it as time=, to a Sweep or a KernelSweep.",
    "test": "Give tests= to the data set.",
}


@dataclass(frozen=True, kw_only=True)
class Template:
    """A label, or a user's own function, whose ``free`` parameters the grid fills in."""

    given: Any
    name: str = ""
    fixed: tuple[tuple[str, float], ...] = ()  # the parameters that the user gave
    open: tuple[tuple[str, float], ...] = ()  # the others, with their defaults
    free: tuple[str, ...] = ()  # those of the others that are axes

    @classmethod
    def of(cls, argument: str, given: Any, over: Collection[str]) -> "Template":
        if argument == "sigma" and kernels.has_no_features(given):
            argument = "kernel"
        if callable(given) and argument != "weights":
            labels.given(argument, given, {"relu": {}})  # refuses a bare function, with the cure
        if isinstance(given, Activation):
            name, defaults = given.name, activations.PLAIN
            fixed = {k: getattr(given, k) for k, v in defaults.items() if getattr(given, k) != v}
        elif isinstance(given, str) and over and not kernels.is_precomputed(given):
            name, fixed = labels.given(argument, given, _DEFAULTS[argument])
            defaults = dict(_DEFAULTS[argument][name])
        else:
            return cls(given=given)
        return cls(
            given=given,
            name=name,
            fixed=tuple((key, fixed[key]) for key in defaults if key in fixed),
            open=tuple(item for item in defaults.items() if item[0] not in fixed),
            free=tuple(key for key in defaults if key in over and key not in fixed),
        )

    def filled(self, values: Mapping[str, Any]) -> Any:
        """Return the label or the function that the user would have given for these values."""
        own = {key: values[key] for key in self.free}
        if not own:
            return self.given
        if isinstance(self.given, Activation):
            return replace(self.given, **own)
        return labels.spell(self.name, dict(self.fixed) | own)

    def label(self, whole: str, over: Collection[str]) -> str:
        """Spell ``whole`` without the free parameters. One fixed beside its axis always shows."""
        if not any(key in over for key, _ in (*self.fixed, *self.open)):
            return whole
        values, order = dict(self.open + self.fixed), _order(self.name)
        shown = [key for key in order if key in values and key not in self.free]
        shown = [key for key in shown if key in over or activations.PLAIN.get(key) != values[key]]
        return labels.spell(self.name, {key: values[key] for key in shown})


def _order(name: str) -> Sequence[str]:
    """Return the order in which a label spells its parameters."""
    return list(next((d[name] for d in _DEFAULTS.values() if name in d), activations.PLAIN))


def checked(over: object, axes: Collection[str]) -> dict[str, Any]:
    """Check ``over``, and sort its parameters into the order that they have as dimensions."""
    if over is None:
        return {}
    if not isinstance(over, Mapping) or not all(isinstance(name, str) for name in over):
        raise ValueError(
            f"over={checks.shown(over)} is not a dictionary of parameters. Write it like "
            "over={'length': [0.5, 1, 2]}."
        )
    for name in over:
        if name in AXES and not AXES[name].is_parameter:
            cure = f"Give it once, as {name}=." if name in axes else "This sweep has no such axis."
            if name in _ON_REQUEST:
                cure = _ON_REQUEST[name]
            if TWINS.get(name) in axes:
                cure = f"Give {name}= in place of {TWINS[name]}=."
            raise ValueError(f"over has {name!r}, which is an argument of its own. {cure}")
    return dict(sorted(over.items()))


def check_takers(
    over: Collection[str],
    templates: Sequence[Template],
    law: Template | None,
    data_spec: DataSpecification,
    fields: Mapping[str, bool],
) -> None:
    """Refuse a parameter that nothing takes, or that is given wherever it is taken."""
    given_in = {
        key: "the data set" for key, is_given in data_spec.source.parameters().items() if is_given
    }
    takers = {key for key in data_spec.source.parameters() if key not in given_in}
    given_in |= {key: f"{key}=" for key, is_given in fields.items() if is_given}
    takers |= fields.keys() - given_in.keys()
    for template in (*templates, *([law] if law else [])):
        takers |= {key for key, _ in template.open}
        shown = getattr(template.given, "name", template.given)
        given_in |= {key: repr(shown) for key, _ in template.fixed}
    if law and law.name == weights.GAUSSIAN.label:
        takers.add("weights")
    elif law:
        given_in["weights"] = f"weights={law.given!r}"
    for name in over:
        if name in given_in and name not in takers:
            raise ValueError(
                f"{name} is given twice: in over, and in {given_in[name]}. Leave it out there."
            )
        if name not in takers:
            cure = checks.suggest(name, sorted(takers)) if takers else "Leave it out."
            raise ValueError(
                f"over has {checks.shown(name)}, which no label here takes, nor the data set. "
                f"{cure}"
            )
