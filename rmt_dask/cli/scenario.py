"""Scenario files: TOML that describes sweeps. They are data, and nothing in them is evaluated."""

import inspect
import math
import re
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import numpy as np
import zarr
from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model, model_validator

from .. import checks, datasets
from ..linalg.krylov.lanczos import IterativeOptions
from ..models.populations.population import Population
from ..store.grid import WITHIN_A_CELL
from ..sweeps import axes
from ..sweeps.base import BaseSweep
from ..sweeps.studies import sweep_classes


def _kernel_file(
    path: Path,
    target: str,
    test_size: float | None = None,
    task: str | None = None,
    data_seed: int | None = 0,
) -> datasets.Data:
    """Read an .npz file or a Zarr group, with the matrix as ``K`` and the targets as ``target``."""
    arrays = zarr.open_group(path, mode="r") if path.is_dir() else np.load(path)
    if not {"K", str(target)} <= set(arrays.keys() if hasattr(arrays, "keys") else ()):
        raise ValueError(f"{path.name} must hold the arrays 'K' and {target!r}.")
    return datasets.from_kernel(
        arrays["K"], arrays[target], test_size=test_size, task=task, data_seed=data_seed
    )


_SOURCES: dict[str, Callable[..., datasets.Data]] = {
    "file": datasets.from_file,
    "kernel": _kernel_file,
    "digits": datasets.digits,
    "mnist": datasets.mnist,
    "fashion_mnist": datasets.fashion_mnist,
    "gaussian_mixture": datasets.gaussian_mixture,
    "narma10": datasets.narma10,
    "series": datasets.series_from_file,
    "teacher": datasets.teacher,
}
_POPULATIONS: dict[str, Callable[..., Population]] = {
    "spectrum": Population,
    "power_law": Population.power_law,
    "isotropic": Population.isotropic,
}
_ARGUMENTS = {
    name: axis
    for name, axis in axes.AXES.items()
    if not axis.is_parameter and name not in ("test", *WITHIN_A_CELL)  # which the data decide
}
_NUMERIC = [name for name, axis in _ARGUMENTS.items() if axis.kind != "label"]
MAX_BYTES = 2 * 10**6
MAX_KEY_PARTS = 32  # tomllib needs memory in the square of their number
# A bare or a quoted part, and its dot. The guards keep the search linear in the text.
_KEY_PART = r"""(?:(?<![\w-])[\w-]++|(?<!\\)"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')[ \t]*+\.[ \t]*+"""
_LONG_KEY = re.compile(f"(?:{_KEY_PART}){{{MAX_KEY_PARTS}}}")
_LONGEST_MESSAGE = 900


class _Section(BaseModel):
    model_config = ConfigDict(strict=True, extra="forbid")

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, table: Any) -> Any:
        for name in table if isinstance(table, dict) else ():
            checks.choice("the key", name, cls.model_fields)
        return table

    def given(self, *without: str) -> dict[str, Any]:
        return {k: getattr(self, k) for k in sorted(self.model_fields_set) if k not in without}


class _Range(_Section):
    log: list[float] | None = Field(None, min_length=2, max_length=2)
    linear: list[float] | None = Field(None, min_length=2, max_length=2)
    range: list[int] | None = Field(None, min_length=2, max_length=3)
    num: int | None = Field(None, ge=1)

    def values(self, name: str) -> Any:
        if self.model_fields_set not in ({"log", "num"}, {"linear", "num"}, {"range"}):
            raise ValueError(
                f"{name} is not a range. Write {{ log = [first, last], num = 9 }}, the same with "
                "linear, or { range = [start, stop] }."
            )
        if self.range:
            checks.whole(f"{name}: the step", [*self.range, 1][2])
            return range(*self.range)
        axes.check_size({name: self.num or 0})
        first, last = (
            checks.real(name, end, 0 if self.log else -math.inf, strict=bool(self.log))
            for end in self.log or self.linear or ()
        )
        points = np.linspace(first, last, self.num or 0)
        if self.log:  # as np.logspace gives them, so that Python users can select the same values
            points = np.logspace(np.log10(first), np.log10(last), len(points))
        return points.round() if name in axes.AXES and axes.AXES[name].is_whole else points


class _LayerSection(_Section):
    sigma: str
    width: int
    layer_seed: int | None = None
    weights: str | None = None


class _DataSection(_Section):
    source: str
    path: str | None = None
    test_path: str | None = None
    tests: dict[str, str] | None = None
    target: str | list[str] | None = None
    features: str | list[str] | None = None
    exclude: str | list[str] | None = None
    sep: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    skiprows: int | None = None
    header: bool | None = None
    groups: str | int | None = None
    order: str | int | None = None
    stratify: bool | None = None
    categorical: str | list[str] | None = None
    date_format: str | None = None
    sheet: str | None = None
    function: str | None = None
    noise: float | None = None
    outputs: int | None = None
    covariance: str | list[float] | list[list[float]] | None = None
    power: list[float] | None = None
    length: int | None = None
    washout: int | None = None
    horizon: int | None = None
    preset: str | None = None
    means: list[list[float]] | None = None
    covariances: list[float | list[float] | list[list[float]]] | None = None
    proportions: list[float] | None = None
    flip: float | None = None
    classes: list[int | str] | None = None
    test_size: int | float | None = None
    task: str | None = None
    data_seed: int | Literal["none"] | None = None
    preprocess: str | None = None
    reduce: str | None = None
    through: list[_LayerSection] = Field(default_factory=list)

    def build(self, folder: Path) -> datasets.Data:
        make, options = (
            _SOURCES[checks.choice("source", self.source, _SOURCES)],
            self.given("source", "through"),
        )
        for name in options.keys() & {"path", "test_path"}:
            options[name] = folder / Path(options[name]).expanduser()
        if self.tests:
            options["tests"] = {k: folder / Path(x).expanduser() for k, x in self.tests.items()}
        if self.data_seed == "none":
            options["data_seed"] = None
        data = make(**_accepted(make, f"source={self.source!r}", options))
        for layer in self.through:
            data = data.through(**layer.given())
        return data


class _IterativeSection(_Section):
    tolerance: float | None = None
    probes: int | None = None
    seed: int | None = None
    max_steps: int | None = None


# A key for each axis. Numeric ones are left to the sweep's own checks, whose messages say more.
_AXIS_KEYS: dict[str, Any] = {
    name: (Any if name in _NUMERIC else str | list[str] | None, None) for name in _ARGUMENTS
}
_AxesSection: Any = create_model("_AxesSection", __base__=_Section, **_AXIS_KEYS)


def _axis(name: str, given: Any) -> Any:
    return _Range.model_validate(given).values(name) if isinstance(given, dict) else given


def _population(given: Any) -> Any:
    """A label stays as it is. A table has a ``kind``, and the arguments of that kind."""
    if not isinstance(given, dict):
        return str(given)
    options = dict(given)
    kind = checks.choice("population.kind", options.pop("kind", "spectrum"), _POPULATIONS)
    return _POPULATIONS[kind](**_accepted(_POPULATIONS[kind], f"population.{kind=}", options))


class _SweepSection(_AxesSection):  # type: ignore[misc]
    kind: str = "features"
    data: _DataSection | None = None
    weights: str | None = None
    theory: bool | Literal["auto"] | None = None
    variables: list[str] | None = None
    method: str | None = None
    precision: str | None = None
    device: str | None = None
    sketch_width: Any = None
    accuracy: Any = None
    max_seeds: Any = None
    pilot: Any = None
    loss: str | None = None
    leak: float | None = None
    over: dict[str, Any] | None = None
    metrics: list[str] | None = None
    population: Any = None
    iterative: _IterativeSection | None = None

    @property
    def sweep_class(self) -> type[BaseSweep]:
        classes = sweep_classes()
        return classes[checks.choice("kind", self.kind, classes)]

    def build(self, data: datasets.Data | None, device: str | None) -> BaseSweep:
        kind = self.sweep_class
        options = self.given("kind", "data")
        options |= {name: _axis(name, options[name]) for name in options.keys() & _NUMERIC}
        if self.over:
            options["over"] = {name: _axis(name, given) for name, given in self.over.items()}
        if (laws := self.population) is not None:
            options["population"] = list(
                map(_population, laws if isinstance(laws, list) else [laws])
            )
        options |= {"data": data} if data else {}
        options |= {"device": device} if device is not None else {}
        if device == "none":  # for NumPy, whatever the file says
            del options["device"]
        if self.iterative:
            options["iterative"] = IterativeOptions(**self.iterative.given())
        return kind(**_accepted(kind, f"kind={self.kind!r}", options))


class _Scenario(_Section):
    description: str = ""
    data: _DataSection | None = None
    sweep: _SweepSection | None = None
    sweeps: dict[str, _SweepSection] = Field(default_factory=dict)


def _accepted(make: Callable[..., Any], what: str, options: dict[str, Any]) -> dict[str, Any]:
    parameters = inspect.signature(make).parameters
    for name in options.keys() - parameters.keys():
        raise ValueError(
            f"{what} takes no key {checks.shown(name)}. {checks.suggest(name, parameters)}"
        )
    for name, parameter in parameters.items():
        if parameter.default is parameter.empty and name not in options:
            raise ValueError(f"{what} needs the key {name!r}. Add it.")
    return options


def _explain(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first = error.errors()[0]
    place = ".".join(
        str(key) for key in first["loc"] if not re.search(r"\[|^(str|int|float)$", str(key))
    )
    said = first["msg"].removeprefix("Value error, ")
    got = "" if isinstance(first["input"], dict) else f", not {checks.shown(first['input'])}"
    return f"{place}: {said}{got}".removeprefix(": ")


def build(
    content: dict[str, Any], folder: Path, only: str | None = None, device: str | None = None
) -> dict[str, BaseSweep]:
    """Make the sweeps, under their names. A lone ``[sweep]`` has the empty name.

    A ``device`` takes the place of the file's own.
    """
    scenario = _Scenario.model_validate(content)
    if bool(scenario.sweep) == bool(scenario.sweeps):
        raise ValueError("It needs either one [sweep] table or named [sweeps.NAME] tables.")
    tables = {"": scenario.sweep} if scenario.sweep else scenario.sweeps
    if len({name.lower() for name in tables}) < len(tables) or not all(
        re.fullmatch(r"\w[\w-]*", name) for name in scenario.sweeps
    ):
        raise ValueError(
            "Sweeps' names become folders: use distinct ones of letters, digits, - and _."
        )
    if only is not None:
        tables = {only: scenario.sweeps[checks.choice("--only", only, scenario.sweeps)]}
    loaded: dict[str, datasets.Data] = {}
    sweeps = {}
    for name, table in tables.items():
        try:
            if table.sweep_class._study.samples == "none" and not table.data:
                sweeps[name] = table.build(None, device)
                continue
            if (data := table.data or scenario.data) is None:
                raise ValueError("There is no [data] table. Add one, with a source.")
            if (key := data.model_dump_json()) not in loaded:
                loaded[key] = data.build(folder)
            sweeps[name] = table.build(loaded[key], device)
        except ValueError as error:
            where = f"sweeps.{name}: " if name else ""
            raise ValueError(where + _explain(error)) from None
    return sweeps


def _parsed(text: str) -> dict[str, Any]:
    if _LONG_KEY.search(text):
        raise ValueError(f"A dotted key is past the limit of {MAX_KEY_PARTS} parts. Shorten it.")
    try:
        return tomllib.loads(text)
    except RecursionError:
        raise ValueError(
            "Its lists or tables are nested past Python's limit. Flatten them."
        ) from None


def load(
    path: Path, only: str | None = None, device: str | None = None
) -> tuple[str, dict[str, BaseSweep]]:
    """Return a file's text and its sweeps."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ValueError(
                f"It is past the limit of {MAX_BYTES:,} bytes. Give long axes as ranges, and "
                "samples in a file of their own."
            )
        text = path.read_text("utf-8-sig")
        return text, build(_parsed(text), path.resolve().parent, only, device)
    except UnicodeError:
        raise ValueError(
            f"{path.name} is not UTF-8 text. Save it with the encoding UTF-8."
        ) from None
    except tomllib.TOMLDecodeError as error:
        raise ValueError(
            f"{path.name} is not valid TOML: {checks.shortened(str(error))}. It must be UTF-8, "
            "with text in straight quotes, decimal points, and / in paths."
        ) from None
    except ValueError as error:
        said = checks.shortened(_explain(error), _LONGEST_MESSAGE)
        raise ValueError(f"{path.name}: {said}") from None
