"""Parse labels such as ``tanh(scale=2)`` without evaluating them, and spell them one way."""

import ast
import functools
from collections.abc import Collection, Mapping

from .. import checks

MAX_LENGTH = 1000
# What other libraries call our labels. Of several, the first that an argument takes is suggested.
_SYNONYMS = {
    "rbf": ("gaussian", "fourier"),
    "normal": ("gaussian",),
    "identity": ("linear",),
    "poly": ("polynomial",),
}


def _check_length(said: str, label: str) -> None:
    if len(label) > MAX_LENGTH:
        raise ValueError(f"{said} is past the limit of {MAX_LENGTH:,} characters. Shorten it.")


def number(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def spell(name: str, parameters: Mapping[str, float]) -> str:
    """Return the canonical label."""
    listed = ", ".join(f"{key}={number(value)}" for key, value in parameters.items())
    return f"{name}({listed})" if listed else name


@functools.lru_cache  # since every small simulation asks many times
def family(label: str) -> str:
    """Return the name before the parameters."""
    return label.partition("(")[0].strip().lower()


def parse(
    argument: str, label: object, defaults: Mapping[str, Mapping[str, float]]
) -> tuple[str, dict[str, float]]:
    """Return the name in ``label`` and all its parameters, in the order of ``defaults[name]``."""
    name, parameters = given(argument, label, defaults)
    return name, {**defaults[name], **parameters}


def given(
    argument: str, label: object, defaults: Mapping[str, Mapping[str, float]]
) -> tuple[str, dict[str, float]]:
    """Return the name in ``label``, and the parameters that it spells out."""
    said = f"{argument}={checks.shown(label)}"
    if not isinstance(label, str):
        raise ValueError(
            f"{said} is not a label. Give text such as {next(iter(defaults))!r}. A function of "
            "your own goes in rmt.Activation(name, function) or rmt.Kernel(name, function)."
        )
    _check_length(said, label)
    name = family(label)
    if name not in defaults:
        meant = next((ours for ours in _SYNONYMS.get(name, ()) if ours in defaults), name)
        raise ValueError(f"{said} is not known. {checks.suggest(meant, defaults)}")
    parameters, known = {}, defaults[name]
    for key, value in _arguments(said, label, list(known)).items():
        if key not in known:
            cure = checks.suggest(key, known) if known else "It takes none."
            raise ValueError(f"{said} has no parameter {checks.shown(key)}. {cure}")
        parameters[key] = checks.real(f"{said}: {key}", value)
    return name, parameters


def _arguments(said: str, label: str, order: list[str]) -> dict[str, object]:
    malformed = ValueError(
        f"{said} is not a well-formed label. Write name(parameter=number, ...), with each "
        "parameter once and a point as the decimal mark."
    )
    try:
        call = ast.parse(label.strip().lower(), mode="eval").body
        if isinstance(call, ast.Name):
            return {}
        if not (isinstance(call, ast.Call) and isinstance(call.func, ast.Name)):
            raise malformed
        # One unnamed value at most, or "leaky_relu(0,1)" would pass as slope 0 and scale 1.
        named = [*zip(order[:1], call.args, strict=False)]
        named += [(str(keyword.arg), keyword.value) for keyword in call.keywords]
        found = {key: ast.literal_eval(node) for key, node in named}
    except (SyntaxError, ValueError, TypeError, OverflowError, RecursionError, MemoryError):
        raise malformed from None
    if len(found) != len(call.args) + len(call.keywords):
        raise malformed
    return found


def check_name(kind: str, name: object) -> None:
    if not isinstance(name, str) or not name.strip():
        raise ValueError(f"{kind} name={name!r} is not a name. Give some text, such as 'mine'.")
    _check_length(f"{kind} name={checks.shown(name)}", name)


def check_own(kind: str, name: str, function: object, taken: Collection[str]) -> None:
    """Refuse a user's function whose label could be mistaken for a built-in one."""
    check_name(kind, name)
    if family(name) in taken:
        raise ValueError(
            f"{kind} name={name!r} is taken by a built-in function. "
            f"Choose another, such as 'my_{family(name)}'."
        )
    if not callable(function):
        raise ValueError(f"{kind} function={function!r} cannot be called. Give a function.")
