"""The kinds of file that hold a table. Each is read as raw tables, a block of rows at a time."""

import csv
import io
import itertools
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO

import dask.array as da
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
from dask.utils import natural_sort_key

from ... import checks
from ...linalg.arrays import spans
from .. import containers
from ..report import Report, listing
from ..tables.raw import RawTable, key, names
from . import delimited, excel
from .delimited import FileOptions

_SEPARATORS = {".csv": ",", ".txt": ",", ".data": ",", ".zip": ",", ".tsv": "\t", ".tab": "\t"}
_JSON_LINES = (".jsonl", ".ndjson")
_ARROW = {".parquet": "parquet", ".pq": "parquet", ".feather": "feather", ".arrow": "feather"}
_ENDINGS = (*_SEPARATORS, *_JSON_LINES, *_ARROW, ".xlsx", ".npz", ".zarr")
_PACKINGS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}  # of text, which Arrow unpacks
_BLOCK_ROWS = 16_384
_JOINED_BLOCKS = 100  # at a time, since the memory of small blocks is reused but never given back


def _ending(path: Path) -> str:
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Check the path.")
    ending = path.suffix.lower()
    if path.is_dir() and ending != ".zarr":
        return ".parquet"  # as Dask and Spark write them
    inner = Path(path.stem).suffix.lower()
    if ending in _PACKINGS and inner in (*_SEPARATORS, *_JSON_LINES):
        return inner
    if ending not in _ENDINGS:
        raise ValueError(
            f"{path.name} is in no format that can be read. Save it as CSV or .xlsx in the program "
            "that made it, or open it with pandas and convert it with to_parquet. These endings "
            f"are read: {', '.join(_ENDINGS)}."
        )
    return ending


@contextmanager
def _explaining(path: Path) -> Iterator[None]:
    """Name the file in a library's error. Each library has error types of its own."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        raise ValueError(f"{path.name} cannot be read as a table: {error}") from error


def _unzipped(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        inside = [name for name in archive.namelist() if not name.endswith("/")]
        inside = [name for name in inside if not name.startswith("__MACOSX/")]
        if len(inside) != 1 or Path(inside[0]).suffix.lower() not in _SEPARATORS:
            raise ValueError(f"it holds [{listing(inside)}], and not one CSV file. Unpack it.")
        return archive.open(inside[0])


@contextmanager
def _text(path: Path, encoding: str) -> Iterator[TextIO]:
    ending = path.suffix.lower()
    with _explaining(path):
        stream = (
            _unzipped(path) if ending == ".zip" else pa.input_stream(path, _PACKINGS.get(ending))
        )
    try:
        with stream, io.TextIOWrapper(stream, encoding) as file:
            yield file
    except (UnicodeError, LookupError) as error:
        raise ValueError(
            f"{path.name} is not text in {checks.argument('encoding', encoding)} ({error}). "
            "Save it as UTF-8, or give its encoding, such as 'cp1252' or 'utf-16'."
        ) from None
    except (OSError, csv.Error, zipfile.BadZipFile) as error:
        raise ValueError(f"{path.name} cannot be read as a table: {error}") from None


def _csv(path: Path, options: FileOptions, report: Report, keep_blank: bool) -> Iterator[RawTable]:
    with _text(path, options.encoding) as file:
        lines = list(itertools.islice(file, options.skiprows, options.skiprows + 1))
        lines = [line.removeprefix("\ufeff") for line in lines] + delimited.next_lines(file)
        usual = _SEPARATORS[_ending(path)]
        sep = options.sep or delimited.separator(lines, usual, options)
        if sep not in (usual, options.sep):
            report.note(f"The separator is {sep!r}.")
        blocks = delimited.split(lines, file, sep)
        yield from delimited.tables(path.name, blocks, sep, options, report, keep_blank=keep_blank)


def _json_lines(path: Path, options: FileOptions) -> pd.DataFrame:
    """Keep the values as objects. Readers that infer types round long integers, and drop zones."""
    records = []
    with _text(path, options.encoding) as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    records.append({**json.loads(line.removeprefix("\ufeff"))})
            except (ValueError, TypeError, RecursionError) as error:
                fault = f"{path.name}, line {number}: it is not one JSON object ({error})."
                raise ValueError(f"{fault} Write one on each line.") from None
    return pd.DataFrame(records, dtype=object)


def _partition_type(texts: set[str]) -> Any:
    """Choose the first type that spells each folder's value as the folder does, or else text."""
    given = pa.array(sorted(texts), pa.string())
    for kind in (pa.int64(), pa.bool_(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            values = given.cast(kind)
            # Folders are named by Arrow or by Python, as true or True, and as 2 or 2.0.
            spellings = {*values.cast(pa.string()).to_pylist(), *map(str, values.to_pylist())}
            if texts <= spellings:
                return kind
    return pa.string()


def _dataset(path: Path, form: str) -> Any:
    """Open a file, or a folder's files in Dask's order, with the columns of them all."""
    found = pyarrow.dataset.dataset(path, format=form, partitioning="hive")
    if not path.is_dir() or not found.files:
        return found
    schemas = [part.physical_schema for part in found.get_fragments()]
    stored = {name for schema in schemas for name in schema.names}
    levels = [name for name in found.partitioning.schema.names if name not in stored]
    as_text = pyarrow.dataset.HivePartitioning(pa.schema(dict.fromkeys(levels, pa.string())))
    folders = [pyarrow.dataset.get_partition_keys(as_text.parse(file)) for file in found.files]
    keys = {
        name: _partition_type({folder.get(name) for folder in folders} - {None}) for name in levels
    }
    return pyarrow.dataset.dataset(
        sorted(found.files, key=natural_sort_key),
        schema=pa.unify_schemas([*schemas, pa.schema(keys)], promote_options="permissive"),
        partitioning=pyarrow.dataset.partitioning(pa.schema(keys), flavor="hive"),
        partition_base_dir=path.as_posix(),
    )


def _arrow(path: Path, in_blocks: bool) -> Iterator[pd.DataFrame]:
    with _explaining(path):
        dataset = _dataset(path, _ARROW[_ending(path)])
        if not in_blocks:
            yield containers.from_arrow(dataset.to_table())
            return
        alone = {"batch_readahead": 0, "fragment_readahead": 0, "use_threads": False}
        yield from map(containers.from_arrow, dataset.to_batches(batch_size=_BLOCK_ROWS, **alone))


def _of_frames(name: str, frames: Any, options: FileOptions) -> Iterator[RawTable]:
    """Number the rows throughout. A named index becomes a column, for those who ask for it."""
    start = 0
    for frame in filter(len, frames):
        levels = [level for level in frame.index.names if level is not None and level not in frame]
        cells = frame.reset_index(levels)
        cells.columns, cells.index = names(cells.columns), range(start, start + len(cells))
        start += len(cells)
        yield RawTable(name, cells, options.decimal, options.date_format, names(levels))


def _npz(path: Path, wanted: set[str], report: Report) -> dict[str, Any]:
    arrays = {}
    with path.open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
        for name in archive:
            try:
                arrays[name] = archive[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                if key(name) in wanted:
                    raise ValueError(
                        f"{name!r} holds Python objects, which are unsafe to load. Save it as "
                        "numbers, or with astype(str)."
                    ) from None
                report.treatments[name] = "left out: Python objects, which are unsafe to load"
    return arrays


def _zarr(path: Path, wanted: set[str]) -> dict[str, Any]:
    import xarray as xr
    import zarr

    path = path.resolve()  # or each worker would look in its own folder
    store = zarr.storage.LocalStore(path, read_only=True)  # or "::" in a name would mean a chain
    arrays = dict(sorted(zarr.open_group(store, mode="r").arrays()))
    labelled = (
        getattr(array.metadata, "dimension_names", None) or "_ARRAY_DIMENSIONS" in array.attrs
        for array in arrays.values()
    )
    if all(labelled):  # written by xarray, whose packing and fill values must be decoded
        ds = xr.open_zarr(store, consolidated=False)
        found = {n: ds[n].data for n in arrays if n in ds.data_vars or key(n) in wanted}
    else:
        found = {n: da.from_zarr(v) if v.dtype.kind in "biuf" else v for n, v in arrays.items()}
    return {n: v if v.dtype.kind in "biuf" else np.asarray(v) for n, v in found.items()}


def _arrays(
    path: Path, options: FileOptions, report: Report, in_blocks: bool
) -> Iterator[RawTable]:
    """Read an NPZ or Zarr file. The first array that was asked for counts the samples."""
    wanted = [key(name) for name in options.wanted]
    wanted += [name.partition("[")[0] for name in wanted]  # a model asks for X as X[0]
    with _explaining(path):
        is_npz = _ending(path) == ".npz"
        arrays: Mapping[str, Any] = (
            _npz(path, {*wanted}, report) if is_npz else _zarr(path, {*wanted})
        )
    lengths = {key(name): len(values) for name, values in arrays.items() if values.ndim}
    length = next(
        (lengths[name] for name in wanted if name in lengths), max([0, *lengths.values()])
    )
    for rows in spans(0, length, _BLOCK_ROWS if in_blocks else max(length, 1)):
        block = arrays
        if in_blocks:
            block = {n: v[rows] for n, v in arrays.items() if v.ndim in (1, 2) and len(v) == length}
        cells = pd.DataFrame(False, index=range(rows.start, rows.stop), columns=list(block))
        yield RawTable(path.name, cells, date_format=options.date_format, arrays=block)


def _tables(
    path: Path, options: FileOptions, report: Report, in_blocks: bool
) -> Iterator[RawTable]:
    ending = _ending(path)
    if ending in _SEPARATORS:
        tables = _csv(path, options, report, keep_blank=in_blocks)
    elif ending == ".xlsx":
        with _explaining(path):
            grid, sheets = excel.cells(path, options.sheet)
        tables = excel.tables(path.name, grid, sheets, options, report, keep_blank=in_blocks)
    elif ending in _JSON_LINES:
        tables = _of_frames(path.name, [_json_lines(path, options)], options)
    elif ending in _ARROW:
        tables = _of_frames(path.name, _arrow(path, in_blocks), options)
    else:
        tables = _arrays(path, options, report, in_blocks)
    first = next(tables, None)
    if first is None:
        raise ValueError(f"{path.name} has no rows of data.")
    return itertools.chain([first], tables)


def stream(path: Path, options: FileOptions) -> Iterator[RawTable]:
    """Read a block of rows at a time, to predict them. A row of empty cells is a row."""
    return _tables(path, options, Report(), in_blocks=True)


def read(path: str | os.PathLike[str], options: FileOptions, report: Report) -> RawTable:
    """Read a whole table, without its blank rows."""
    frames, first_dtypes = [], None
    tables = _tables(Path(path).expanduser(), options, report, in_blocks=False)
    for count, table in enumerate(tables, 1):
        frames.append(table.cells)
        first_dtypes = table.cells.dtypes.to_numpy() if count == 1 else first_dtypes
        if count % _JOINED_BLOCKS == 0:
            frames[-_JOINED_BLOCKS:] = [pd.concat(frames[-_JOINED_BLOCKS:])]
    late_text = table.cells.columns[table.cells.dtypes.to_numpy() != first_dtypes]
    if len(late_text):  # its first blocks were parsed as numbers, which lost their spelling
        frames.clear()
        return read(path, replace(options, as_text=[*options.as_text, *late_text]), report)
    return replace(table, cells=pd.concat(frames))
