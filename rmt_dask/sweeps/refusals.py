"""Combinations of a sweep's arguments that have no meaning, though each alone is valid."""

from ..models import kernels
from .axes import MAX_LENGTH
from .specification import Specification


def _check_precomputed(spec: Specification) -> None:
    first, labels = next(iter(spec.axes.items()))
    is_used = any(kernels.is_precomputed(template.given) for template in spec.templates)
    if is_used and not spec.data_spec.source.is_kernel:
        raise ValueError(f"{first}='precomputed' needs the data of rmt.datasets.from_kernel.")
    if spec.data_spec.source.is_kernel and (not is_used or len(labels) > 1):
        raise ValueError(
            f"These data are a kernel matrix, without inputs. Use {first}='precomputed'."
        )


def _check_kernels_as_phi(spec: Specification) -> None:
    """Refuse what needs the features of a kernel that stands in place of an activation."""
    if spec.label_axis != "sigma":
        return
    for index, template in enumerate(spec.templates):
        if not kernels.has_no_features(template.given):
            continue
        kernel = spec.model({"sigma": index}).expected_kernel()
        said = f"The kernel {kernel.label!r}"
        if kernels.is_precomputed(template.given):
            said = "A precomputed kernel"
        if kernel.affine:
            raise ValueError(f"{said} is not positive definite, so is no Φ. Use KernelSweep.")
        if "seed" in spec.axes:
            raise ValueError(f"{said} has no features to simulate. Add seed=().")
        if spec.accuracy:
            raise ValueError(f"{said} has no features to simulate. Leave out accuracy.")
        if spec.method == "sketch":
            raise ValueError(f"{said} has no features to sketch. Use another method.")


def _check_time(spec: Specification) -> None:
    for label, kernel in spec.kernels() if "time" in spec.axes else ():
        if kernel.affine:
            raise ValueError(
                f"The kernel {label!r} has an affine term that is fitted apart, and so has no "
                "gradient flow. Leave out time, or use another kernel."
            )


def _check_device(spec: Specification) -> None:
    """Refuse a device for work that would then run on the host without a word."""
    works = [*spec.works, *([spec.accuracy.simulation] if spec.accuracy else [])]
    solvers = [solver for work in works if work.status for solver in work.solvers]
    if spec.device and not all(solver.runs_on_a_device for solver in solvers):
        loss = spec.constants.get("loss")
        other = f"{loss=}" if loss else f"method={spec.method!r}"
        raise ValueError(f"{other} runs only with NumPy. Leave out either it or device.")


def _check_predictions(spec: Specification) -> None:
    """Refuse the predictions of each sample where those cannot have one axis for all cells."""
    if not any(row.of_each_sample for work in spec.works for row in work.variables):
        return
    for name in sorted(spec.axes.keys() & {"test_size", "outputs"}):
        raise ValueError(f"Predictions need one {name} for all cells. Take it out of over.")
    samples = spec.data_spec.source.longest_test
    if samples > MAX_LENGTH:
        raise ValueError(
            f"Predictions for {samples:,} test samples are past the limit of {MAX_LENGTH:,}. "
            "Lower test_size."
        )


def _check_something_is_left(spec: Specification) -> None:
    """Refuse a sweep whose laws of the weights have no theory, and which simulates nothing."""
    works = [work for work in spec.works if work.status]
    if not spec.dependent_laws or spec.accuracy or not works:
        return
    if not any(spec.requested([], work) for work in works):
        reason = next(iter(spec.exemptions(works[0])))
        raise ValueError(f"{reason} Simulate it, in a Sweep with seeds or an accuracy.")


def check(spec: Specification) -> None:
    _check_precomputed(spec)
    _check_kernels_as_phi(spec)
    _check_time(spec)
    _check_device(spec)
    _check_predictions(spec)
    _check_something_is_left(spec)
