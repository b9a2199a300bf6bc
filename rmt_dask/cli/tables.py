"""The commands for a user's table: ``recommend``, ``fit``, ``predict`` and ``forecast``."""

import json
import sys
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import click

from .. import checks
from .clusters import ClusterChoice, cluster_options
from .common import check_free, force, replacing, resumable, save_figure, utf8_stdout

# Those of ``recommend``, and a smooth one that is not odd. It was the best on several real tables.
_FIT_SIGMAS = ("linear", "relu", "erf", "relu(bias=1)", "erf(bias=1)")
# The options that are neither of these say how to read the table.
_OF_THE_SEARCH = ("sigma", "max_n", "tolerance", "max_loo", "transforms", "pilot", "goal")
_OF_THE_OUTPUT = ("as_json", "plot", "overwrite")
_MOST_FEATURES = 50_000  # each has its own quantiles and its own entry in a model's description
_TABLE = click.Path(exists=True, path_type=Path)
_COLUMN: dict[str, Any] = {"multiple": True, "metavar": "COLUMN"}
_SPELLING = (
    click.option("--sep", help="The separator.  [default: as the file shows]"),
    click.option("--decimal", help="The decimal mark.  [default: as the file shows]"),
    click.option("--encoding", default="utf-8", show_default=True),
    click.option("--skiprows", default=0, help="Lines to pass over."),
    click.option("--sheet", metavar="NAME", help="Of an Excel workbook.  [default: the first]"),
    click.option("--date-format", metavar="FORMAT", help="Of ambiguous dates, such as %d/%m/%Y."),
)
_DATA = (
    click.argument("file", type=_TABLE),
    click.option("--target", required=True, help="What to predict.", **_COLUMN),
    click.option("--features", help="Use only these. Repeatable.", **_COLUMN),
    click.option("--exclude", help="Leave these out. Repeatable.", **_COLUMN),
    click.option("--categorical", help="Take these as categories. Repeatable.", **_COLUMN),
    click.option("--groups", metavar="COLUMN", help="Predict for new groups, such as new firms."),
    click.option("--order", metavar="COLUMN", help="Predict later rows, by this date or number."),
    click.option(
        "--task", type=click.Choice(["classification", "regression"]), help="[default: inferred]"
    ),
    click.option("--header/--no-header", default=True, help="Without, columns are named 1, 2, ..."),
    *_SPELLING,
    click.option("--preprocess", default="standardize", show_default=True),
)
_SEARCH = (
    click.option(
        "--sigma", multiple=True, metavar="LABEL", help="An activation to try. Repeatable."
    ),
    click.option("--max-n", default=4096, show_default=True, help="The greatest width."),
    click.option(
        "--tolerance", default=0.02, show_default=True, help="Relative, above the best MSE."
    ),
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--plot", type=click.Path(path_type=Path), help="Draw the result into this file."),
)
_MAX_LOO = click.option(
    "--max-loo", default=5000, show_default=True, help="Above this many rows, hold out."
)


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Join several of click's options into one decorator, in the order that help lists them."""

    def add_all(command: Any) -> Any:
        for add in reversed(decorators):
            command = add(command)
        return command

    return add_all


def _defaults(*, transforms: bool, test_size: float) -> Callable[[Any], Any]:
    """Add the two options whose defaults differ between ``recommend`` and ``fit``."""
    ranks, aside = "Also try each column's quantiles.", "A share or a count of rows to set aside."
    return _options(
        click.option(
            "--transforms/--no-transforms", default=transforms, show_default=True, help=ranks
        ),
        click.option("--test-size", default=test_size, show_default=True, help=aside),
    )


def _spell_options_as_flags() -> None:
    """Make messages name the running command's options as flags, until it ends."""
    context = click.get_current_context()
    context.with_resource(checks.given_as_flags(context.params))


def _say(text: str, options: Mapping[str, Any]) -> None:
    """Tell the user of progress, unless the output is to be one JSON object."""
    if not options["as_json"]:
        click.echo(text)


def _read(options: Mapping[str, Any]) -> Any:
    """Read the table and report on it, after refusing a plot that could not be written."""
    from matplotlib.backend_bases import FigureCanvasBase

    from ..datasets import from_file

    plot = options["plot"]
    if plot:
        check_free(plot, options["overwrite"])
        formats = FigureCanvasBase.get_supported_filetypes()
        checks.choice("the plot's ending", plot.suffix[1:].lower() or "png", formats)
    others = {"file", *_OF_THE_SEARCH, *_OF_THE_OUTPUT}
    reading = {name: value for name, value in options.items() if name not in others}
    data = from_file(options["file"], **reading)
    _say("\n  ".join([repr(data), *data.report.splitlines()]), options)
    return data


def _search(search: Callable[..., Any], data: Any, client: Any, options: Mapping[str, Any]) -> Any:
    """Recommend or forecast, show the result, and return it."""
    settings = {name: options[name] for name in _OF_THE_SEARCH if name in options}
    if not settings["sigma"]:
        del settings["sigma"]
    found = search(data, **settings, client=client, progress=sys.stderr.isatty())
    _say(str(found), options)
    if options["plot"]:
        save_figure(found.plot, options["plot"])
    return found


def _print_json(found: Any, data: Any, **more: Any) -> None:
    from ..modelling.recommending.recommendation import as_json

    record = found.to_dict() | {"data": repr(data), "report": data.report.splitlines()} | more
    click.echo(json.dumps(as_json(record), indent=1))


def _store_sweep(data: Any, found: Any, store: str, client: Any, overwrite: bool) -> None:
    """Store theory and simulation on the test set, at the pick's width and around its ridge."""
    from ..cautions import TheoryWarning
    from ..datasets.data import Data, data_spec_of
    from ..modelling.recommending.validation import Fold
    from ..sweeps.studies.features import Sweep

    ranked = Fold(data_spec_of(data), data.T, slice(0)).transformed(found.transform, data.p)
    around = found.surface.gamma.sel(gamma=slice(found.gamma / 101, found.gamma * 101))
    sweep = Sweep(Data(ranked), found.surface.sigma, around, found.n)
    attrs, shown = {"recommendation": found.to_dict(surface=True)}, sys.stderr.isatty()
    # The pick was checked by a real fit, and doubts about its neighbours are in the store.
    with resumable(store), warnings.catch_warnings(action="ignore", category=TheoryWarning):
        sweep.run(store, client=client, progress=shown, attrs=attrs, overwrite=overwrite)


@click.command()
@_options(*_DATA, *_SEARCH, _MAX_LOO, _defaults(transforms=False, test_size=0.25))
@click.option("-o", "--output", "store", metavar="STORE", help="Also store a sweep around it.")
@force
@cluster_options
def recommend(store: str | None, cluster: ClusterChoice, **options: Any) -> None:
    """Recommend an activation, a width and a ridge for the table in FILE.

    A quarter of the rows is set aside as a test set, which only the stored sweep uses.
    """
    from ..modelling.recommending import choosing

    _spell_options_as_flags()
    if store and not options["test_size"]:
        raise click.UsageError("The sweep of --output needs a test set. Raise --test-size.")
    data = _read(options)
    with cluster.client() as client:
        found = _search(choosing.recommend, data, client, options)
        if store:
            _store_sweep(data, found, store, client, options["overwrite"])
            _say(f"Finished {store}", options)
    if options["as_json"]:
        _print_json(found, data)


@click.command()
@_options(*_DATA, *_SEARCH, _MAX_LOO, _defaults(transforms=True, test_size=0.0))
@click.option(
    "-o",
    "--output",
    "path",
    required=True,
    type=click.Path(path_type=Path),
    metavar="MODEL",
    help="The folder for the model.",
)
@force
@cluster_options
def fit(path: Path, cluster: ClusterChoice, **options: Any) -> None:
    """Choose a model for the table in FILE, say how well it will do, and train it on all rows.

    Rows that --test-size sets aside play no part in the choice, and check it.
    """
    from ..modelling import saving as saved
    from ..modelling.recommending import choosing
    from ..modelling.recommending.recommendation import metric_lines

    _spell_options_as_flags()
    saved.check_free(path, options["overwrite"])
    saved.check_preprocess(options["preprocess"])
    options["sigma"] = options["sigma"] or _FIT_SIGMAS
    data = _read(options)
    if (data.p or 0) > _MOST_FEATURES:
        raise ValueError(
            f"The table gives {data.p:,} features, past the limit of {_MOST_FEATURES:,} "
            "for a saved model. Choose some with --features, or use recommend."
        )
    with cluster.client() as client:
        found = _search(choosing.recommend, data, client, options)
    record = {}
    if data.test_size:
        record["test"] = tested = found.test(data)
        if "metrics" in tested:
            title = f"{tested['rows']:,} test rows"
            lines = metric_lines({title: (tested["metrics"], tested["metrics_stderr"])})
            _say("\n".join(lines), options)
    saved.save_model(found.fit(data), path, overwrite=options["overwrite"])
    rows = (data.T or 0) + data.test_size
    _say(f"Trained on all {rows:,} rows, and wrote {path}", options)
    if options["as_json"]:
        _print_json(found, data, **record, model=str(path), rows=rows)


@click.command()
@_options(*_DATA, *_SEARCH)
@click.option("--goal", type=float, metavar="RMSE", help="Say how many rows this error takes.")
@click.option("--pilot", type=int, help="Rows to forecast from.  [default: all, up to 5000]")
@force
@cluster_options
def forecast(cluster: ClusterChoice, **options: Any) -> None:
    """Forecast the best network and its RMSE for 2, 4, 8 and 16 times the rows in FILE.

    New rows are taken to be like these. With --groups, they come in new groups.
    """
    from ..modelling.forecasting import forecast_table

    _spell_options_as_flags()
    options |= {"sigma": options["sigma"] or _FIT_SIGMAS, "test_size": 0}
    data = _read(options)
    with cluster.client() as client:
        found = _search(forecast_table, data, client, options)
    if not options["plot"]:
        _say("To draw the learning curve, add --plot FILE.", options)
    if options["as_json"]:
        _print_json(found, data)


@click.command()
@click.argument("model", type=click.Path(path_type=Path))
@click.argument("file", type=_TABLE)
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: standard output]")
@click.option(
    "--coverage",
    type=click.FloatRange(0, 1, min_open=True, max_open=True),
    default=0.9,
    show_default=True,
    help="Of the intervals.",
)
@click.option("--header/--no-header", default=None, help="[default: as in training]")
@_options(*_SPELLING)
@force
def predict(
    model: Path, file: Path, output: Path | None, coverage: float, overwrite: bool, **written: Any
) -> None:
    """Write one row of predictions for each row of FILE, as CSV.

    The columns are 'prediction', then 'lower' and 'upper', or each class's probability.
    """
    from ..modelling.saving import load_model
    from .predictions import write_predictions

    _spell_options_as_flags()
    loaded = load_model(model)
    if output is None:
        write_predictions(loaded, file, written, coverage, utf8_stdout())
        return
    if output.exists() and output.samefile(file):
        raise click.UsageError(f"{output} is the input. Name another file for the predictions.")
    check_free(output, overwrite)
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        rows = write_predictions(loaded, file, written, coverage, stream)
    click.echo(f"Wrote {rows:,} predictions to {output}")
