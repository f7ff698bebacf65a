"""The ``paramedic`` command. Slow imports wait inside the functions, to keep ``--help`` quick."""

from pathlib import Path
from typing import Annotated

import typer

import omics_pymc
import paramedic_pymc
from omics_pymc.arguments import probability
from omics_pymc.errors import InputError
from omics_pymc.presentation import options
from omics_pymc.presentation.console import application, command, step
from omics_pymc.presentation.options import Destination, Sampling, option
from paramedic_pymc.presentation.arguments import Files, Groups, Model, Results

app = application("Absolute microbial abundance, and which taxa changed.")


@app.command()
@command
def fit(
    files: Files, settings: Model, sampling: Sampling, destination: Destination, results: Results
) -> None:
    """Find which taxa changed, and estimate every taxon in every sample."""
    results.check()
    model = settings.read(files, destination.quiet)
    from omics_pymc.presentation.output import FIT, REPORT, Output
    from paramedic_pymc.presentation import report, tables

    plan = tables.plan(model, results)
    output = Output(
        destination,
        [REPORT, FIT, *(f"{name}.csv" for name in plan)],
        [value for group in (files, settings, results) for value in vars(group).values()],
        [f"{name}.csv" for name in tables.NAMES if name not in plan],
    )
    with step("Compiling and sampling", destination.quiet, spinner=False):
        result = model.fit(**sampling.keywords(destination.quiet))
    with output.keeping(result):
        with step("Summarising", destination.quiet):
            made = {name: make(result) for name, make in plan.items()}
        output.write(made, report.of_fit(result, made, results), result)


@app.command()
@command
def predict(
    saved: Annotated[Path, typer.Argument(metavar="FIT", help="A fit.nc, or the folder with it.")],
    files: Files,
    destination: Destination,
    prob: options.Prob = 0.95,
    groups: Groups = None,
    rank: Annotated[
        str | None, option("Sum the taxa to this rank, such as genus.", "Output")
    ] = None,
) -> None:
    """Estimate concentrations in new samples from a saved fit, without refitting."""
    from omics_pymc.presentation.output import FIT, REPORT, Output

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
    from paramedic_pymc.presentation import report, tables

    grouping = tables.read_groups(groups, result.builder)
    with step("Predicting", destination.quiet):
        table = result.predict(**vars(files), groups=grouping, prob=prob, rank=rank)
    output.write({"concentrations": table}, report.of_prediction(result, table, prob))


@app.command()
@command
def check(
    files: Files,
    settings: Model,
    sampling: Sampling,
    destination: Destination,
    prob: options.Prob = 0.95,
    leave_out: Annotated[
        list[str] | None, option("An assay to hide. Repeatable. Default: each.", "Model", "ASSAY")
    ] = None,
) -> None:
    """Test the model on your own data: hide each assay in turn and predict it."""
    from omics_pymc.presentation.output import REPORT, Output
    from paramedic_pymc.presentation import report

    names = [REPORT, "leave_one_assay_out.csv", "summary.csv"]
    output = Output(destination, names, [*vars(files).values(), *vars(settings).values()])
    probability("--prob", prob)
    model = settings.read(files, destination.quiet)
    doing = f"Fitting once without each of {len(leave_out or model.study.qpcr.columns)} assays"
    with step(doing, destination.quiet, spinner=False):
        keywords = sampling.keywords(destination.quiet)
        held_out = model.leave_one_assay_out(prob, assays=leave_out or None, **keywords)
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
    prevalence: Annotated[
        str, option("Chance that a taxon is present in a control: one, or one a taxon.")
    ] = "1",
    presence_effects: Annotated[
        str, option("Log odds ratio of presence in cases: one, or one a taxon.")
    ] = "0",
    subject_presence_sd: Annotated[
        float, option("Standard deviation of log odds between subjects.")
    ] = 0.0,
    random_seed: options.Seed = None,
) -> None:
    """Write a simulated study to fit, with its truth."""
    arguments = dict(locals())
    from omics_pymc.presentation.output import Output

    files = {"counts": "counts", "qpcr": "qpcr", "totals": "totals", "samples": "samples",
             "mu": "true_concentrations", "taxa": "true_parameters"}  # fmt: skip
    output = Output(arguments.pop("destination"), [f"{name}.csv" for name in files.values()])
    for name in ("effects", "prevalence", "presence_effects"):
        flag = f"--{name.replace('_', '-')}"
        values = [options.number(text, flag) for text in arguments[name].split(",")]
        arguments[name] = values if len(values) > 1 else values[0]
    if not 0 <= depth[0] <= depth[1]:
        raise InputError("--depth takes the least and the most reads, such as 10000 100000.")
    study = paramedic_pymc.simulate(Sigma=arguments.pop("variance"), **arguments)
    output.write({name: getattr(study, part) for part, name in files.items()})
