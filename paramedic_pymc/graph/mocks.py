"""Mock communities, whose known proportions teach the efficiencies of their members."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable

from omics_pymc.kernels.ops import log_poisson_lognormal
from paramedic_pymc.data.arrangement import Arrangement
from paramedic_pymc.data.study import Mocks
from paramedic_pymc.graph.efficiencies import Efficiencies
from paramedic_pymc.moves import Role, coordinate


def observe_mocks(
    mocks: Mocks, arrangement: Arrangement, efficiencies: Efficiencies
) -> TensorVariable:
    """Add the likelihood of the members' reads, and return ``tau_mock``, their scatter.

    Stray reads of other taxa say nothing on the members' ratios, and are left out.
    """
    shares, reads = mocks.shares.to_numpy(), mocks.reads.to_numpy()
    run, member = at = np.nonzero(shares)
    taxon = arrangement.sequenced.get_indexer(mocks.shares.columns)[member]
    log_e = pt.concatenate([efficiencies.anchors, efficiencies.dominant])[taxon]
    if mocks.batches is not None and efficiencies.batches is not None:
        log_e += efficiencies.batches.sequenced[taxon, mocks.batches.codes[run]]

    pm.modelcontext(None).add_coord("mock_run", range(len(reads)))
    rate = pm.Normal("mock_rate", np.log(reads.sum(axis=1)), 10.0, dims="mock_run")
    coordinate(rate, Role.MOCK_RATE)
    scatter = pm.LogNormal("tau_mock", -1.5, 1.0)
    expected = np.log(shares[at]) + log_e + rate[run]
    pm.Potential(
        "mock_cells", log_poisson_lognormal(reads[at], expected, pt.full(len(run), scatter))
    )
    return scatter
