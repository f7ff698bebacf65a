"""The ``scdeco`` command. Slow imports wait inside the functions, to keep ``--help`` quick."""

import warnings
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import scdeco_pymc
from omics_pymc.arguments import probability
from omics_pymc.errors import InputError
from omics_pymc.optional import optional
from omics_pymc.presentation import options
from omics_pymc.presentation.console import application, command, step
from omics_pymc.presentation.options import Destination, Sampling, option

if TYPE_CHECKING:
    import pandas as pd

    from scdeco_pymc.fit import CopulaFit

app = application("How the correlation of single-cell features changes with covariates.")

FIT_TABLES = ("summary", "correlation", "contrast", "group_effects", "diagnostics")
FAMILIES = "NB, ZINB, GA, ZIGA, Beta, ZIBeta, OIBeta or ZOIBeta"
EACH = "Give it twice for one for each feature"
SIDES = "Twice for --features and --against, or as MODALITY=VALUE for each modality"

Data = Annotated[list[Path], typer.Argument(help="Tables joined by cell id, .h5ad or .h5mu.")]
Cells = Annotated[Path | None, option("Covariates, if DATA lacks them.", "Tables", "FILE")]
Marginals = Annotated[tuple[str, str], option(f"Two of {FAMILIES}.", "Model", "A B")]


@dataclass(frozen=True)
class Margins:
    """What shapes the two margins. Each may be given once for both features, or twice."""

    mean: Annotated[
        list[str] | None, option(f"Default: as --correlation. {EACH}.", "Model", "FORMULA")
    ] = None
    dropout: Annotated[list[str] | None, option(f"{EACH}.", "Model", "FORMULA")] = None
    depth: Annotated[
        list[str] | None, option(f"Sequencing depth. {EACH}; 'none' skips one.", "Model", "COL")
    ] = None
    offset: Annotated[
        list[str] | None, option("As --depth, but already on the link scale.", "Model", "COL")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """Give those that were set, as arguments of `CopulaModel` or `simulate`."""
        return {name: _one_or_two(given, name) for name, given in vars(self).items() if given}


@app.command()
@command
def fit(
    data: Data,
    features: Annotated[tuple[str, str], option("The two features.", "Model", "A B")],
    marginals: Marginals,
    margins: Margins,
    sampling: Sampling,
    destination: Destination,
    cells: Cells = None,
    layer: Annotated[list[str] | None, option(f"Default: X. {EACH}.", "Tables", "NAME")] = None,
    correlation: Annotated[
        str, option("Such as '~ Group + (1 | donor)'.", "Model", "FORMULA")
    ] = "~ 1",
    priors: options.PriorSet = "default",
    prior: options.Prior = None,
    prob: options.Prob = 0.95,
    at: Annotated[Path | None, option("Covariates to report rho at.", "Output", "FILE")] = None,
    contrast: options.Contrast = None,
) -> None:
    """Fit the copula model to one pair of features."""
    from omics_pymc.io.tables import open_table
    from omics_pymc.presentation.output import FIT, REPORT, Output

    names = [REPORT, FIT, *(f"{name}.csv" for name in FIT_TABLES)]
    output, quiet = Output(destination, names, [*data, cells, at]), destination.quiet
    probability("--prob", prob)
    with step("Loading PyMC", quiet):
        from scdeco_pymc import CopulaModel, Priors
        from scdeco_pymc.presentation import report
    with step("Reading", quiet):
        model = CopulaModel(
            data,
            features,
            marginals,
            cells=cells,
            layer=_one_or_two(layer or ["none"], "layer"),
            correlation=correlation,
            priors=options.chosen_priors(Priors, priors, prior),
            **margins.keywords(),
        )
        wanted = None if at is None else open_table(at, "--at", None)
    sides = None if contrast is None else options.settings(contrast)
    _check_covariates(model, wanted, sides)

    with step("Compiling and sampling", quiet, spinner=False):
        result = model.fit(**sampling.keywords(quiet))
    with output.keeping(result):
        with step("Summarising", quiet):
            tables = {
                "summary": result.summary(prob),
                "correlation": result.correlation(_span(result) if at is None else wanted, prob),
                "diagnostics": result.diagnostics(),
            }
            if contrast is not None and sides is not None:
                tables["contrast"] = result.contrast(*sides, prob)
                tables["contrast"].insert(0, "to", contrast[1])
                tables["contrast"].insert(0, "from", contrast[0])
            if len(effects := result.group_effects(prob)):
                tables["group_effects"] = effects
            page = report.of_fit(result, tables, prob)
        output.write(tables, page, result)


@dataclass(frozen=True)
class Pairs:
    """The arguments of `screen` that choose pairs and their model."""

    correlation: Annotated[str, option("Such as '~ Group'.", "Model", "FORMULA")]
    donor: Annotated[
        str, option("The independent units; 'none' if the cells are independent.", "Model", "COL")
    ]
    mean: Annotated[str | None, option("Default: as --correlation.", "Model", "FORMULA")] = None
    dropout: Annotated[str | None, option("Default: as --correlation.", "Model", "FORMULA")] = None
    marginals: Annotated[
        list[str] | None, option(f"{FAMILIES}. Default: NB. {SIDES}.", "Model", "NAME")
    ] = None
    depth: Annotated[list[str] | None, option(f"Sequencing depth. {SIDES}.", "Model", "COL")] = None
    layer: Annotated[str | None, option("Default: X.", "Tables", "NAME")] = None
    features: Annotated[
        list[str] | None, option("Screen only pairs among these. Default: all.", "Model", "A,B,...")
    ] = None
    against: Annotated[
        list[str] | None, option("Pair each feature with each of these.", "Model", "A,B,...")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """Give them as `screen` takes them."""
        keywords = vars(self) | {"donor": _one_or_two([self.donor], "donor")}
        for name, default in (("marginals", "NB"), ("depth", "none")):
            given = keywords[name] or [default]
            named = any("=" in item for item in given)
            keywords[name] = (
                options.assignments(given, f"--{name}") if named else _one_or_two(given, name)
            )
        for name in ("features", "against"):
            keywords[name] = keywords[name] and [
                n.strip() for n in ",".join(keywords[name]).split(",")
            ]
        return keywords


@app.command()
@command
def screen(
    data: Data,
    pairs: Pairs,
    destination: Destination,
    sampling: Sampling,
    cells: Cells = None,
    fdr: Annotated[float, option("Largest q-value in edges.csv.", "Output")] = 0.05,
    refit: Annotated[
        int,
        typer.Option(
            min=0, help="Fit the full model to this many top pairs.", rich_help_panel="Sampling"
        ),
    ] = 0,
    scheduler: Annotated[
        str | None, option("Run on this Dask scheduler.", "Sampling", "ADDRESS")
    ] = None,
) -> None:
    """Test many pairs for correlation that changes with covariates.

    If it is stopped, the same command resumes it.
    """
    import pandas as pd

    from omics_pymc.presentation.output import REPORT, Output

    names = [REPORT, "screen.csv", "edges.csv", "refits.csv"]
    output, quiet = Output(destination, names, [*data, cells]), destination.quiet
    probability("--fdr", fdr)
    keywords = pairs.keywords()
    with step("Loading PyMC", quiet):
        from scdeco_pymc import edge_list, screen
        from scdeco_pymc.presentation import report
    with step("Reading", quiet):
        counts, covariates = _opened(data, cells)
    running: dict[str, Any] = {
        "cores": sampling.cores,
        "out": output.workspace(pairs, [*data, cells]),
    }
    with (
        step("Compiling and screening", quiet, spinner=False),
        _client(scheduler) as client,
        warnings.catch_warnings(record=True, action="always", category=UserWarning) as warned,
    ):
        results = screen(
            counts, covariates, **keywords, **running, client=client, progressbar=not quiet
        )
    notes = [str(warning.message) for warning in warned if warning.category is UserWarning]
    tables, fits = {"screen": results, "edges": edge_list(results, fdr)}, {}
    if refit and results["p_value"].notna().any():
        with step(f"Refitting the top {refit} pairs", quiet, spinner=False):
            how = sampling.keywords(quiet)
            fits = scdeco_pymc.refit(results, counts, covariates, top=refit, **how)
        summaries = {features: result.summary() for features, result in fits.items()}
        tables["refits"] = pd.concat(summaries, names=["feature1", "feature2"]).reset_index()
    output.write(tables, report.of_screen(tables, keywords, notes, fits.values(), fdr))


@app.command()
@command
def simulate(
    margins: Margins,
    destination: Destination,
    marginals: Marginals = ("ZINB", "ZIGA"),
    n_cells: Annotated[int, option("They get the covariates x and w.", "Tables")] = 2500,
    cells: Annotated[Path | None, option("Your own covariates instead.", "Tables", "FILE")] = None,
    correlation: Annotated[str, option("Of rho.", "Model", "FORMULA")] = "~ x",
    truth: Annotated[
        list[str] | None,
        option(
            "A true value, such as tau=-0.2,0.3 or alpha1=7. Repeatable.", "Model", "NAME=VALUES"
        ),
    ] = None,
    group_sd: Annotated[float, option("Spread of effects such as (1 | donor).", "Model")] = 0.3,
    random_seed: options.Seed = None,
) -> None:
    """Write simulated cells to fit, with their truth. The defaults are scDECO's vignette."""
    import pandas as pd

    from omics_pymc.presentation.output import Output

    output = Output(destination, ["cells.csv", "truth.csv"], [cells])
    values: dict[str, Any] = {
        name: [options.number(text, "--truth") for text in texts.split(",")]
        for name, texts in options.assignments(truth or (), "--truth").items()
    }
    table = scdeco_pymc.simulate(
        marginals,
        cells or n_cells,
        correlation=correlation,
        group_sd=group_sd,
        random_seed=random_seed,
        **margins.keywords(),
        **values,
    )
    known = pd.Series(table.attrs["truth"]).rename_axis("parameter").to_frame("value")
    output.write({"cells": table, "truth": known})


def _one_or_two(given: list[str], name: str) -> Any:
    if len(given) > 2:
        raise InputError(f"--{name} is given {len(given)} times. Give it once, or once a feature.")
    values = tuple(None if value.lower() == "none" else value for value in given)
    return values if len(values) == 2 else values[0]


def _opened(data: list[Path], cells: Path | None) -> tuple[list[Any], "pd.DataFrame | None"]:
    """Read the files once, for the screen and all its refits."""
    from omics_pymc.io.cells import read_cells
    from omics_pymc.io.files import is_annotated, read_annotated
    from omics_pymc.io.tables import read_table

    joined = len(data) > 1 or cells is not None
    covariates = None if cells is None else read_table(cells, "cells", id_column="cell_id")
    known = () if covariates is None else covariates.index
    counts = [
        read_annotated(path, "counts")
        if is_annotated(path)
        else read_cells(path, "counts", require_ids=joined, known=known)
        for path in data
    ]
    return counts, covariates


def _client(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    client = optional("distributed").Client
    try:
        return client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler!r}: {error}") from error


def _check_covariates(
    model: "scdeco_pymc.CopulaModel",
    wanted: "pd.DataFrame | None",
    sides: tuple[dict[str, str], ...] | None,
) -> None:
    """Refuse a bad ``--at`` or ``--contrast`` before the sampling, not after it."""
    import pandas as pd

    from omics_pymc.io.tables import require_columns

    design = model.correlation.design
    for side in sides or ():
        require_columns(pd.DataFrame(columns=design.columns), side, "--correlation")
        design.transform(pd.DataFrame([side]), groups=False, name="--contrast")
    if wanted is not None:
        design.transform(wanted, groups=False, name="--at")


def _span(result: "CopulaFit") -> "pd.DataFrame | None":
    """Choose where to report rho: at every distinct row of covariates, or if many, along each."""
    import pandas as pd

    from scdeco_pymc.covariates import covariates, grid

    cells = covariates(result)
    if cells.empty or len(cells.drop_duplicates()) <= 200:
        return None
    return pd.concat([grid(result, column) for column in cells], ignore_index=True)
