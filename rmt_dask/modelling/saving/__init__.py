"""Fitted estimators as a folder of JSON and plain arrays. docs/model-format.md gives the format.

To add an estimator, declare its ``Entry`` (see ``entry.py``), and list that in ``kinds.py``.
"""

from .folder import check_free, load_model, save_model

__all__ = ["check_free", "load_model", "save_model"]
