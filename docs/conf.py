"""Builds the site from the Markdown pages and the docstrings: sphinx-build -W docs site"""

import contextlib
import inspect
import re
import shutil
import tempfile
import warnings
from pathlib import Path

import xarray as xr

import rmt_dask as rmt

DOCS = Path(__file__).parent
GENERATED = DOCS / "reference"  # written anew by each build, and ignored by git
# These pages of the site show a file from the top of the repository.
ROOT_FILES = {"index": "README.md", "changelog": "CHANGELOG.md", "contributing": "CONTRIBUTING.md"}

EMBEDDED = (
    '<p>Try it here, or <a href="surface.html">in a window of its own</a>.</p>\n'
    '<iframe src="surface.html" title="The explorer" width="100%" height="1150"></iframe>'
)

project, release = "rmt_dask", rmt.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
html_theme, html_title, html_show_copyright = "furo", f"rmt_dask {release}", False
html_extra_path = ["reference/extra"]
myst_heading_anchors = 3
highlight_language = "none"  # indented blocks are formulas
autodoc_typehints = "none"  # the docstrings give the types in words
autodoc_member_order = "bysource"
napoleon_use_ivar, napoleon_use_rtype = True, False

SECTIONS = {  # by the package's layer that defines a name
    "sweeps": "Sweeps",
    "results": "Matrices",
    "modelling": "Estimators and recommendations",
    "datasets": "Data sets",
    "models": "Activations, kernels and populations",
    "linalg": "Options",
}


def heading(text, rule="="):
    return f"{text}\n{rule * len(text)}\n\n"


def own_members(cls):
    """The public methods and properties that this package defines, in any base class."""
    bases = (base for base in cls.__mro__ if base.__module__.startswith("rmt_dask."))
    names = {name: member for base in bases for name, member in vars(base).items()}
    return [
        name
        for name, member in names.items()
        if not name.startswith("_")
        and inspect.getdoc(member)
        and (inspect.isroutine(member) or isinstance(member, property))
        and not re.fullmatch(r"set_\w+_request", name)  # scikit-learn adds those to each class
    ]


def page(title, path, value):
    if not inspect.isclass(value):
        return f"{heading(title)}.. autofunction:: {path}\n"
    members = "".join(
        f"   .. auto{'property' if isinstance(getattr(value, name), property) else 'method'}:: "
        f"{name}\n"
        for name in own_members(value)
    )
    return f"{heading(title)}.. autoclass:: {path}\n\n{members}"


def write_the_reference():
    """One page for each public name, and an index of them."""
    accessor, sections = type(xr.Dataset().rmt), {title: [] for title in SECTIONS.values()}
    pages = {"ds.rmt": ("Results", f"{accessor.__module__}.{accessor.__name__}", accessor)}
    for module in (rmt, rmt.datasets):
        for name in sorted(module.__all__, key=str.lower):
            if callable(value := getattr(module, name)):
                is_raised = inspect.isclass(value) and issubclass(value, Exception)
                layer = value.__module__.split(".")[1]
                section = "Errors and warnings" if is_raised else SECTIONS[layer]
                path = f"{module.__name__}.{name}"
                pages[path.removeprefix("rmt_dask.")] = section, path, value
    for title, (section, path, value) in pages.items():
        (GENERATED / f"{title}.rst").write_text(page(title, path, value), "utf-8")
        sections.setdefault(section, []).append(title)
    index = heading("API reference")
    for section, titles in sections.items():
        listed = "".join(f"   {title}\n" for title in titles)
        index += f"{heading(section, '-')}.. toctree::\n   :maxdepth: 1\n\n{listed}\n"
    (GENERATED / "index.rst").write_text(index, "utf-8")


def write_the_scenarios():
    text = heading("Scenarios")
    for path in sorted((DOCS.parent / "scenarios").glob("*.toml")):
        text += heading(path.name, "-")
        text += f".. literalinclude:: ../../scenarios/{path.name}\n   :language: toml\n\n"
    (GENERATED / "scenarios.rst").write_text(text, "utf-8")


def write_the_explorer():
    """Run the first example of its page, which the site then shows in place of the picture."""
    example = re.search(r"```python\n(.*?)```", (DOCS / "explorer.md").read_text("utf-8"), re.S)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        with warnings.catch_warnings(action="ignore", category=rmt.TheoryWarning):
            exec(example[1], {})
        (GENERATED / "extra").mkdir()
        shutil.copy("surface.html", GENERATED / "extra")


def adapt_links(app, name, source):
    """The pages link to files of the repository, which on the site are other pages."""
    text = source[0].replace("](../scenarios)", "](reference/scenarios.rst)")
    if name == "explorer":
        text = re.sub(r"!\[.*\]\(gallery/explorer.png\)", EMBEDDED, text)
    if name in ROOT_FILES:
        text = (DOCS.parent / ROOT_FILES[name]).read_text("utf-8").replace("](docs/", "](") + text
    for page_name, file in ROOT_FILES.items():
        text = re.sub(rf"\]\((\.\./)?{re.escape(file)}", f"]({page_name}.md", text)
    source[0] = text


def escape_underscores(app, what, name, value, options, lines):
    """A fitted attribute within a type, as in (n_features_in_,), would be read as a link."""
    for number, line in enumerate(lines):
        if not line.startswith((">>>", "...")):
            lines[number] = re.sub(r"(?<=features_in)_(?=[,)])", r"\\_", line)


def setup(app):
    shutil.rmtree(GENERATED, ignore_errors=True)
    GENERATED.mkdir()
    write_the_reference()
    write_the_scenarios()
    write_the_explorer()
    app.connect("source-read", adapt_links)
    app.connect("autodoc-process-docstring", escape_underscores)
