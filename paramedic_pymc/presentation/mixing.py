"""Which results are touched when only nuisance parameters have mixed badly."""

from typing import TYPE_CHECKING

from omics_pymc.errors import listing
from omics_pymc.presentation.report import poorly_mixed

if TYPE_CHECKING:
    from paramedic_pymc.fit import ParamedicFit

_FEW_RESULTS = 3
# A variable that is not here, such as an effect or a subclass's own, may touch anything.
_TOUCHED_BY = {
    "efficiencies": (
        "e", "xi", "e_spike_in", "sigma_e", "efficiency_variance", "tau_mock", "mock_rate",
        "total_factor", "total_efficiency", "total_efficiency_variance",
    ),
    "totals and load effects": (
        "level", "log_rate", "sigma_level", "crowding", "crowding_present", "sigma_total",
        "total_calibration",
    ),
    "expected means and the effects of summed taxa": (
        "beta_0", "beta_0_centre", "sigma_beta", "Sigma", "log_sd_centre",
    ),
    "how much of a change is put down to presence": ("gamma_0", "richness", "sigma_richness"),
    "how far effects are shrunk, and so q-values near the threshold": (
        "effect_sizes", "presence_effect_sizes",
    ),
    "qPCR intervals and discordant cells": (
        "tau", "tau_spike_in", "log_scatter_centre", "sigma_qpcr", "qpcr_variance", "phi",
        "absent_floor",
    ),
}  # fmt: skip


def of_poor_mixing(fit: "ParamedicFit") -> str:
    """A sentence to follow the verdict, or nothing if the effects or most results are in doubt."""
    results = {name: result for result, names in _TOUCHED_BY.items() for name in names}
    for group in fit.builder.study.design.groups:
        own = (str(name) for name in fit.idata["posterior"] if str(name).startswith(group.key))
        results |= dict.fromkeys(own, f"how taxa vary between the levels of {group.factor}")
    if not (names := poorly_mixed(fit)) or not set(names) <= set(results):
        return ""
    if len(touched := dict.fromkeys(results[name] for name in names)) > _FEW_RESULTS:
        return ""
    text = f" Only {listing(names)} mixed badly. That touches each sample's estimates, and: "
    text += f"{'; '.join(touched)}."
    if len(fit.builder.study.design.terms) > 1:
        text += " The coefficients of the formula mixed well."
    return text
