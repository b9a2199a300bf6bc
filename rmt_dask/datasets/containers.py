"""Opening users' arrays and frames, so that values mean the same whatever holds them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr

from .. import checks
from ..linalg.arrays import Array
from .report import listing

_NUMBER_OBJECTS = ("integer", "floating", "mixed-integer-float", "decimal", "boolean")


class Opened(NamedTuple):
    """A NumPy array, a Dask array or a pandas object, with the labels that it came with."""

    values: Any
    rows: pd.Index | None = None
    columns: pd.Index | None = None

    def take_rows(self, positions: Array) -> "Opened":
        is_pandas = isinstance(self.values, pd.DataFrame | pd.Series)
        values = self.values.iloc[positions] if is_pandas else self.values[positions]
        return self._replace(
            values=values, rows=None if self.rows is None else self.rows[positions]
        )


def _lazy(X: da.Array) -> da.Array:
    """Give a Dask array known chunks, of which none is empty, and NaN for masked values."""
    X = X.compute_chunk_sizes() if np.isnan(X.shape).any() else X
    if isinstance(X._meta, np.ma.MaskedArray) and X.dtype.kind in "biuf":
        X = da.ma.filled(X if X.dtype.kind == "f" else X.astype(np.float64), np.nan)
    if X.size and any(0 in sizes for sizes in X.chunks):
        X = X.rechunk(tuple(tuple(filter(None, sizes)) for sizes in X.chunks))
    return X


def _in_memory(name: str, values: Any) -> Any:
    if np.ma.isMaskedArray(values) and not values.dtype.names:
        return checks.unmasked(values)
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths. Give a rectangle.") from None
    if array.dtype.names:
        return pd.DataFrame(
            {field: loaded(_in_memory(name, values[field])) for field in array.dtype.names}
        )
    if array.dtype.kind == "U" and not isinstance(values, np.ndarray):
        objects = np.array(values, object)  # NumPy would spell a NaN among text as 'nan'
        return objects if pd.isna(objects).any() else array
    if array.ndim == 0:
        raise ValueError(
            f"{name} is a {type(values).__name__}, which holds no rows. Give an array or a table."
        )
    return array


def from_arrow(values: Any) -> Any:
    """Convert to pandas. Integers beside a null stay exact, which as floats they would not."""
    is_arrow = isinstance(values, pa.Table | pa.RecordBatch | pa.Array | pa.ChunkedArray)
    return values.to_pandas(integer_object_nulls=True) if is_arrow else values.to_pandas()


def opened(name: str, values: Any) -> Opened:
    """Take the values and labels out of any container. A lazy array of numbers stays lazy."""
    if hasattr(values, "todense"):
        raise ValueError(f"{name} is a sparse matrix. Give a dense array: {name}.toarray().")
    if isinstance(values, xr.DataArray):
        labels = [values.indexes.get(dim) for dim in values.dims[:2]]
        return Opened(opened(name, values.data).values, *labels)
    if isinstance(values, xr.Dataset):
        if len(values.dims) != 1:
            raise ValueError(f"{name} is a Dataset over {list(values.dims)}. Give one variable.")
        values = values.reset_coords(drop=True).to_dataframe()
    elif hasattr(values, "npartitions") and hasattr(values, "index"):  # a Dask DataFrame
        values = values.compute()
    elif hasattr(values, "to_pandas"):  # Arrow and Polars
        values = from_arrow(values.to_arrow() if hasattr(values, "to_arrow") else values)
    elif isinstance(values, pd.Index | pd.api.extensions.ExtensionArray):
        return Opened(pd.Series(values))
    elif hasattr(values, "chunks"):  # Dask, Zarr, HDF5 and their like
        chunks = {axis: -1 if axis else "16MiB" for axis in range(len(values.shape))}
        if values.dtype.kind in "biuf":
            is_dask = isinstance(values, da.Array)
            return Opened(_lazy(values if is_dask else da.from_array(values, chunks=chunks)))
        values = values.compute() if isinstance(values, da.Array) else values[...]
    if not isinstance(values, pd.DataFrame | pd.Series):
        values = _in_memory(name, values)
    if isinstance(values, pd.DataFrame | pd.Series):
        return Opened(values, values.index, getattr(values, "columns", None))
    return Opened(values)


def loaded(values: Any) -> Any:
    """Load opened values into memory, in this machine's byte order, which pandas needs."""
    values = checks.unmasked(values.compute()) if isinstance(values, da.Array) else values
    dtypes = (
        set(values.dtypes) if isinstance(values, pd.DataFrame) else {getattr(values, "dtype", 0)}
    )
    if all(dtype.isnative for dtype in dtypes if isinstance(dtype, np.dtype)):
        return values
    if isinstance(values, pd.DataFrame):
        return values.apply(loaded)
    return values.astype(values.dtype.newbyteorder("="))


def holds_numbers(column: pd.Series) -> bool:
    """Tell whether a column has a type of numbers, or holds nothing else as objects."""
    if column.dtype == object:
        return pd.api.types.infer_dtype(column, skipna=True) in _NUMBER_OBJECTS
    return bool(column.dtype.kind in "biuf")


def plain(values: Any) -> Array:
    """Return opened values as a NumPy array, in which numbers held as objects are numbers."""
    array = np.asarray(loaded(values))
    if array.dtype != object:
        return array
    kind, missing = pd.api.types.infer_dtype(array.ravel(), skipna=True), pd.isna(array)
    if kind not in _NUMBER_OBJECTS or (kind == "boolean" and missing.any()):
        return array
    if kind in ("integer", "boolean") and not missing.any():
        return np.array(array.tolist())
    return np.where(missing, np.nan, array).astype(np.float64)


def numbers(name: str, values: Any) -> Any:
    """Return a matrix of real numbers, which is finite and float64 unless it is lazy."""
    X = opened(name, values).values
    if isinstance(X, da.Array):
        checks.table(name, X)
        return X
    return checks.matrix(name, plain(X))


def _only_counts(labels: pd.Index) -> bool:
    """Tell whether these are the labels that pandas gives where it was given none."""
    return bool(labels.equals(pd.RangeIndex(len(labels))))


def row_positions(name: str, other: Opened, inputs_name: str, inputs: Opened) -> Array | None:
    """Find the rows of ``inputs`` in ``other``. Return None if they pair as they stand."""
    own, wanted = other.rows, inputs.rows
    if own is None or wanted is None or len(own) != len(wanted) or own.equals(wanted):
        return None
    positions = own.get_indexer(wanted) if own.is_unique and wanted.is_unique else np.array([-1])
    is_reordered, counts = (positions >= 0).all(), _only_counts(own) or _only_counts(wanted)
    if is_reordered != counts:
        return positions if is_reordered else None
    fault = "in another order" if is_reordered else "that differ"
    raise ValueError(
        f"{inputs_name} and {name} have row labels {fault}: {listing(wanted[:3])}, ... and "
        f"{listing(own[:3])}, ... To pair them by label, give {name}.loc[{inputs_name}.index]; "
        f"to pair them by position, give {name}.to_numpy()."
    )


def paired(name: str, values: Any, inputs_name: str, inputs: Opened) -> Opened:
    """Open targets, groups or weights, with their rows in the order of the inputs' labels."""
    other = opened(name, values)
    positions = row_positions(name, other, inputs_name, inputs)
    return other if positions is None else other.take_rows(positions)


def in_same_columns(names: Sequence[str], first: Opened, second: Opened) -> Opened:
    """Put the columns of ``second`` in the order of those of ``first``, if both have labels."""
    wanted, own = first.columns, second.columns
    if wanted is None or own is None or own.equals(wanted):
        return second
    odd = sorted(set(wanted) ^ set(own), key=str)
    if odd:
        raise ValueError(
            f"{names[0]} and {names[1]} differ in the columns {listing(map(repr, odd))}. "
            "Give both the same."
        )
    if not (own.is_unique and wanted.is_unique):
        raise ValueError(f"{names[1]} repeats a column's name, in another order. Rename one.")
    positions, values = own.get_indexer(wanted), second.values
    values = values.iloc[:, positions] if isinstance(values, pd.DataFrame) else values[:, positions]
    return Opened(values, second.rows, wanted)
