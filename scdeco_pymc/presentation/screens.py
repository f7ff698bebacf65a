"""The commands for many pairs. Slow imports wait inside them, to keep ``--help`` quick."""

import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import scdeco_pymc
from omics_pymc.arguments import probability
from omics_pymc.errors import InputError
from omics_pymc.optional import optional
from omics_pymc.presentation import options
from omics_pymc.presentation.console import command, say, step
from omics_pymc.presentation.options import Destination, Sampling, option, switch
from scdeco_pymc.presentation.arguments import (
    AS_CORRELATION,
    DEPTH,
    FAMILIES,
    SIDES,
    At,
    Cells,
    Data,
    one_or_two,
)

if TYPE_CHECKING:
    import pandas as pd

    from scdeco_pymc.data.dataset import Dataset
    from scdeco_pymc.fit import CopulaFit


@dataclass(frozen=True)
class Screening:
    """The arguments of `screen` that describe the model and choose features."""

    correlation: Annotated[str, option("Such as '~ Group'.", "Model", "FORMULA")]
    donor: Annotated[
        str, option("The independent units; 'none' if the cells are independent.", "Model", "COL")
    ]
    by: Annotated[str | None, option("Screen within each level of this.", "Model", "COL")] = None
    mean: Annotated[str | None, option(f"{AS_CORRELATION}.", "Model", "FORMULA")] = None
    dropout: Annotated[str | None, option("Default: as --correlation.", "Model", "FORMULA")] = None
    marginals: Annotated[
        list[str] | None, option(f"{FAMILIES}. Default: PLN. {SIDES}.", "Model", "NAME")
    ] = None
    depth: Annotated[list[str] | None, option(f"{DEPTH}. {SIDES}.", "Model", "COL")] = None
    layer: Annotated[str | None, option("Default: X.", "Tables", "NAME")] = None
    features: Annotated[
        list[str] | None, option("Only pairs among these. Default: all.", "Model", "A,B,...")
    ] = None
    mask: Annotated[
        str | None,
        option("Or those marked in this column of var, as highly_variable.", "Model", "COL"),
    ] = None

    def keywords(self, dataset: "Dataset") -> dict[str, Any]:
        """Give them as `screen` takes them."""
        keywords = vars(self) | {"donor": one_or_two([self.donor], "donor")}
        for name, default in (("marginals", "none"), ("depth", "auto")):
            given = keywords[name] or [default]
            if any("=" in item for item in given):
                named = options.assignments(given, f"--{name}")
                keywords[name] = {key: one_or_two([value], name) for key, value in named.items()}
            else:
                keywords[name] = one_or_two(given, name)
        keywords["features"] = _names(self.features)
        if mask := keywords.pop("mask"):
            if self.features:
                raise InputError("Give --features or --mask, but not both.")
            keywords["features"] = dataset.marked(mask)
        return keywords


@dataclass(frozen=True)
class Pairs:
    """The further arguments of `screen` that choose pairs."""

    against: Annotated[
        list[str] | None, option("Pair each feature with each of these.", "Model", "A,B,...")
    ] = None
    pairs: Annotated[Path | None, option("Only the pairs in this table.", "Model", "FILE")] = None

    def keywords(self) -> dict[str, Any]:
        """Give them as `screen` takes them."""
        return {"against": _names(self.against), "pairs": self.pairs}


Joint = Annotated[bool, switch("--joint", "One test for a whole factor or spline.", "Model")]
Fdr = Annotated[float, option("Largest q-value of a discovery.", "Output")]
Scheduler = Annotated[str | None, option("Run on this Dask scheduler.", "Sampling", "ADDRESS")]
Cores = Annotated[int | None, option("Cores to use. Default: all.", "Sampling")]


@command
def screen(
    data: Data,
    screening: Screening,
    chosen: Pairs,
    destination: Destination,
    sampling: Sampling,
    cells: Cells = None,
    joint: Joint = False,
    fdr: Fdr = 0.05,
    top: Annotated[
        int | None, option("Rows of each term in screen.csv; all go to screen.parquet.", "Output")
    ] = None,
    refit: Annotated[
        int,
        typer.Option(
            min=0, help="Fit the full model to this many top pairs.", rich_help_panel="Sampling"
        ),
    ] = 0,
    priors: options.PriorSet = "default",
    prior: options.Prior = None,
    scheduler: Scheduler = None,
) -> None:
    """Test many pairs for correlation that changes with covariates.

    If it is stopped, the same command resumes it.
    """
    from omics_pymc.presentation.output import REPORT, Output
    from scdeco_pymc.priors import Priors

    inputs, quiet = [*data, cells, chosen.pairs], destination.quiet
    names = [REPORT, *(f"{name}.csv" for name in ("screen", "edges", "features", "donors"))]
    names += ["screen.parquet"] * bool(top) + ["refits.csv"] * bool(refit)
    names += [f"refit{rank + 1}.nc" for rank in range(refit)]
    others = ["screen.parquet", "refits.csv", *(p.name for p in destination.out.glob("refit*.nc"))]
    output = Output(destination, names, inputs, [name for name in others if name not in names])
    probability("--fdr", fdr)
    how = sampling.keywords(quiet) | {"priors": options.chosen_priors(Priors, priors, prior)}
    workspace = output.workspace((screening, chosen, joint), inputs)
    with _screening(data, cells, screening, sampling.cores, scheduler, quiet) as (
        dataset,
        keywords,
    ):
        results = scdeco_pymc.screen(
            dataset, **keywords, **chosen.keywords(), joint=joint, top=top, out=workspace
        )
        tables = {
            "screen": results,
            "edges": scdeco_pymc.edge_list(results, fdr),
            "features": scdeco_pymc.rank_features(results, fdr),
        }
        if keywords["donor"] and results["p_value"].notna().any():
            tables["donors"] = _in_each_donor(results, dataset, keywords)
    from scdeco_pymc.presentation import report

    fits, files = {}, [workspace / "screen.parquet"] * bool(top)
    with _keeping_refits(output.folder) as folder:
        if refit and results["p_value"].notna().any():
            with (
                step(f"Refitting the top {refit} pairs", quiet, spinner=False),
                warnings.catch_warnings(action="ignore", category=UserWarning),
            ):
                fits = scdeco_pymc.refit(results, dataset, top=refit, out=folder, **how)
            tables["refits"] = _summaries(fits, screening.by)
        page = report.of_screen(tables, list(fits.values()), fdr)
        output.write(tables, page, files=[*files, *folder.glob("*.nc")])


@command
def sets(
    data: Data,
    screening: Screening,
    destination: Destination,
    cells: Cells = None,
    sets: Annotated[
        Path | None, option("A GMT file. Default: find modules.", "Model", "FILE")
    ] = None,
    between: Annotated[bool, option("Also test between each two sets.", "Model")] = True,
    smallest_change: Annotated[float, option("Test for more than this share.", "Model")] = 0.1,
    joint: Joint = False,
    fdr: Fdr = 0.05,
    cores: Cores = None,
    scheduler: Scheduler = None,
) -> None:
    """Test how correlation changes within and between modules, or your own sets of features."""
    import pandas as pd

    from omics_pymc.presentation.output import REPORT, Output

    output = Output(destination, [REPORT, "sets.csv", "members.csv"], [*data, cells, sets])
    probability("--fdr", fdr)
    own: dict[str, Any] = {"joint": joint, "between": between, "smallest_change": smallest_change}
    with _screening(data, cells, screening, cores, scheduler, destination.quiet) as (
        dataset,
        keywords,
    ):
        results = scdeco_pymc.screen_sets(dataset, None, sets, **keywords, **own)
    from scdeco_pymc.presentation import report

    members = [(name, member) for name, own in results.attrs["sets"].items() for member in own]
    tables = {"sets": results, "members": pd.DataFrame(members, columns=["set", "feature"])}
    output.write(tables, report.of_sets(tables, fdr))


@command
def correlations(
    data: Data,
    screening: Screening,
    chosen: Pairs,
    destination: Destination,
    cells: Cells = None,
    at: At = None,
    each_donor: Annotated[bool, switch("--each-donor", "Give each donor's rho.", "Output")] = False,
    matrices: Annotated[bool, switch("--matrices", "Also write matrices.csv.", "Output")] = False,
    cores: Cores = None,
    scheduler: Scheduler = None,
) -> None:
    """Estimate rho in each group, along a curve, or in each donor."""
    import pandas as pd

    from omics_pymc.presentation.output import REPORT, Output

    names, inputs = [REPORT, "correlations.csv"], [*data, cells, at, chosen.pairs]
    output = Output(
        destination, names + ["matrices.csv"] * matrices, inputs, ["matrices.csv"] * (not matrices)
    )
    with _screening(data, cells, screening, cores, scheduler, destination.quiet) as (
        dataset,
        keywords,
    ):
        table = scdeco_pymc.correlations(
            dataset, **keywords, **chosen.keywords(), at=at, each_donor=each_donor
        )
    from scdeco_pymc.presentation import report
    from scdeco_pymc.screening.correlations import setting_columns

    tables = {"correlations": table}
    if matrices:
        keys = [*(setting_columns(table) or ["cells"]), "feature"]
        tables["matrices"] = pd.concat(
            scdeco_pymc.correlation_matrices(table), names=keys
        ).reset_index()
    output.write(tables, report.of_correlations(table))


def _names(given: list[str] | None) -> list[str] | None:
    return [name.strip() for name in ",".join(given).split(",")] if given else None


@contextmanager
def _screening(
    data: list[Path],
    cells: Path | None,
    screening: Screening,
    cores: int | None,
    scheduler: str | None,
    quiet: bool,
) -> Iterator[tuple["Dataset", dict[str, Any]]]:
    """Read the files once, and give the keywords that every function of a screen takes."""
    with step("Reading", quiet):
        from scdeco_pymc.data.dataset import Dataset

        dataset = Dataset(data, cells, screening.layer, "counts")
    with (
        step("Screening", quiet, spinner=False),
        _client(scheduler) as client,
        warnings.catch_warnings(action="ignore", category=UserWarning),  # they are in the notes
    ):
        running = {"client": client, "cores": cores, "progressbar": not quiet}
        yield dataset, screening.keywords(dataset) | running


def _in_each_donor(
    results: "pd.DataFrame", dataset: "Dataset", keywords: dict[str, Any]
) -> "pd.DataFrame":
    """Each donor's rho for the surest pairs."""
    best = results.nsmallest(10, "p_value")[["feature1", "feature2"]].astype("str")
    if any(isinstance(keywords[name], tuple) for name in ("marginals", "depth")):
        best = best[~best["feature1"].isin(best["feature2"])]  # a side of its own for each feature
    chosen: dict[str, Any] = keywords | {"features": None, "pairs": best}
    return scdeco_pymc.correlations(dataset, **chosen, each_donor=True)


@contextmanager
def _keeping_refits(out: Path) -> Iterator[Path]:
    """A folder for refits as they finish, which stays if they are not published."""
    folder = Path(tempfile.mkdtemp(prefix="unfinished-", dir=out))
    published = False
    try:
        yield folder
        published = True
    except typer.Exit:
        published = True
        raise
    finally:
        if published or not any(folder.iterdir()):
            shutil.rmtree(folder)
        else:
            say(f"The finished refits are kept in {folder}, for omics_pymc.load.", stderr=True)


def _summaries(fits: dict[tuple[str, ...], "CopulaFit"], by: str | None) -> "pd.DataFrame":
    import pandas as pd

    summaries = {key: fit.summary() for key, fit in fits.items()}
    return pd.concat(summaries, names=[*filter(None, [by]), "feature1", "feature2"]).reset_index()


def _client(scheduler: str | None) -> AbstractContextManager[Any]:
    if scheduler is None:
        return nullcontext()
    client = optional("distributed").Client
    try:
        return client(scheduler, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"No Dask scheduler answers at {scheduler!r}: {error}") from error
