"""The ``scdeco`` command. Slow imports wait inside the functions, to keep ``--help`` quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import scdeco_pymc
from omics_pymc.arguments import probability
from omics_pymc.presentation import options
from omics_pymc.presentation.console import application, command, step
from omics_pymc.presentation.options import Destination, Sampling, option
from scdeco_pymc.presentation import screens
from scdeco_pymc.presentation.arguments import (
    AS_CORRELATION,
    DEPTH,
    EACH,
    At,
    Cells,
    Data,
    Marginals,
    one_or_two,
)

if TYPE_CHECKING:
    import pandas as pd

    from scdeco_pymc.fit import CopulaFit

app = application("How the correlation of single-cell features changes with covariates.")

FIT_TABLES = ("summary", "correlation", "contrast", "group_effects", "diagnostics")


@dataclass(frozen=True)
class Margins:
    """What shapes the two margins. Each may be given once for both features, or twice."""

    mean: Annotated[list[str] | None, option(f"{AS_CORRELATION}. {EACH}.", "Model", "FORMULA")] = (
        None
    )
    dropout: Annotated[list[str] | None, option(f"{EACH}.", "Model", "FORMULA")] = None
    depth: Annotated[list[str] | None, option(f"{DEPTH}. {EACH}.", "Model", "COL")] = None
    offset: Annotated[
        list[str] | None, option("As --depth, but already on the link scale.", "Model", "COL")
    ] = None

    def keywords(self) -> dict[str, Any]:
        """Give those that were set, as arguments of `CopulaModel` or `simulate`."""
        return {name: one_or_two(given, name) for name, given in vars(self).items() if given}


@app.command()
@command
def fit(
    data: Data,
    features: Annotated[tuple[str, str], option("The two features.", "Model", "A B")],
    margins: Margins,
    sampling: Sampling,
    destination: Destination,
    marginals: Marginals = ("PLN", "PLN"),
    cells: Cells = None,
    layer: Annotated[list[str] | None, option(f"Default: X. {EACH}.", "Tables", "NAME")] = None,
    correlation: Annotated[
        str, option("Such as '~ Group + (1 | donor)'.", "Model", "FORMULA")
    ] = "~ 1",
    priors: options.PriorSet = "default",
    prior: options.Prior = None,
    prob: options.Prob = 0.95,
    at: At = None,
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
            layer=one_or_two(layer or ["none"], "layer"),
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


for function in (screens.screen, screens.sets, screens.correlations):
    app.command()(function)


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

    from scdeco_pymc.covariates import grid

    design = result.builder.correlation.design
    cells = design.covariates(result.builder.cells)
    if cells.empty or len(cells.drop_duplicates()) <= 200:
        return None
    return pd.concat([grid(design, cells, column) for column in cells], ignore_index=True)
