"""Private: axes, result variables, planning, and the task graph that all sweeps share."""
