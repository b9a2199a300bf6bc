"""This folder factors and multiplies plain arrays. ``routines`` is the way to LAPACK."""
