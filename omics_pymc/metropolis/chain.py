"""One Markov chain: a position, its cached terms, and a sweep through the moves. No PyMC here."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from omics_pymc.metropolis import kernels
from omics_pymc.metropolis.adaptation import Proposal, scouting_sweeps, window_ends
from omics_pymc.metropolis.probe import Plan, cautious_plan, find_owners
from omics_pymc.metropolis.target import Factor, Move

_log = logging.getLogger(__name__)
_AUDIT_EVERY = 40  # sweeps


class Chain:
    """The state of a chain. It depends only on its arguments and on the generator given to sweeps.

    Plans come from probing a few points, so they can be wrong elsewhere. Two guards keep the chain
    right. A term that changes with no known owner is traced before the move goes on. And cached
    terms are regularly recomputed; if they are wrong the chain goes back to the last checked
    point, and checks after every move until it finds the plan at fault and drops its shortcuts.

    Parameters
    ----------
    factors : sequence of Factor
        The log density. Methods take it again, so that the state is plain data.
    moves, plans : sequences of Move and Plan
    x : ndarray
        The start.
    tune : int
        The sweeps over which adaptation is scheduled. It goes on until ``stop_tuning``.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        moves: Sequence[Move],
        plans: Sequence[Plan],
        x: np.ndarray,
        tune: int,
    ) -> None:
        self.moves, self.plans = tuple(moves), list(plans)
        self.proposals = [Proposal(move, x) for move in moves]
        self.sweeps, self.tuning, self.acceptance = 0, True, 0.0
        self._scouting, self._window_ends = scouting_sweeps(tune), window_ends(tune)
        self._moves_per_sweep = sum(move.repeat for move in moves)
        self._suspicious = False
        self._scaling: float | None = None
        self._takes_shortcuts = any(
            plan.owners is not None or plan.factors != cautious_plan(factors, move).factors
            for move, plan in zip(moves, plans, strict=True)
        )
        self.move_to(factors, x)
        if not tune:
            self.stop_tuning()

    @property
    def logp(self) -> float:
        """The log density at the present position."""
        return float(sum(terms.sum() for terms in self.terms))

    @property
    def scaling(self) -> float:
        """The geometric mean length of the random walks."""
        if self.tuning or self._scaling is None:
            mean = np.mean([proposal.log_step.mean() for proposal in self.proposals])
            self._scaling = float(np.exp(mean))
        return self._scaling

    def move_to(self, factors: Sequence[Factor], x: np.ndarray) -> None:
        """Continue from another position, as when another sampler has moved some variables."""
        self.x, self._y, self._checked = x.copy(), x.copy(), x.copy()
        self.terms = [factor.terms(x).copy() for factor in factors]

    def stop_tuning(self) -> None:
        """Fix every proposal for good."""
        self.tuning, self._scaling = False, None
        for proposal in self.proposals:
            proposal.end_scouting(self.x)
            proposal.windows = []

    def sweep(self, factors: Sequence[Factor], rng: np.random.Generator) -> None:
        """Make every move, and adapt if still tuning."""
        accepted = 0.0
        for m, (move, proposal) in enumerate(zip(self.moves, self.proposals, strict=True)):
            for _ in range(move.repeat):
                for part in proposal.scouts or (proposal,):
                    share = self._move(factors, m, part, rng)
                    if self._suspicious and not self._verify(factors):
                        self._distrust(factors, m)
                accepted += share
        self.acceptance = accepted / self._moves_per_sweep
        self.sweeps += 1
        if self.sweeps % _AUDIT_EVERY == 0 or self.sweeps in (1, 3, 10):
            self.audit(factors)
        if self.tuning:
            self._learn()

    def audit(self, factors: Sequence[Factor]) -> None:
        """Check the cached terms, and so the plans that kept them."""
        if self._takes_shortcuts and not self._verify(factors):
            self._suspicious = True

    def _move(
        self, factors: Sequence[Factor], m: int, proposal: Proposal, rng: np.random.Generator
    ) -> float:
        """Update every unit of a move once, and return the share accepted."""
        rng.standard_normal(out=proposal.normal)
        rng.random(out=proposal.uniform)
        count = len(proposal.index)
        if self.plans[m].owners is not None:
            return self._together(factors, m, proposal) / count
        changing, accepted = self.plans[m].factors, 0
        for u in range(count):
            self._propose(proposal, u, u + 1)
            news = [factors[k].terms(self._y) for k in changing]
            for k, new in zip(changing, news, strict=True):
                kernels.weigh_all(new, self.terms[k], proposal.log_ratio, u)
            if self._decide(proposal, u, u + 1):
                accepted += 1
                for k, new in zip(changing, news, strict=True):
                    self.terms[k][:] = new
        return accepted / count

    def _together(self, factors: Sequence[Factor], m: int, proposal: Proposal) -> int:
        count, plan = len(proposal.index), self.plans[m]
        owners = list(plan.owners or ())
        self._propose(proposal, 0, count)
        news = [factors[k].terms(self._y) for k in plan.factors]
        for i, k in enumerate(plan.factors):
            while not kernels.weigh(news[i], self.terms[k], owners[i], proposal.log_ratio):
                owner = find_owners(
                    factors[k], proposal.index, self.x, self._y, self.terms[k], owners[i]
                )
                if owner is None or np.array_equal(owner, owners[i]):
                    _log.info("The units of move %d are coupled, and now go one at a time.", m)
                    self.plans[m] = Plan(plan.factors)
                    self._y[:] = self.x
                    return 0
                owners[i] = owner
                self.plans[m] = replace(plan, owners=tuple(owners))
        accepted = self._decide(proposal, 0, count)
        for i, k in enumerate(plan.factors):
            kernels.commit(news[i], self.terms[k], owners[i], proposal.accepted)
        return accepted

    def _propose(self, p: Proposal, first: int, last: int) -> None:
        propose = kernels.propose_slide if p.slides else kernels.propose_block
        buffers = p.units, p.normal, p.uniform, p.log_ratio
        propose(self.x, self._y, p.index, *p.shape, *buffers, first, last)

    def _decide(self, p: Proposal, first: int, last: int) -> int:
        buffers = p.units, p.uniform, p.log_ratio, p.accepted
        return kernels.decide(self.x, self._y, p.index, *buffers, first, last, self.tuning)

    def _learn(self) -> None:
        for proposal in self.proposals:
            if self.sweeps >= self._scouting:
                proposal.end_scouting(self.x)
            if not proposal.scouts:
                for window in proposal.windows:
                    window.add(self.x)
                if self.sweeps in self._window_ends:
                    proposal.end_window()

    def _verify(self, factors: Sequence[Factor]) -> bool:
        """Recompute the terms. If the cache was wrong, return to the last checked point."""
        cached = self.terms
        checked = self._checked
        self.move_to(factors, self.x)
        # Rounding builds up over the slides that skip a factor, so this is looser than `differ`.
        pairs = zip(cached, self.terms, strict=True)
        if all((abs(old - new) <= 1e-4 + 1e-8 * abs(old)).all() for old, new in pairs):
            return True
        self.move_to(factors, checked)
        return False

    def _distrust(self, factors: Sequence[Factor], m: int) -> None:
        _log.info("Move %d changes more than probing showed, and now takes no shortcuts.", m)
        self.plans[m] = cautious_plan(factors, self.moves[m])
        self._suspicious = False
