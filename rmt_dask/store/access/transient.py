"""Trying a file operation again when it fails only because another process is at the same file."""

import errno
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

# NFS answers ESTALE to a reader of a file that was just replaced. Windows denies access to a file
# that is being replaced, and refuses to replace one that is being read.
_TRANSIENT = (errno.ESTALE, errno.EBUSY)
PAUSES = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1.0)  # seconds between the attempts

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def retry(
    operation: Callable[Arguments, Returned], *args: Arguments.args, **kwargs: Arguments.kwargs
) -> Returned:
    """Call ``operation``, and repeat it for about two seconds while its error may be transient."""
    for pause in PAUSES:
        try:
            return operation(*args, **kwargs)
        except OSError as error:
            if not isinstance(error, PermissionError) and error.errno not in _TRANSIENT:
                raise
        time.sleep(pause)
    return operation(*args, **kwargs)
