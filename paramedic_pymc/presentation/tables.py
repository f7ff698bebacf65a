"""The tables that ``paramedic fit`` writes, chosen and checked before it samples."""

from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd

from omics_pymc.errors import InputError, listing
from omics_pymc.io.tables import read_table
from omics_pymc.presentation import options
from paramedic_pymc.data.taxonomy import groups_at
from paramedic_pymc.fit import ParamedicFit
from paramedic_pymc.model import ParamedicModel
from paramedic_pymc.presentation.arguments import Results
from paramedic_pymc.results import comparisons, settings
from paramedic_pymc.results.differential import NULL_INTERVAL, PARTS
from paramedic_pymc.results.groups import Groups

type Plan = dict[str, Callable[..., pd.DataFrame]]

TESTS = ("effects", "joint", "contrast")
_SUMMABLE = (
    "concentrations",
    "proportions",
    "expected",
    *TESTS,
    *(f"{test}_{part}" for test, part in product(TESTS, PARTS)),
)


def of_groups(name: str) -> str:
    """The name of a table's counterpart for ``--groups``."""
    return "groups" if name == "concentrations" else f"groups_{name}"


def of_ranks(name: str) -> str:
    """The name of a table's counterpart for ``--rank``."""
    return f"rank_{name}"


#: Every table that some run writes.
NAMES = (
    *_SUMMABLE,
    *map(of_groups, _SUMMABLE),
    *map(of_ranks, _SUMMABLE),
    *("totals", "load_effects", "load_contrast"),
    *("efficiencies", "discordant", "qpcr_intervals", "diagnostics"),
)


def plan(model: ParamedicModel, asked: Results) -> Plan:
    """For each table that this run writes, the function that makes it from the fit."""
    study, prob = model.study, asked.prob
    tests = _tests(model, asked)
    by_taxon = _amounts(model, asked) | {
        "_".join(filter(None, (name, part))): partial(
            ParamedicFit.effects,
            prob=prob,
            null_interval=asked.null_interval or NULL_INTERVAL,
            part=part,
            **compared,
        )
        for name, compared in tests.items()
        for part in (None, *PARTS * model.presence)
    }
    tables = by_taxon | {"diagnostics": ParamedicFit.diagnostics}
    if (groups := read_groups(asked.groups, model)) is not None:
        tables |= {of_groups(name): partial(make, groups=groups) for name, make in by_taxon.items()}
    if ranks := dict.fromkeys(str(groups_at(model.taxonomy, r).name) for r in asked.rank or ()):
        tables |= {of_ranks(n): partial(_at_ranks, make, [*ranks]) for n, make in by_taxon.items()}
    if study.is_anchored:
        tables["totals"] = partial(ParamedicFit.totals, prob=prob)
        # With as many coefficients as samples, the load's have no interval.
        for name in {"effects", "contrast"} & set(tests) if _has_residuals(model) else ():
            tables[f"load_{name}"] = partial(ParamedicFit.load_effects, prob=prob, **tests[name])
    if model.efficiency:
        tables["efficiencies"] = partial(ParamedicFit.efficiencies, prob=prob)
    if model.qpcr_model.discordant_share() and len(study.qpcr.columns):
        tables["discordant"] = ParamedicFit.discordant
    if (kind := asked.qpcr_intervals) is not None:
        _require_anchor(model, "--qpcr-intervals")
        tables["qpcr_intervals"] = partial(ParamedicFit.qpcr_intervals, kind=kind, prob=prob)
    return tables


def read_groups(path: Path | None, model: ParamedicModel) -> pd.Series | None:
    """Read the table of ``--groups``."""
    if path is None:
        return None
    table = read_table(path, "groups", id_column="taxon")
    if len(table.columns) != 1:
        found = listing(table.columns) or "none"
        raise InputError(f"groups needs the taxa and one more column, but has {found}.")
    Groups.of(model.study, table.iloc[:, 0])
    return table.iloc[:, 0]


def _amounts(model: ParamedicModel, asked: Results) -> Plan:
    study, prob = model.study, asked.prob
    tables: Plan = {"proportions": partial(ParamedicFit.proportions, prob=prob)}
    if study.is_anchored:
        tables["concentrations"] = partial(ParamedicFit.concentrations, prob=prob)
    if asked.expected is not None or asked.along:
        _require_anchor(model, "--along" if asked.along else "--expected")
        if asked.expected is None:
            at = settings.grid(study, asked.along or ())
        else:
            at = settings.read_settings(study, asked.expected)
        for values in at.to_dict("records"):
            comparisons.setting(study, {str(k): v for k, v in values.items()}, "new_samples")
        tables["expected"] = partial(ParamedicFit.expected, new_samples=at, prob=prob)
    return tables


def _tests(model: ParamedicModel, asked: Results) -> dict[str, dict[str, Any]]:
    """The keywords of ``effects`` for each table of tests."""
    study, tests = model.study, dict[str, dict[str, Any]]()
    sources = study.design.term_sources[1:]
    if sources:
        tests["effects"] = {}
    if asked.joint or (asked.joint is None and len(set(sources)) < len(sources)):
        comparisons.of_terms(study, joint=True)
        tests["joint"] = {"joint": True}
    if asked.contrast is not None:
        comparisons.of_contrast(study, sides := options.settings(asked.contrast))
        tests["contrast"] = {"contrast": sides}
    return tests


def _at_ranks(
    make: Callable[..., pd.DataFrame], ranks: list[str], fit: ParamedicFit
) -> pd.DataFrame:
    table = pd.concat({rank: make(fit, rank=rank) for rank in ranks}, names=["rank"])
    return table.reset_index("rank").reset_index(drop=True)


def _has_residuals(model: ParamedicModel) -> bool:
    return len(model.study.sample_ids) > len(model.study.design.terms)


def _require_anchor(model: ParamedicModel, flag: str) -> None:
    if not model.study.is_anchored:
        raise InputError(
            f"{flag} gives concentrations, which have no units without an anchor. Leave it out, "
            "or give qPCR, --totals or --spike-ins."
        )
