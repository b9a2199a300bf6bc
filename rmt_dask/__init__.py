"""Random feature regression, by theory and by simulation, as lazy labelled sweeps.

The public interface is the names in ``__all__`` and in ``datasets.__all__``. Every other module
is private. ``__init__.pyi`` lists the names, and each loads on first use.
"""

import sys
from pathlib import Path

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)

# To register ``ds.rmt`` takes xarray, which would be most of the time of ``rmt-dask --help``. So
# the command leaves that to those of its parts that open results.
_is_run_as_a_module = sys.argv[0] == "-m" and sys.orig_argv[-len(sys.argv)] == __name__
if Path(sys.argv[0]).stem != "rmt-dask" and not _is_run_as_a_module:
    from . import results  # noqa: F401
