"""One Markov chain: a position, its cached terms, and a sweep through the moves. No PyMC here."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from omics_pymc.inference.metropolis import kernels
from omics_pymc.inference.metropolis.adaptation import Proposal, Schedule
from omics_pymc.inference.metropolis.probe import (
    NO_OWNER,
    Plan,
    cautious_plan,
    find_owners,
    log_plan,
)
from omics_pymc.inference.target import Factor, PlacedMove, log_density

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
        The log density. Methods take it again, so that it is no part of the state.
    moves, plans : sequences of PlacedMove and Plan
    x : ndarray
        The start.
    tune : int
        The sweeps over which adaptation is scheduled. It goes on until ``stop_tuning``.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        moves: Sequence[PlacedMove],
        plans: Sequence[Plan],
        x: np.ndarray,
        tune: int,
    ) -> None:
        self.moves, self.plans = tuple(moves), list(plans)
        self.proposals = [Proposal(move, x) for move in moves]
        self.sweeps, self.tuning, self.acceptance = 0, True, 0.0
        self._schedule = Schedule.of(tune)
        self._watch_until = 0  # the sweep up to which every move is checked
        self._scaling: float | None = None
        self._takes_shortcuts = any(
            plan.owners or plan.factors != cautious_plan(factors, move).factors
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

    def resume_tuning(self, sweeps: int) -> None:
        """Schedule more adaptation, from what has been learned."""
        self.tuning = True
        ends = (self.sweeps + round(share * sweeps) for share in (0.2, 0.5, 0.9))
        self._schedule = Schedule(windows=frozenset(ends))
        for proposal in self.proposals:
            proposal.reopen()

    def stop_tuning(self) -> None:
        """Fix every proposal for good."""
        self.tuning, self._scaling = False, None
        for proposal in self.proposals:
            proposal.end_componentwise(self.x)
            proposal.windows = []

    def sweep(self, factors: Sequence[Factor], rng: np.random.Generator) -> None:
        """Make every move, and adapt if still tuning."""
        accepted, made = 0.0, 0
        for m, (move, proposal) in enumerate(zip(self.moves, self.proposals, strict=True)):
            if (self.sweeps + m) % move.every and not proposal.components:
                continue
            if move.centre is not None:
                proposal.parameters = move.rates(self.x)
            for _ in range(move.repeat):
                for part in proposal.components or (proposal,):
                    share = self._move(factors, m, part, rng)
                    if self.sweeps < self._watch_until and not self._verify(factors):
                        self._distrust(factors, m)
                accepted, made = accepted + share, made + 1
        if made:
            self.acceptance = accepted / made
        self.sweeps += 1
        if self.sweeps % _AUDIT_EVERY == 0 or self.sweeps in (1, 3, 10):
            self.audit(factors)
        if self.tuning:
            self._learn(factors)

    def audit(self, factors: Sequence[Factor]) -> None:
        """Check the cached terms, and so the plans that kept them."""
        if self._takes_shortcuts and not self._verify(factors):
            self._watch_until = self.sweeps + 5 * _AUDIT_EVERY

    def _move(
        self, factors: Sequence[Factor], m: int, proposal: Proposal, rng: np.random.Generator
    ) -> float:
        """Update every unit of a move once, and return the share accepted."""
        rng.standard_normal(out=proposal.normal)
        rng.random(out=proposal.uniform)
        self._propose(proposal)
        owned = self._weigh_owned(factors, m, proposal)
        plan, count = self.plans[m], len(proposal.index)
        if plan.coupled:
            accepted = sum(self._take_turn(factors, plan, proposal, u) for u in range(count))
        else:
            accepted = self._decide(proposal, 0, count)
        for k, new in owned.items() if accepted else ():
            kernels.commit(new, self.terms[k], plan.runs[k], proposal.accepted)
        if self.tuning and proposal.normal.shape[1] > 1:
            kernels.reshape_walks(proposal.parameters[2], proposal.units, proposal.normal)
        return accepted / count

    def _weigh_owned(
        self, factors: Sequence[Factor], m: int, proposal: Proposal
    ) -> dict[int, np.ndarray]:
        """Add each unit's change in the terms that it owns to ``log_ratio``, and return the terms.

        A factor that turns out to couple units is left to `_weigh_coupled`, now and from now on.
        """
        news = {}
        for k, known in self.plans[m].owners.items():
            news[k], old = factors[k].terms(self._y), self.terms[k]
            while not kernels.weigh(news[k], old, self.plans[m].runs[k], proposal.log_ratio):
                if _mend_drift(old, factors[k].terms(self.x)):
                    continue
                owner = find_owners(factors[k], proposal.index, self.x, self._y, old, known)
                if owner is None or np.array_equal(owner, known):
                    self.plans[m] = self.plans[m].with_owner(k, None)
                    log_plan(m, self.moves[m], self.plans[m])
                    del news[k]
                    break
                self.plans[m], known = self.plans[m].with_owner(k, owner), owner
        return news

    def _weigh_coupled(
        self, factors: Sequence[Factor], plan: Plan, proposal: Proposal, u: int
    ) -> list[np.ndarray]:
        """Add the change that one unit alone makes in the coupled factors, and return the terms."""
        point = self._y
        if len(proposal.index) > 1:
            point, own = self.x.copy(), proposal.index[u]
            point[own] = self._y[own]
        news = [factors[k].terms(point) for k in plan.coupled]
        for k, new in zip(plan.coupled, news, strict=True):
            kernels.weigh_all(new, self.terms[k], proposal.log_ratio, u)
        return news

    def _take_turn(self, factors: Sequence[Factor], plan: Plan, proposal: Proposal, u: int) -> int:
        """Accept or reject one unit, given where those before it went."""
        news = self._weigh_coupled(factors, plan, proposal, u)
        if accepted := self._decide(proposal, u, u + 1):
            for k, new in zip(plan.coupled, news, strict=True):
                self.terms[k][:] = new
        return accepted

    def _rise(self, factors: Sequence[Factor], m: int, steps: np.ndarray) -> np.ndarray:
        """Measure how each unit's step, taken alone, would change the log density."""
        proposal = self.proposals[m]
        proposal.log_ratio[:] = 0
        self._y[proposal.index] += steps
        self._weigh_owned(factors, m, proposal)
        for u in range(len(steps)) if self.plans[m].coupled else ():
            self._weigh_coupled(factors, self.plans[m], proposal, u)
        self._y[:] = self.x
        return proposal.log_ratio.copy()

    def _propose(self, p: Proposal) -> None:
        propose: Any = kernels.propose_slide if p.slides else kernels.propose_block
        propose(self.x, self._y, p.index, *p.parameters, p.units, p.normal, p.uniform, p.log_ratio)

    def _decide(self, p: Proposal, first: int, last: int) -> int:
        buffers = p.units, p.uniform, p.log_ratio, p.accepted
        return kernels.decide(self.x, self._y, p.index, *buffers, first, last, self.tuning)

    def _learn(self, factors: Sequence[Factor]) -> None:
        schedule, now = self._schedule, self.sweeps
        for m, proposal in enumerate(self.proposals):
            proposal.learn(self.x)
            if now == schedule.componentwise:
                proposal.end_componentwise(self.x)
            if now in schedule.windows:
                proposal.end_window()
            elif now in schedule.curvature_fits and proposal.uses_curvature:
                rise = partial(self._rise, factors, m)
                self._step_to_modes(
                    factors,
                    proposal,
                    proposal.fit_curvature(self.x, rise, schedule.curvature_fits[now]),
                )
            elif now in schedule.curvature_fits or (now < schedule.componentwise and now % 5 == 0):
                proposal.loosen()

    def _step_to_modes(
        self, factors: Sequence[Factor], proposal: Proposal, steps: np.ndarray
    ) -> None:
        """Take steps that raise the density alone, if they also do so together."""
        if steps.any():
            x = self.x.copy()
            x[proposal.index] += steps
            if self.logp < log_density(factors, x) < np.inf:
                self.move_to(factors, x)

    def _verify(self, factors: Sequence[Factor]) -> bool:
        """Recompute the terms. If the cache was wrong, return to the last checked point."""
        cached = self.terms
        checked = self._checked
        self.move_to(factors, self.x)
        if all(_close(old, new).all() for old, new in zip(cached, self.terms, strict=True)):
            return True
        self.move_to(factors, checked)
        return False

    def _distrust(self, factors: Sequence[Factor], m: int) -> None:
        """Make a move evaluate the factors that it skipped or, if none, take units one by one."""
        plan, cautious = self.plans[m], cautious_plan(factors, self.moves[m])
        if plan.owners and plan.factors != cautious.factors:
            unknown = {k: np.full(len(self.terms[k]), NO_OWNER, np.int32) for k in cautious.factors}
            self.plans[m] = Plan(cautious.factors, unknown)
        else:
            self.plans[m] = cautious
        log_plan(m, self.moves[m], self.plans[m])
        self._watch_until = 0


def _close(cached: np.ndarray, fresh: np.ndarray) -> np.ndarray:
    """Changes too small for `differ` add up in the cache, so this is looser."""
    return abs(cached - fresh) <= 1e-4 + 1e-8 * abs(cached)


def _mend_drift(cached: np.ndarray, fresh: np.ndarray) -> bool:
    """Update the terms that have drifted, which would seem to depend on every unit. Were any?"""
    drifted = (cached != fresh) & _close(cached, fresh)
    cached[drifted] = fresh[drifted]
    return bool(drifted.any())
