"""`refit`: fit the full model to a screen's best pairs, and lose none of the fits."""

import json
import tempfile
import warnings
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from omics_pymc.arguments import whole
from omics_pymc.errors import InputError, listing
from omics_pymc.formulas.design import Design
from omics_pymc.formulas.parsing import formula_columns, parse
from omics_pymc.formulas.writing import group_term, spelt
from omics_pymc.io.tables import Table, label, labels, require_columns
from scdeco_pymc.data.dataset import Data, Dataset, common_cells
from scdeco_pymc.data.depth import DepthFinder
from scdeco_pymc.fit import CopulaFit
from scdeco_pymc.marginals.families import as_marginal
from scdeco_pymc.model import CopulaModel
from scdeco_pymc.priors import Priors
from scdeco_pymc.screening.experiment import group_codes, varies_within
from scdeco_pymc.screening.hits import level_column
from scdeco_pymc.screening.inputs import MODEL, OWN_MARGINAL
from scdeco_pymc.screening.panel import option_of


def refit(
    results: pd.DataFrame,
    counts: Data,
    cells: Table | None = None,
    *,
    top: int = 10,
    priors: Priors = Priors(),  # noqa: B008 (frozen)
    out: str | PathLike[str] | None = None,
    **options: Any,
) -> dict[tuple[str, ...], CopulaFit]:
    """Fit `CopulaModel` to the pairs with the smallest p-values.

    Donors get a group effect on the intercept, and on every term that varies within them, in the
    mean, the dropout and the correlation. The pairs were chosen for their large estimates, and a
    refit on the same cells does not undo that selection.

    A fit that is interrupted is the last one. An error holds the fits so far as its ``fits``, and
    names a folder with a copy of them.

    Parameters
    ----------
    results : DataFrame
        What `screen` returned, or some of its rows. It remembers the screen's options.
    counts, cells
        The data that were screened.
    top : int
    priors : Priors
    out : path, optional
        A folder in which to save each fit as soon as it is done: ``refit1.nc``, ``refit2.nc``, ...
    **options
        Those of `screen` that describe the model, to replace the remembered ones, and those of
        `CopulaModel.fit`, such as ``sampler`` or ``random_seed``.

    Returns
    -------
    dict
        The fit of each ``(feature1, feature2)``, best pair first. After a screen with ``by``, a
        key starts with the level, to whose cells the fit is confined.
    """
    require_columns(results, ("feature1", "feature2", "p_value"), "results")
    model = MODEL | {"by": next(iter(level_column(results)), None)}
    model |= json.loads(results.attrs.get("screen", "{}"))
    model |= {
        name: options.pop(name) for name in ("correlation", "donor", *MODEL) if name in options
    }
    if lacking := [name for name in ("correlation", "donor") if name not in model]:
        raise InputError(
            f"results does not remember its screen's {listing(lacking)}, as after a trip through "
            "CSV. Pass refit() the options that screen() was given."
        )
    columns = [*filter(None, [model["by"]]), "feature1", "feature2"]
    require_columns(results, columns, "results")
    ranked = results.dropna(subset="p_value").sort_values("p_value", kind="stable")
    best = ranked[columns].drop_duplicates().head(whole("top", top, 1)).astype(object).map(label)
    dataset = Dataset.of(counts, cells, model["layer"], "counts")
    # All of them first, so that bad input is found before any sampling.
    builders = {key: _builder(dataset, key, model, priors) for key in best.itertuples(False, None)}
    folder = None if out is None else _empty_folder(Path(out), len(builders))

    fits: dict[tuple[str, ...], CopulaFit] = {}
    try:
        for key, builder in builders.items():
            fits[key] = fit = builder.fit(**options)
            if folder:
                fit.save(folder / file_name(len(fits)))
            if fit.run.interrupted:
                warnings.warn(f"Interrupted at pair {len(fits)} of {len(builders)}.", stacklevel=2)
                break
    except BaseException as error:
        if fits:
            vars(error)["fits"] = fits
            error.add_note(_set_aside(list(fits.values()), folder))
        raise
    return fits


def file_name(rank: int) -> str:
    """Of the saved fit of the pair with this rank."""
    return f"refit{rank}.nc"


def _empty_folder(folder: Path, count: int) -> Path:
    names = [file_name(rank + 1) for rank in range(count)]
    if folder.is_file() or any((folder / name).exists() for name in names):
        raise InputError(f"{str(folder)!r} is a file or holds refits already. Choose another out=.")
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _set_aside(fits: list[CopulaFit], folder: Path | None) -> str:
    """Save the fits, as an error may end the program, and say how to get them."""
    kept = f"The {len(fits)} finished fits are kept as this error's fits"
    try:
        if folder is None or not (folder / file_name(len(fits))).exists():
            folder = Path(tempfile.mkdtemp(prefix="omics-pymc-"))
            for rank, fit in enumerate(fits, start=1):
                fit.save(folder / file_name(rank))
    except (OSError, ValueError, TypeError) as error:
        return f"{kept}. They could not be saved: {error}"
    return f"{kept}, and in {folder} for omics_pymc.load."


def _builder(
    dataset: Dataset, key: tuple[str, ...], model: dict[str, Any], priors: Priors
) -> CopulaModel:
    features = key[-2:]
    sources = dataset.locate(features)
    sided: dict[str, Any] = {
        name: [
            option_of(model[name], name, features[k], sources[k].modality, k == 0) for k in (0, 1)
        ]
        for name in ("marginals", "depth")
    }
    if OWN_MARGINAL in sided["marginals"]:
        raise InputError(f"The screen used {OWN_MARGINAL}. Pass it as marginals=.")
    formulas = {
        name: model[name] or model["correlation"] for name in ("correlation", "mean", "dropout")
    }
    columns = [column for formula in formulas.values() for column in formula_columns(formula)]
    columns += filter(None, [model["donor"], model["by"]])
    finder = DepthFinder(dataset, columns)
    sided["depth"] = [
        finder.column(
            sided["depth"][k], sources[k], features[k], as_marginal(sided["marginals"][k])
        )
        for k in (0, 1)
    ]
    depths = list(dict.fromkeys(filter(None, sided["depth"])))
    ids = common_cells(sources)
    table = dataset.covariates([*columns, *depths], ids)
    kept = labels(table[model["by"]]) == key[0] if model["by"] else slice(None)
    values = [
        source.take([name]).loc[ids[kept]] for source, name in zip(sources, features, strict=True)
    ]
    table = table[kept]
    formulas = {
        name: _by_donor(formula, model["donor"], table) for name, formula in formulas.items()
    }
    mean = formulas["mean"] if model["mean"] else None
    return CopulaModel(
        pd.concat(values, axis=1),
        features,
        cells=table.drop(columns=list(features), errors="ignore") if len(table.columns) else None,
        correlation=formulas["correlation"],
        mean=mean,
        dropout=formulas["dropout"],
        priors=priors,
        **sided,
    )


def _by_donor(formula: str, donor: str | None, cells: pd.DataFrame) -> str:
    """The formula with donors' own effects on the terms that the screen tests within donors."""
    if donor is None:
        return formula
    design = Design.from_formula(formula, cells, "cells")
    within = varies_within(design.matrix, group_codes(cells, donor, "cells")[0])
    varying = pd.Series(within).groupby(np.array(design.term_sources)).all()
    terms = [
        spelt(term) for term in parse(formula).common_terms if term.parts and varying[term.source]
    ]
    factor = donor if donor.isidentifier() else f"`{donor}`"
    return f"{formula} + {group_term(['1', *terms], factor)}"
