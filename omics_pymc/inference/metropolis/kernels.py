"""The compiled steps of a move: propose, weigh the change in density, decide, commit.

``x`` is the current vector and ``y`` the proposed one; between moves they are equal. A kernel takes
its randomness from arrays that the caller fills.
"""

import math

import numba
import numpy as np

from omics_pymc.kernels.jit import kernel

UNIT = np.dtype(
    [
        ("scale", float),  # the length of a walk's step, in units of the covariance
        ("reversals", float),  # of the scale's adaptation, which slows as they add up
        ("error", float),  # the last walk's acceptance probability, less its target
        ("independence", float),  # the share of independence proposals
        ("reflection", float),  # their correlation with the present position: 0, or below
        ("swaps", float),  # the share of proposals that reverse the unit's entries
        ("gain", float, 2),  # mean squared jump of independence proposals and of walks
        ("trials", float, 2),
        ("jump", float),  # squared length of the present proposal
        ("kind", np.int64),
    ]
)
INDEPENDENT, WALK, UNUSUAL = 0, 1, 2
KIND, LENGTH, ACCEPT, TAIL = 0, 1, 2, 3  # columns of the uniform numbers

WALK_SCALE = 2.3  # best for a normal target, in any dimension
_TARGET_ACCEPTANCE = 0.3
_WIDE_SHARE, _NARROW_SHARE = 0.1, 0.06


@kernel
def differ(new: float, old: float) -> bool:
    """Whether two terms differ by more than rounding."""
    return not abs(new - old) <= 1e-6 + 1e-10 * abs(old)


@kernel
def _choose(unit: np.void, size: int, choice: float, length: float) -> float:
    """Pick the kind of proposal, and return the length of a walk's step.

    Steps are kept away from zero, where they would be accepted but achieve nothing. A few are much
    longer, to reach another mode, or much shorter, to move within a spike.
    """
    few = min(1.0, 4 / size**2)  # in many dimensions a leap finds nothing
    wide, narrow = _WIDE_SHARE * few, _NARROW_SHARE * max(few, 1 - unit["independence"])
    unit["kind"] = UNUSUAL
    if choice < wide:
        factor = 1.6 * 3.3**length  # from 4 to 12 standard deviations
    elif choice < wide + narrow:
        factor = 0.5 * 0.01**length
    elif 1 - choice < (1 - wide - narrow) * unit["independence"]:
        unit["kind"], factor = INDEPENDENT, 0.0
    else:
        unit["kind"], factor = WALK, 0.5 + length
    return float(unit["scale"]) * factor


@kernel
def propose_block(
    x: np.ndarray,
    y: np.ndarray,
    index: np.ndarray,
    mean: np.ndarray,
    root: np.ndarray,
    walk: np.ndarray,
    units: np.ndarray,
    normal: np.ndarray,
    uniform: np.ndarray,
    log_ratio: np.ndarray,
) -> None:
    """Propose from a Student-t or by a walk, and start ``log_ratio`` at the proposal's part.

    The Student-t has ``mean`` and the triangular ``root``; a walk's step is ``walk`` times a
    random direction, which is left in ``normal`` as a unit vector.
    """
    size = index.shape[1]
    freedom = 2 * (uniform.shape[1] - TAIL)
    before, after = np.empty(size), np.empty(size)  # in the Student-t's standard coordinates
    for u in range(len(index)):
        unit = units[u]
        choice = (uniform[u, KIND] - unit.swaps) / (1 - unit.swaps)
        if choice < 0:
            unit.kind, log_ratio[u] = UNUSUAL, 0.0
            for i in range(size):
                y[index[u, i]] = x[index[u, size - 1 - i]]
            continue
        length = _choose(unit, size, choice, uniform[u, LENGTH])
        norm = 0.0
        for i in range(size):
            norm += normal[u, i] ** 2
        norm = math.sqrt(norm)
        for i in range(size):
            normal[u, i] /= norm
        independent = unit.kind == INDEPENDENT
        if independent:
            product = 1.0
            for k in range(TAIL, uniform.shape[1]):
                product *= 1 - uniform[u, k]
            length = norm * math.sqrt(freedom / (-2 * math.log(product)))  # over a chi-squared
        rho = unit.reflection if unit.trials[INDEPENDENT] >= 5 else 0.0  # first reach the bulk
        fresh = 1 - rho**2  # the variance that reflection leaves to the Student-t
        back = jump = 0.0
        for i in range(size):
            at, step = index[u, i], 0.0
            for j in range(size):
                step += (root[u, i, j] if independent else walk[u, i, j]) * normal[u, j]
            old = x[at] - mean[u, i]
            if independent:
                y[at] = mean[u, i] + rho * old + math.sqrt(fresh) * length * step
            else:
                y[at] = x[at] + length * step
            new = y[at] - mean[u, i]
            for j in range(i):
                old -= root[u, i, j] * before[j]
                new -= root[u, i, j] * after[j]
            before[i], after[i] = old / root[u, i, i], new / root[u, i, i]
            back += (before[i] - rho * after[i]) ** 2 / fresh
            jump += (after[i] - before[i]) ** 2
        unit.jump, log_ratio[u] = jump, 0.0
        if independent:
            log_ratio[u] = (freedom + size) / 2 * math.log((freedom + length**2) / (freedom + back))


@kernel
def reshape_walks(walk: np.ndarray, units: np.ndarray, direction: np.ndarray) -> None:
    """Stretch each walk along its last direction if that was easy, or else shrink it.

    This is Vihola's (2012) robust adaptation. It learns the shape of a unit given all the rest,
    which can be far narrower in some directions than the spread of its draws.
    """
    size = walk.shape[1]
    for u in range(len(walk)):
        if units[u].kind == WALK:
            growth = math.expm1(1.5 * units[u].error / math.sqrt(size * (1 + units[u].reversals)))
            for i in range(size):
                along = 0.0
                for j in range(size):
                    along += walk[u, i, j] * direction[u, j]
                for j in range(size):
                    walk[u, i, j] += growth * along * direction[u, j]


@kernel
def _slide_asinh(u: float, growth: float, step: float, spared: float) -> tuple[float, float]:
    """Stretch and shift ``sinh(u)``. Return ``u``, and the log Jacobian but for the stretch.

    Within about ``spared`` of 0 the shift fades, as ``s**2 / (s**2 + spared**2)``.
    """
    rise = math.exp(u)
    old, ratio = (rise - 1 / rise) / 2, (rise + 1 / rise) / 2
    new = old * (1 + growth) + step
    if spared:
        clock = new - spared**2 / old  # along which that flow is even
        far = (abs(clock) + math.sqrt(clock**2 + 4 * spared**2)) / 2
        new = math.copysign(far if clock * old > 0 else spared**2 / far, old)
        ratio *= (1 + (spared / old) ** 2) / (1 + (spared / new) ** 2)
    cosh = math.sqrt(1 + new * new)
    return math.copysign(math.log(abs(new) + cosh), new), math.log(ratio / cosh)


@kernel
def slide(
    x: np.ndarray,
    y: np.ndarray,
    index: np.ndarray,
    shift: np.ndarray,
    power: np.ndarray,
    knee: np.ndarray,
    spared: float,
    u: int,
    t: float,
) -> float:
    """Follow ``dx/dt = shift + power * x`` for a time ``t``, and return the log Jacobian."""
    log_jacobian = rate = growth = 0.0
    span = t
    for i in range(index.shape[1]):
        if power[u, i] != rate:
            rate = power[u, i]
            growth = math.expm1(t * rate)
            span = growth / rate if rate else t
        at, step = index[u, i], span * shift[u, i]
        if knee[u, i] and (rate or step):
            y[at], change = _slide_asinh(x[at], growth, step / knee[u, i], 0.0 if rate else spared)
            log_jacobian += change
        else:
            y[at] = x[at] * (1 + growth) + step
        log_jacobian += t * rate
    return log_jacobian


@kernel
def propose_slide(
    x: np.ndarray,
    y: np.ndarray,
    index: np.ndarray,
    shift: np.ndarray,
    power: np.ndarray,
    knee: np.ndarray,
    spared: float,
    units: np.ndarray,
    normal: np.ndarray,
    uniform: np.ndarray,
    log_ratio: np.ndarray,
) -> None:
    """Propose a step along a ridge, and start ``log_ratio`` at its log Jacobian."""
    for u in range(len(index)):
        length = _choose(units[u], normal.shape[1], uniform[u, KIND], uniform[u, LENGTH])
        t = math.copysign(length, normal[u, 0])
        log_ratio[u] = slide(x, y, index, shift, power, knee, spared, u, t)


@numba.njit(cache=True, fastmath={"reassoc"})  # the sum vectorises only if it may be reordered
def weigh_all(new: np.ndarray, old: np.ndarray, log_ratio: np.ndarray, u: int) -> None:
    """Credit the whole change in a factor to one unit."""
    change = 0.0
    for i in range(len(old)):
        change += new[i] - old[i]
    log_ratio[u] += change


@kernel
def runs_of(owner: np.ndarray) -> np.ndarray:
    """Describe the owners of terms by runs, over which loops vectorise.

    Each row is a run's start and stop, its first owner, and the step from one owner to the next:
    0, as along a row of a matrix whose rows are the units, or 1, as when its columns are.
    """
    runs, count, start = np.empty((len(owner), 4), np.int64), 0, 0
    while start < len(owner):
        stop = start + 1
        step = int(stop < len(owner) and owner[start] >= 0 and owner[stop] == owner[start] + 1)
        while stop < len(owner) and owner[stop] == owner[stop - 1] + step:
            stop += 1
        runs[count, 0], runs[count, 1], runs[count, 2], runs[count, 3] = (
            start,
            stop,
            owner[start],
            step,
        )
        count, start = count + 1, stop
    return runs[:count].copy()


@numba.njit(cache=True, fastmath={"reassoc"})
def weigh(new: np.ndarray, old: np.ndarray, runs: np.ndarray, log_ratio: np.ndarray) -> bool:
    """Credit each term's change to its owner, unless a term with no owner has changed."""
    change = np.zeros(len(log_ratio))
    for run in range(len(runs)):
        start, first = np.uint64(runs[run, 0]), np.uint64(runs[run, 2])
        length = np.uint64(runs[run, 1] - runs[run, 0])
        if runs[run, 2] < 0:
            changed = False
            for i in range(length):
                changed |= differ(new[start + i], old[start + i])
            if changed:
                return False
        elif runs[run, 3]:
            for i in range(length):
                change[first + i] += new[start + i] - old[start + i]
        else:
            total = 0.0
            for i in range(length):
                total += new[start + i] - old[start + i]
            change[first] += total
    for u in range(len(log_ratio)):
        log_ratio[u] += change[u]
    return True


@kernel
def decide(
    x: np.ndarray,
    y: np.ndarray,
    index: np.ndarray,
    units: np.ndarray,
    uniform: np.ndarray,
    log_ratio: np.ndarray,
    accepted: np.ndarray,
    first: int,
    last: int,
    tuning: bool,
) -> int:
    """Accept or reject some units, make ``x`` and ``y`` equal there, and count the accepted."""
    count = 0
    for u in range(first, last):
        chance = math.exp(min(log_ratio[u], 0.0)) if math.isfinite(log_ratio[u]) else 0.0
        accepted[u] = uniform[u, ACCEPT] < chance
        count += accepted[u]
        for i in range(index.shape[1]):
            at = index[u, i]
            x[at] = y[at] = y[at] if accepted[u] else x[at]
        if tuning and units[u].kind != UNUSUAL:
            _adapt(units[u], index.shape[1], chance)
    return count


@kernel
def _adapt(unit: np.void, size: int, chance: float) -> None:
    """Steer the walk's acceptance rate, and favour the kind of proposal that moves furthest."""
    kind = unit["kind"]
    if kind == WALK:
        # Kesten's rule: the scale moves fast until it starts to hover.
        error = chance - _TARGET_ACCEPTANCE
        unit["reversals"] += error * unit["error"] < 0
        unit["error"] = error
        scale = unit["scale"] * math.exp(2.5 * error / (1 + unit["reversals"]) ** 0.85)
        unit["scale"] = min(max(scale, 1e-100), 1e100)
    if unit["independence"] > 0:
        trials, gain = unit["trials"], unit["gain"]
        trials[kind] += 1
        gain[kind] += (chance * min(unit["jump"], 8.0 * size) - gain[kind]) / trials[kind]
        if min(trials[INDEPENDENT], trials[WALK]) >= 5:
            share = gain[INDEPENDENT] ** 2 / (gain[INDEPENDENT] ** 2 + gain[WALK] ** 2 + 1e-300)
            unit["independence"] = min(max(share, 0.08), 0.96 if unit["reflection"] else 0.9)


@kernel
def commit(new: np.ndarray, old: np.ndarray, runs: np.ndarray, accepted: np.ndarray) -> None:
    """Keep the terms of accepted units. ``accepted`` ends with a False, for no owner."""
    for run in range(len(runs)):
        start, first = np.uint64(runs[run, 0]), np.uint64(runs[run, 2])
        length = np.uint64(runs[run, 1] - runs[run, 0])
        if runs[run, 3]:
            for i in range(length):
                kept, proposed = old[start + i], new[start + i]
                old[start + i] = proposed if accepted[first + i] else kept
        elif accepted[runs[run, 2]]:
            for i in range(length):
                old[start + i] = new[start + i]


@kernel
def accumulate(
    x: np.ndarray,
    index: np.ndarray,
    count: int,
    last: np.ndarray,
    mean: np.ndarray,
    scatter: np.ndarray,
    jumps: np.ndarray,
) -> None:
    """Add the ``count``-th position to the running moments (Welford) of positions and jumps."""
    units, size = index.shape
    jump = np.zeros(size)
    for u in range(units):
        for i in range(size):
            value = x[index[u, i]]
            if count > 1:
                jump[i] = value - last[u, i]
            last[u, i] = value
            residual = value - mean[u, i]
            mean[u, i] += residual / count
            for j in range(i + 1):
                scatter[u, i, j] += residual * (last[u, j] - mean[u, j])
                jumps[u, i, j] += jump[i] * jump[j]
                scatter[u, j, i], jumps[u, j, i] = scatter[u, i, j], jumps[u, i, j]
