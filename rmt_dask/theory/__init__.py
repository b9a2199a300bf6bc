"""The formulas of docs/theory.md, with one file for each of its sections."""
