"""The ``rmt-dask`` command. Each command imports what it needs, so that help is quick."""

import io
import sys
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from .. import checks
from .._version import __version__
from . import tables
from .clusters import ClusterChoice, cluster_options
from .common import check_free, force, replacing, resumable, save_figure, utf8_stdout

_FILE = click.Path(exists=True, dir_okay=False, path_type=Path)


class _Commands(click.Group):
    """Turns a user's mistake into one message."""

    def invoke(self, ctx: click.Context) -> Any:
        said = set[str]()

        def show(text: object, *where: object, **more: object) -> None:
            message = str(text)
            if message not in said:
                said.add(message)
                click.echo(f"Warning: {message}", err=True)

        try:
            with warnings.catch_warnings(), checks.given_as_flags(["overwrite"]):
                warnings.showwarning = show  # type: ignore[assignment]
                return super().invoke(ctx)
        except (click.exceptions.Exit, click.Abort, BrokenPipeError):
            raise
        except (ValueError, OSError, RuntimeError, ArithmeticError, MemoryError) as error:
            raise click.ClickException(str(error)) from None

    def main(self, *args: Any, **options: Any) -> Any:
        """Output that is redirected may have a code page without Greek letters."""
        for stream in (sys.stdout, sys.stderr):
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(errors="backslashreplace")
        return super().main(*args, **options)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__)
def main() -> None:
    """Predict and simulate the errors of random feature regression."""


_memory = click.option("--memory-limit", metavar="SIZE", help="For each worker, such as 4GiB.")
_device = click.option("--device", metavar="NAME", help="One of PyTorch's, such as cuda; or none.")
_only = click.option("--only", metavar="NAME", help="Only this one of the scenario's sweeps.")
_sel = click.option(
    "--sel", multiple=True, metavar="AXIS=VALUE", help="Keep this value, or LOW:HIGH. Repeatable."
)


def _within(store: str, name: str) -> str:
    return f"{store.rstrip('/')}/{name}.zarr" if name else store


@main.command()
@click.option("-o", "--output", "store", default="demo.zarr", show_default=True, metavar="STORE")
def demo(store: str) -> None:
    """Compare theory and simulation on digits, offline."""
    with resumable(store):
        from . import demo as example

        results = example.sweep().run(store, progress=sys.stderr.isatty())
    figure, page = (example.free_path(store, suffix) for suffix in (".png", ".html"))
    save_figure(results.rmt.plot_errors, figure)
    results.rmt.explore(page)
    click.echo("\n".join(example.table(results)))
    click.echo(f"\nFigure: {figure}\nTo slice in a browser: {page}")
    click.echo(f"Open the results with: xarray.open_zarr({store!r})")


@main.command()
@click.argument("scenario", type=_FILE)
@click.option("-o", "--output", "store", required=True, metavar="STORE", help="A path or a URL.")
@cluster_options
@_memory
@_device
@_only
@force
@click.option("--detach", is_flag=True, help="Leave the run to the cluster, and return.")
@click.option(
    "--reuse", multiple=True, metavar="STORE", help="Copy its cells in first. Repeatable."
)
def run(
    scenario: Path,
    store: str,
    cluster: ClusterChoice,
    memory_limit: str | None,
    device: str | None,
    only: str | None,
    overwrite: bool,
    detach: bool,
    reuse: Sequence[str],
) -> None:
    """Compute the cells of SCENARIO that STORE lacks.

    Named sweeps go to STORE/NAME.zarr. With --detach, a worker writes the store, so all of them
    must reach it.
    """
    if detach and not cluster.outlives_us:
        raise click.UsageError(
            "--detach needs a cluster that outlives this command. Give --scheduler or "
            "--scheduler-file."
        )
    with resumable(store):
        from ..store.access.location import Location
        from ..sweeps.running.outcome import SweepError
        from .scenario import load

        text, sweeps = load(scenario, only, device)
        if "" not in sweeps and Location(store, None).read("zarr.json"):
            raise ValueError(f"{store} is a store, and named sweeps need a folder. Use another.")
        options: dict[str, Any] = {"memory_limit": memory_limit, "overwrite": overwrite}
        options |= {"attrs": {"scenario": text}}
        failures = []
        with cluster.client(memory_limit) as client:
            for name, sweep in sweeps.items():
                path, options["reuse"] = _within(store, name), [_within(x, name) for x in reuse]
                if detach:
                    sweep.submit(path, client=client, detach=True, **options)
                    click.echo(f"Detached {path}. Follow it with 'rmt-dask info {path}'.")
                    continue
                try:
                    sweep.run(path, client=client, **options)
                    click.echo(f"Finished {path}")
                except SweepError as error:
                    failures.append(f"{path}: {error}")
    if failures:
        raise click.ClickException("\n".join(failures))


@main.command()
@click.argument("scenario", type=_FILE)
@click.option("-o", "--output", "store", metavar="STORE", help="Plan only what this store lacks.")
@cluster_options
@_memory
@_device
@_only
@click.option("--threads", type=click.IntRange(1), help="Of each of the --workers.")
def plan(
    scenario: Path,
    store: str | None,
    cluster: ClusterChoice,
    memory_limit: str | None,
    device: str | None,
    only: str | None,
    threads: int | None,
) -> None:
    """Show the cells, routes, time and memory of SCENARIO.

    --workers alone are the processes that 'run' would start, which share this machine's memory.
    With --threads and --memory-limit they describe any cluster. It is not started.
    """
    from .scenario import load

    sweeps = load(scenario, only, device)[1]
    sizes: dict[str, Any] = {"memory_limit": memory_limit, "threads": threads}
    if cluster.workers:
        own = {"workers": cluster.workers} if threads else cluster.local_workers(memory_limit)
        sizes, cluster = sizes | own, replace(cluster, workers=None)
    with cluster.client() as client:
        for name, sweep in sweeps.items():
            found = sweep.plan(store=store and _within(store, name), client=client, **sizes)
            title = f"{name}: {sweep}" if name else sweep
            click.echo(f"{title}\n{found}\n")


@main.command()
@click.argument("store")
def info(store: str) -> None:
    """Show STORE's axes, how complete it is, its failures, and any run that is under way.

    If STORE is the folder of a saved model, show its report.
    """
    if Path(store, "model.json").is_file():
        from .predictions import describe_model

        click.echo(describe_model(Path(store)))
        return
    from . import results

    stores = results.inner_stores(store) or [store]
    click.echo("\n\n".join("\n".join(results.describe(path)) for path in stores))


@main.command()
@click.argument("store")
def cancel(store: str) -> None:
    """Stop the run that is writing STORE, wherever it is. Its finished cells are kept."""
    from ..store.access import live
    from ..store.access.location import Location
    from . import results

    stores = results.inner_stores(store) or [store]
    stopped = [path for path in stores if live.cancel(Location(path, None), click.echo)]
    if not stopped:
        raise ValueError(f"No run is under way in {store}.")
    click.echo("\n".join(f"Cancelled the run in {path}" for path in stopped))


@main.command()
@click.argument("store")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: beside STORE]")
@click.option(
    "--kind",
    type=click.Choice(
        [
            *("errors", "heatmap", "bias-variance", "learning-curve", "decomposition"),
            *("spectrum", "kernels", "recommendation"),
        ]
    ),
)
@click.option("-x", "--x", help="The horizontal axis.")
@click.option("-y", "--y", help="A heat map's vertical axis.")
@click.option("--col", help="An axis whose values become panels, side by side.")
@click.option("--row", help="An axis whose values become panels, one above the other.")
@click.option("--metric", help="Such as test_mse or misclassification, or any stored variable.")
@click.option("--corrected", is_flag=True, help="Show the theory with its finite-size correction.")
@_sel
@force
def plot(
    store: str,
    output: Path | None,
    kind: str | None,
    x: str | None,
    y: str | None,
    col: str | None,
    row: str | None,
    metric: str | None,
    corrected: bool,
    sel: Sequence[str],
    overwrite: bool,
) -> None:
    """Draw STORE as a PNG, PDF or SVG file."""
    from ..sweeps.studies import study_of
    from . import demo, results

    ds = results.select(results.open_store(store), sel)
    output = output or demo.free_path(store, ".png")
    check_free(output, overwrite)
    panels, variable = {"col": col, "row": row}, "test_mse_corrected" if corrected else None
    drawings = {
        "errors": partial(ds.rmt.plot_errors, x, metric, corrected=corrected),
        "heatmap": partial(ds.rmt.plot_heatmap, x, y, metric or variable),
        "bias-variance": partial(ds.rmt.plot_bias_variance, x),
        "learning-curve": ds.rmt.plot_learning_curve,
        "decomposition": partial(ds.rmt.plot_decomposition, x),
        "spectrum": ds.rmt.plot_spectrum,
        "kernels": ds.rmt.plot_kernels,
        "recommendation": partial(results.plot_recommendation, ds),
    }
    usual = "heatmap" if y else "errors"
    if study_of(ds).plot == "spectrum":
        usual = "spectrum"
    if results.recommendation(ds) and not (x or y or metric or corrected or sel or col or row):
        usual = "recommendation"
    save_figure(partial(drawings[kind or usual], **panels), output)
    click.echo(f"Wrote {output}")


@main.command()
@click.argument("store")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: standard output]")
@click.option("--summary", is_flag=True, help="Means over seeds in place of each seed.")
@click.option(
    "--predictions", is_flag=True, help="Each test sample's predictions, in place of errors."
)
@_sel
@force
def export(
    store: str,
    output: Path | None,
    summary: bool,
    predictions: bool,
    sel: Sequence[str],
    overwrite: bool,
) -> None:
    """Write STORE as tidy CSV, one row for each cell."""
    from . import results

    ds = results.select(results.open_store(store), sel)
    if predictions and summary:
        raise ValueError("--summary is of the errors, and has no predictions. Give one of the two.")
    if predictions:
        ds = results.predictions(ds)
    else:
        ds = ds.rmt.summary() if summary else results.for_export(ds)
    if output is None:
        results.export(ds, utf8_stdout())
        return
    check_free(output, overwrite)
    with replacing(output) as scratch, scratch.open("w", encoding="utf-8") as file:
        results.export(ds, file)


@main.command()
@click.argument("store")
@click.option("-o", "--output", type=click.Path(path_type=Path), help="[default: beside STORE]")
@_sel
@force
def explore(store: str, output: Path | None, sel: Sequence[str], overwrite: bool) -> None:
    """Write STORE as one HTML page, to slice in any browser without a network."""
    from . import demo, results

    output = output or demo.free_path(store, ".html")
    check_free(output, overwrite)
    results.write_page(results.open_store(store), sel, output)
    click.echo(f"Wrote {output}")


for command in (tables.recommend, tables.fit, tables.predict, tables.forecast):
    main.add_command(command)
