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
_FORECAST_SIGMAS = ("linear", "relu", "erf", "relu(bias=1)", "erf(bias=1)")
_OF_THE_SEARCH = ("sigma", "max_n", "tolerance", "max_loo", "transforms", "pilot", "goal")
_OF_THE_FILE = ("sep", "decimal", "encoding", "skiprows", "sheet", "date_format", "header")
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
    click.option("--keep", help="Use these, though they look like identifiers.", **_COLUMN),
    click.option("--groups", metavar="COLUMN", help="Predict for new groups, such as new firms."),
    click.option(
        "--order", metavar="COLUMN", help="Predict later rows, by this date or number; or 'none'."
    ),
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
    click.option("--json", "as_json", is_flag=True, help="Print one JSON object."),
    click.option("--plot", type=click.Path(path_type=Path), help="Draw the result into this file."),
)
_MAX_LOO = click.option(
    "--max-loo", default=5000, show_default=True, help="Validate on all rows, up to this many."
)


def _options(*decorators: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Join several of click's options into one decorator, in the order that help lists them."""

    def add_all(command: Any) -> Any:
        for add in reversed(decorators):
            command = add(command)
        return command

    return add_all


def _tolerance(default: float) -> Callable[[Any], Any]:
    text = "Relative, above the best MSE."
    return click.option("--tolerance", default=default, show_default=True, help=text)


def _defaults(*, transforms: bool, test_size: float) -> Callable[[Any], Any]:
    """Add the two options whose defaults differ between ``recommend`` and ``fit``."""
    ranks, aside = "Also try transforms of the columns.", "A share or a count of rows to set aside."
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


def _typed(options: Mapping[str, Any]) -> Any:
    """Read and type the table, after refusing a plot that could not be written."""
    from ..datasets.files.delimited import FileOptions
    from ..datasets.files.loading import typed_file
    from ..datasets.tables.samples import NO_ORDER, TableOptions

    if plot := options["plot"]:
        from matplotlib.backend_bases import FigureCanvasBase

        check_free(plot, options["overwrite"])
        formats = FigureCanvasBase.get_supported_filetypes()
        checks.choice("the plot's ending", plot.suffix[1:].lower() or "png", formats)
    table_options = TableOptions(
        task=options["task"],
        test_size=options["test_size"],
        categorical=list(options["categorical"]),
        exclude=list(options["exclude"]),
        keep=list(options["keep"]),
        date_format=options["date_format"],
        groups=options["groups"],
        order=None if options["order"] == NO_ORDER else options["order"],
    )
    written = FileOptions(**{name: options[name] for name in _OF_THE_FILE})
    target, features = list(options["target"]), list(options["features"])
    return typed_file(options["file"], target, features, table_options, written)[0]


def _read(options: Mapping[str, Any]) -> Any:
    """Make a data set of the table, and report on it."""
    from ..datasets.tables import samples

    table = samples.without_identifiers(_typed(options))
    data = samples.as_data(table, {}, options["preprocess"], "random")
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


def _print_json(found: Any, data: object, report: object, **more: Any) -> None:
    from ..modelling.recommending.recommendation import as_json

    record = found.to_dict() | {"data": str(data), "report": str(report).splitlines()} | more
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
@_options(*_DATA, *_SEARCH, _tolerance(0.02), _MAX_LOO, _defaults(transforms=False, test_size=0.25))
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
        _print_json(found, data, data.report)


@click.command()
@_options(*_DATA, *_SEARCH, _tolerance(0.01), _MAX_LOO, _defaults(transforms=True, test_size=0.0))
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
    """Train a model on all rows of the table in FILE, and say how well it will do on new ones.

    With --test-size, a second model is trained without those rows, and checked on them.
    """
    from ..modelling import saving
    from ..modelling.recommending.recommendation import metric_lines
    from ..modelling.tables import checking
    from ..modelling.tables.estimators import TableClassifier, TableRegressor
    from ..modelling.tables.preparing import prepare

    _spell_options_as_flags()
    saving.check_free(path, options["overwrite"])
    shared = options.keys() & TableRegressor().get_params().keys()
    parameters = {name: options[name] for name in shared if options[name] != ()}
    settings = TableRegressor(**parameters)._settings()
    typed = _typed(options)
    table = prepare(typed, seeks_order=options["order"] is None)
    count = checking.rows_to_test(table, options["test_size"])
    kind = TableRegressor if table.classes is None else TableClassifier
    model, record = kind(**parameters, progress=sys.stderr.isatty()), dict[str, Any]()
    with cluster.client() as client:
        model._fit_prepared(table, settings, client)
        report = model.report_
        _say(str(report), options)
        if count:
            aside: dict[str, Any] = {"count": count, "is_forward": report.method == "forward"}
            record["test"] = found = checking.tested(
                table, settings, model.max_loo, client, **aside
            )
            if "metrics" in found:
                columns = {
                    f"{found['rows']:,} test rows": (found["metrics"], found["metrics_stderr"])
                }
                _say("\n".join(metric_lines(columns)), options)
    saving.save_model(model.set_params(progress=False), path, overwrite=options["overwrite"])
    _say(f"Trained on all {report.T:,} rows, and wrote {path}", options)
    if options["plot"]:
        save_figure(report.plot, options["plot"])
    if options["as_json"]:
        _print_json(report, typed.name, typed.report, **record, model=str(path), rows=report.T)


@click.command()
@_options(*_DATA, *_SEARCH, _tolerance(0.02))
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
    options |= {"sigma": options["sigma"] or _FORECAST_SIGMAS, "test_size": 0}
    data = _read(options)
    with cluster.client() as client:
        found = _search(forecast_table, data, client, options)
    if not options["plot"]:
        _say("To draw the learning curve, add --plot FILE.", options)
    if options["as_json"]:
        _print_json(found, data, data.report)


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
@click.option("--copy", help="Write this column of FILE first, such as a key.", **_COLUMN)
@_options(*_SPELLING)
@force
def predict(
    model: Path,
    file: Path,
    output: Path | None,
    coverage: float,
    copy: tuple[str, ...],
    overwrite: bool,
    **written: Any,
) -> None:
    """Write one row of predictions for each row of FILE, as CSV.

    The columns are 'prediction', then 'lower' and 'upper', or each class's probability, and
    last 'unusual', which says how a row is unlike those of training.
    """
    from ..modelling.saving import load_model
    from .predictions import write_predictions

    _spell_options_as_flags()
    loaded = load_model(model)
    if output is None:
        write_predictions(loaded, file, written, coverage, copy, utf8_stdout())
        return
    if output.exists() and output.samefile(file):
        raise click.UsageError(f"{output} is the input. Name another file for the predictions.")
    check_free(output, overwrite)
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8", newline="") as stream:
        rows = write_predictions(loaded, file, written, coverage, copy, stream)
    click.echo(f"Wrote {rows:,} predictions to {output}")
