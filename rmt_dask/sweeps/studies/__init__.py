"""The kinds of sweep, with one file for each."""
