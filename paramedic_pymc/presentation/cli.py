"""The ``paramedic`` command. Slow imports wait inside the functions, to keep ``--help`` quick."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import omics_pymc
import paramedic_pymc
from omics_pymc.arguments import probability
from omics_pymc.errors import InputError, listing
from omics_pymc.presentation import options
from omics_pymc.presentation.console import application, command, step
from omics_pymc.presentation.options import Destination, Sampling, option, switch

if TYPE_CHECKING:
    import pandas as pd

    from paramedic_pymc.fit import ParamedicFit
    from paramedic_pymc.model import ParamedicModel

app = application("Absolute microbial abundance, from reads with qPCR, total loads or spike-ins.")

FIT_TABLES = ("concentrations", "totals", "efficiencies", "effects", "contrast", "discordant",
              "groups", "qpcr_intervals", "diagnostics")  # fmt: skip
Groups = Annotated[
    Path | None, option("Table of each taxon's group, such as its genus, to sum.", "Output", "FILE")
]


@dataclass(frozen=True)
class Files:
    """The tables of a study."""

    counts: Annotated[Path, typer.Argument(help="Reads of each taxon in each sample.")]
    qpcr: Annotated[Path | None, typer.Argument(help="qPCR of some taxa, wide or long.")] = None
    samples: Annotated[Path | None, option("Covariates of each sample.", "Tables", "FILE")] = None
    totals: Annotated[Path | None, option("Measured total loads.", "Tables", "FILE")] = None
    spike_ins: Annotated[Path | None, option("Amounts of spiked taxa.", "Tables", "FILE")] = None


@dataclass(frozen=True)
class Model:
    """The other arguments of ``ParamedicModel``."""

    assays: Annotated[
        Path | None, option("Columns assay and taxon, where their names differ.", "Tables", "FILE")
    ] = None
    total_column: Annotated[
        list[str] | None, option("The column of --totals. Repeat for each kind.", "Tables", "COL")
    ] = None
    totals_include_spike_ins: Annotated[
        bool, switch("--totals-include-spike-ins", "Totals were measured after spiking.", "Tables")
    ] = False
    batch: Annotated[str | None, option("Column of counts or --samples.", "Tables", "COL")] = None
    conversion: Annotated[
        str | None,
        option("Column of --samples that multiplies amounts per extract.", "Tables", "COL"),
    ] = None
    min_depth: Annotated[int, option("Drop samples with fewer reads.", "Tables")] = 0
    depth: Annotated[
        str | None,
        option(
            "If COUNTS holds proportions: the reads, as a column of --samples.", "Tables", "COL"
        ),
    ] = None
    amounts: Annotated[
        list[str] | None,
        option(
            "auto (the default), linear or log10; or for one table, totals=log10.", "Tables", "X"
        ),
    ] = None
    incomplete: Annotated[
        str, option("error, or drop the samples that a table lacks.", "Tables", "X")
    ] = "error"
    formula: Annotated[str, option("Such as '~ case + age + (1 | subject)'.", "Model")] = "~ 1"
    qpcr_model: Annotated[str, option("robust, poisson or negative_binomial.", "Model")] = "robust"
    detection_limit: Annotated[
        list[str] | None,
        option("auto (the default), none, a number, or ASSAY=NUMBER for each assay.", "Model", "X"),
    ] = None
    efficiency: Annotated[bool, option("Let efficiency vary between taxa.", "Model")] = True
    priors: options.PriorSet = "default"
    prior: options.Prior = None

    def read(self, files: Files, quiet: bool) -> "ParamedicModel":
        """Read and check the tables."""
        with step("Loading PyMC", quiet):
            builder = paramedic_pymc.ParamedicModel
        arguments = vars(files) | vars(self)
        arguments["detection_limit"] = _detection_limit(self.detection_limit or ["auto"])
        arguments["amounts"] = _amounts(self.amounts or ["auto"])
        if self.total_column and len(self.total_column) == 1:
            arguments["total_column"] = self.total_column[0]
        if self.depth and self.depth.isdecimal():
            arguments["depth"] = int(self.depth)
        changes = arguments.pop("prior")
        arguments["priors"] = options.chosen_priors(paramedic_pymc.Priors, self.priors, changes)
        with step("Reading", quiet):
            return builder(**arguments)


@app.command()
@command
def fit(
    files: Files,
    settings: Model,
    sampling: Sampling,
    destination: Destination,
    prob: options.Prob = 0.95,
    groups: Groups = None,
    contrast: options.Contrast = None,
    null_interval: Annotated[
        float | None,
        option("Largest log fold change that counts as none. Default: log(1.25).", "Output"),
    ] = None,
    qpcr_intervals: Annotated[
        str | None, option("Also predict what qPCR would measure.", "Output", "quantile|wald")
    ] = None,
) -> None:
    """Estimate every taxon's concentration in every sample."""
    from omics_pymc.presentation.output import FIT, REPORT, Output

    optional = {"contrast": contrast, "groups": groups, "qpcr_intervals": qpcr_intervals}
    unwritten = [f"{name}.csv" for name, asked in optional.items() if asked is None]
    names = [REPORT, FIT, *(f"{n}.csv" for n in FIT_TABLES if f"{n}.csv" not in unwritten)]
    inputs = [*vars(files).values(), *vars(settings).values(), groups]
    output = Output(destination, names, inputs, unwritten)
    probability("--prob", prob)
    if qpcr_intervals not in (None, "quantile", "wald"):
        raise InputError(f"--qpcr-intervals is {qpcr_intervals!r}. Give quantile or wald.")
    if null_interval is not None and not 0 < null_interval < float("inf"):
        raise InputError(f"--null-interval is {null_interval:g}. Give a positive log fold change.")
    model = settings.read(files, destination.quiet)
    from paramedic_pymc.presentation import report
    from paramedic_pymc.results import comparisons, differential

    null = null_interval or differential.NULL_INTERVAL
    grouping = _grouping(groups, model)
    sides = None if contrast is None else options.settings(contrast)
    if sides is not None:
        comparisons.of_contrast(model.study, sides)  # refuses a bad one before the sampling

    with step("Compiling and sampling", destination.quiet, spinner=False):
        result = model.fit(**sampling.keywords(destination.quiet))
    with output.keeping(result):
        with step("Summarising", destination.quiet):
            tables = _tables(result, prob, null)
            if sides is not None:
                tables["contrast"] = result.effects(prob, sides, null)
            if grouping is not None:
                tables["groups"] = result.concentrations(grouping, prob)
            if qpcr_intervals is not None:
                tables["qpcr_intervals"] = result.qpcr_intervals(qpcr_intervals, prob)
        output.write(tables, report.of_fit(result, tables, prob), result)


@app.command()
@command
def predict(
    saved: Annotated[Path, typer.Argument(metavar="FIT", help="A fit.nc, or the folder with it.")],
    files: Files,
    destination: Destination,
    prob: options.Prob = 0.95,
    groups: Groups = None,
) -> None:
    """Estimate concentrations in new samples from a saved fit, without refitting."""
    from omics_pymc.presentation.output import FIT, REPORT, Output
    from paramedic_pymc.presentation import report

    # The fit's own folder has both files too, and they must stay beside the fit they describe.
    saved = saved / FIT if saved.expanduser().is_dir() else saved
    output = Output(destination, [REPORT, "concentrations.csv"], [*vars(files).values(), groups])
    if (output.folder / FIT).exists():
        raise InputError(f"{str(destination.out)!r} holds a fit's results. Choose another --out.")
    probability("--prob", prob)
    with step("Loading the fit", destination.quiet):
        result = omics_pymc.load(saved)
    if not isinstance(result, paramedic_pymc.ParamedicFit):
        raise InputError(f"{str(saved)!r} is not an abundance fit. Give one from 'paramedic fit'.")
    with step("Predicting", destination.quiet):
        table = result.predict(**vars(files), groups=_grouping(groups, result.builder), prob=prob)
    output.write({"concentrations": table}, report.of_prediction(result, table, prob))


@app.command()
@command
def check(
    files: Files,
    settings: Model,
    sampling: Sampling,
    destination: Destination,
    prob: options.Prob = 0.95,
) -> None:
    """Test the model on your own data: hide each assay in turn and predict it."""
    from omics_pymc.presentation.output import REPORT, Output
    from paramedic_pymc.presentation import report

    names = [REPORT, "leave_one_assay_out.csv", "summary.csv"]
    output = Output(destination, names, [*vars(files).values(), settings.assays])
    probability("--prob", prob)
    model = settings.read(files, destination.quiet)
    doing = f"Fitting once without each of {len(model.study.qpcr.columns)} assays"
    with step(doing, destination.quiet, spinner=False):
        held_out = model.leave_one_assay_out(prob, **sampling.keywords(destination.quiet))
    summary = held_out.summary()
    tables = {"leave_one_assay_out": held_out, "summary": summary}
    output.write(tables, report.of_check(model, held_out, summary))


@app.command()
@command
def simulate(
    destination: Destination,
    n_samples: int = 30,
    n_taxa: int = 20,
    n_assayed: Annotated[int, option("The most abundant taxa are assayed.")] = 5,
    beta_0_mean: Annotated[float, option("Mean of the taxa's mean log concentrations.")] = 10.0,
    sigma_beta: Annotated[float, option("Their standard deviation.")] = 2.0,
    variance: Annotated[float, option("Sigma: of log concentration between samples.")] = 1.0,
    sigma_e: Annotated[float, option("Standard deviation of log efficiency.")] = 0.5,
    depth: Annotated[tuple[int, int], option("Range of reads in a run.")] = (10_000, 100_000),
    qpcr_model: Annotated[str, option("robust, poisson or negative_binomial.")] = "poisson",
    phi: Annotated[float, option("Size of negative binomial qPCR.")] = 10.0,
    effects: Annotated[
        str, option("Log fold change in cases: one, or one a taxon, with commas.")
    ] = "0",
    load_sd: Annotated[float, option("Standard deviation of a sample's log load.")] = 0.0,
    n_subjects: Annotated[int | None, option("Default: one for each sample.")] = None,
    subject_sd: Annotated[float, option("Standard deviation between subjects.")] = 0.0,
    n_batches: Annotated[int, option("Every sample is sequenced in each.")] = 1,
    sigma_xi: Annotated[float, option("Standard deviation between batches.")] = 0.3,
    total_sd: Annotated[float, option("Error of the log of a measured total.")] = 0.2,
    random_seed: options.Seed = None,
) -> None:
    """Write a simulated study to fit, with its truth."""
    arguments = dict(locals())
    from omics_pymc.presentation.output import Output

    files = {"counts": "counts", "qpcr": "qpcr", "totals": "totals", "samples": "samples",
             "mu": "true_concentrations", "taxa": "true_parameters"}  # fmt: skip
    output = Output(arguments.pop("destination"), [f"{name}.csv" for name in files.values()])
    changes = [options.number(text, "--effects") for text in effects.split(",")]
    arguments |= {"effects": changes if len(changes) > 1 else changes[0]}
    if not 0 <= depth[0] <= depth[1]:
        raise InputError("--depth takes the least and the most reads, such as 10000 100000.")
    study = paramedic_pymc.simulate(Sigma=arguments.pop("variance"), **arguments)
    output.write({name: getattr(study, part) for part, name in files.items()})


def _tables(result: "ParamedicFit", prob: float, null: float) -> dict[str, "pd.DataFrame"]:
    """The tables that a fit gives unasked."""
    model = result.builder
    tables = {
        "concentrations": result.concentrations(prob=prob),
        "totals": result.totals(prob),
        "diagnostics": result.diagnostics(),
    }
    if model.efficiency:
        tables["efficiencies"] = result.efficiencies(prob)
    if len(model.study.design.terms) > 1:
        tables["effects"] = result.effects(prob, null_interval=null)
    if model.qpcr_model.discordant_share() and len(model.study.qpcr.columns):
        tables["discordant"] = result.discordant()
    return tables


def _detection_limit(given: list[str]) -> str | float | dict[str, float] | None:
    flag = "--detection-limit"
    if len(given) > 1 or "=" in given[0]:
        limits = options.assignments(given, flag)
        return {assay: options.number(text, flag) for assay, text in limits.items()}
    words = {"auto": "auto", "none": None}
    return words[given[0].lower()] if given[0].lower() in words else options.number(given[0], flag)


def _amounts(given: list[str]) -> str | dict[str, str]:
    if len(given) == 1 and "=" not in given[0]:
        return given[0]
    by_table = options.assignments(given, "--amounts")
    return {table.replace("-", "_"): scale for table, scale in by_table.items()}


def _grouping(path: Path | None, model: "ParamedicModel") -> "pd.Series | None":
    from omics_pymc.io.tables import read_table

    if path is None:
        return None
    table = read_table(path, "groups", id_column="taxon")
    if len(table.columns) != 1:
        found = listing(table.columns) or "none"
        raise InputError(f"groups needs the taxa and one more column, but has {found}.")
    if not model.study.taxa.isin(table.index).any():
        raise InputError(f"groups names none of the taxa, which are {listing(model.study.taxa)}.")
    return table.iloc[:, 0]
