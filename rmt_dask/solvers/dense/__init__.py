"""Solvers whose whole problem fits in one task."""
