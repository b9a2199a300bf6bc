"""How much memory this process may use, with the limits of its own control group."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import distributed.system

# For each version of cgroups: its mount under /sys/fs/cgroup, and its files with limits.
_VERSION_1 = "memory", ("memory.limit_in_bytes",)
_VERSION_2 = "", ("memory.max", "memory.high")


class Ceiling(NamedTuple):
    """A limit on the memory of several processes together."""

    memory: int
    cgroup: str | None  # that sets it. None if it is the machine's, which Dask knows of.


def _lines(path: Path) -> list[str]:
    """Of a file that only some systems have."""
    try:
        return path.read_text("utf-8", "replace").splitlines()
    except OSError:
        return []


def _cgroup_ceilings(root: Path) -> Iterator[Ceiling]:
    """The limits of this process's cgroup and of all its ancestors, which also bind it."""
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, own = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        mount, files = _VERSION_1 if controllers else _VERSION_2
        for cgroup in (PurePosixPath(own), *PurePosixPath(own).parents):
            folder = root / "sys/fs/cgroup" / mount / cgroup.relative_to("/")
            for file in files:
                for limit in filter(str.isdigit, _lines(folder / file)):  # or else it is "max"
                    yield Ceiling(int(limit), str(cgroup))


def lowest_ceiling(root: Path = Path("/")) -> Ceiling:
    """Dask reads only the root cgroup, and so misses what systemd or a batch system has set."""
    known = Ceiling(distributed.system.MEMORY_LIMIT, None)
    return min([known, *_cgroup_ceilings(root)], key=lambda ceiling: ceiling.memory)


CEILING = lowest_ceiling()
MEMORY_LIMIT = CEILING.memory
