"""The groups of options of the ``paramedic`` command. ``--help`` imports them."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import paramedic_pymc
from omics_pymc.arguments import probability
from omics_pymc.errors import InputError
from omics_pymc.presentation import options
from omics_pymc.presentation.console import step
from omics_pymc.presentation.options import option, switch

if TYPE_CHECKING:
    from paramedic_pymc.model import ParamedicModel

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
    taxonomy: Annotated[
        Path | None, option("Each taxon's ranks or lineage, for --rank.", "Tables", "FILE")
    ] = None
    mocks: Annotated[
        Path | None, option("Known proportions in mock samples of COUNTS.", "Tables", "FILE")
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
    presence: Annotated[
        bool | None,
        option("Let a taxon be absent. Default: yes, but not with published priors.", "Model"),
    ] = None
    scale_sd: Annotated[
        float | None,
        option("With no anchor: sd of the log change that all taxa share.", "Model", "X"),
    ] = None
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


@dataclass(frozen=True)
class Results:
    """The arguments of a fit's tables."""

    prob: options.Prob = 0.95
    rank: Annotated[
        list[str] | None, option("Also sum to this rank, such as genus. Repeatable.", "Output")
    ] = None
    groups: Groups = None
    contrast: options.Contrast = None
    joint: Annotated[
        bool | None,
        option("Also test each factor or spline as a whole. Default: if there is one.", "Output"),
    ] = None
    null_interval: Annotated[
        float | None,
        option("Largest log fold change that counts as none. Default: log(1.25).", "Output"),
    ] = None
    expected: Annotated[
        Path | None, option("Covariates at which to give mean concentrations.", "Output", "FILE")
    ] = None
    along: Annotated[
        list[str] | None,
        option("Or give them over a covariate's range or levels. Repeatable.", "Output", "COL"),
    ] = None
    qpcr_intervals: Annotated[
        str | None, option("Also predict what qPCR would measure.", "Output", "quantile|wald")
    ] = None

    def check(self) -> None:
        """Refuse what is wrong whatever the tables hold."""
        probability("--prob", self.prob)
        if self.qpcr_intervals not in (None, "quantile", "wald"):
            raise InputError(f"--qpcr-intervals is {self.qpcr_intervals!r}. Give quantile or wald.")
        if (null := self.null_interval) is not None and not 0 < null < math.inf:
            raise InputError(f"--null-interval is {null:g}. Give a positive log fold change.")
        if self.expected is not None and self.along:
            raise InputError("--expected and --along both say where to give means. Give one.")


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
