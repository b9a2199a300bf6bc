"""This folder has a classifier's losses, other than the squared error.

To add a loss, add a file to this folder. It subclasses ``Loss``, and ends with ``LOSS = Mine()``.
Sweeps and the classifier then accept its name. ``logistic.py`` is smooth, and ``hinge.py`` is not.
"""

import importlib
import pkgutil

from .base import Loss, Response

__all__ = ["LOSSES", "Loss", "Response"]


def _find_losses() -> dict[str, Loss]:
    files = [module.name for module in pkgutil.iter_modules(__path__) if module.name != "base"]
    losses = [importlib.import_module(f"{__name__}.{file}").LOSS for file in files]
    return {loss.name: loss for loss in losses}


LOSSES = _find_losses()
