"""The float64 error if all roundings peak together. Some of 2^64 inputs come near it, but a sample does not."""

from typing import NamedTuple

import numpy as np

from actfuse._accuracy import Case
from actfuse._ulp import Array, signed_error
from actfuse_kernels.graph import FLOAT64
from tools.sweep.roundings import Run

# A window is so narrow that its slopes are constant, and so wide that each rounding takes all its values.
WINDOW = np.append(0, np.random.default_rng(0).integers(2**24, size=2**12 - 1))
TOGETHER = 0.7
"""Roundings with this correlation count as one. Subtracting a number and adding it back, say, mostly cancels."""
BINADES = np.arange(-900, 1024)
"""Nearer zero, low parts vanish. The few roundings that are left depend on each other, and a sample sees them."""
DRAWN, GRID, STRETCHES = 2**10, 2**22, 2**9
ZOOMS, LEADERS, FOLLOWERS = (2.0**-5, 2.0**-8, 2.0**-11), 48, 8
ROUGH, FINE = 48, 256
"""How many of a window's inputs the search uses at first, and when it closes in."""
BATCH = 2**16
DECIMALS = 2
"""The long double leaves the third in doubt."""


class Peak(NamedTuple):
    error: float
    x: float


def float64(case: Case) -> Peak:
    rng = np.random.default_rng(0)
    one_a_binade = np.ldexp(rng.uniform(1, 1.9, BINADES.size), BINADES)
    evenly = (rng.uniform(0, reach, DRAWN) for reach in (1, 4, 40))
    sizes = np.concatenate([one_a_binade, 2 ** rng.uniform(-20, 10, DRAWN), *evenly])
    x = np.concatenate([sizes, -sizes, _below_powers_of_two(case)])
    heights = at(case, x, ROUGH)
    for distance in ZOOMS:
        leaders = _leaders(x, heights)[:, None]
        followers = np.append(leaders, leaders * (1 + distance * rng.uniform(-1, 1, (LEADERS, FOLLOWERS))))
        x, heights = np.append(x, followers), np.append(heights, at(case, followers, FINE))
    x = _leaders(x, heights)
    heights = at(case, x)
    return Peak(round(abs(float(heights.max())), DECIMALS), float(x[heights.argmax()]))


def _leaders(x: Array, heights: Array) -> Array:
    return x[np.argsort(-heights, kind="stable")[:LEADERS]]


def _below_powers_of_two(case: Case) -> Array:
    """Inputs whose results are just below a power of two, where the ULP is finest. Such a stretch can be short."""
    sizes = np.geomspace(1e-9, 3e4, GRID)
    x = np.append(-sizes[::-1], sizes)
    _, exponents = np.frexp(case.run(x))
    change = np.diff(exponents)
    found = np.append(np.flatnonzero(change > 0), np.flatnonzero(change < 0) + 1)
    # A result that stays near a power of two flickers across it.
    _, distinct = np.unique([found * STRETCHES // x.size, exponents[found]], axis=1, return_index=True)
    return x[found[distinct]]


def at(case: Case, x: Array, count: int = WINDOW.size) -> Array:
    """The ceiling in ULP beside each of `x`, from `count` inputs there. It is 0 where the result is not finite."""
    return np.concatenate([_ceilings(case, part, count) for part in np.array_split(x, -(-x.size * count // BATCH))])


@np.errstate(all="ignore")
def _ceilings(case: Case, x: Array, count: int) -> Array:
    formula, windows = case.entry.formula, (x.view(np.int64)[:, None] + WINDOW[:count]).view(np.float64)
    (output,) = formula.operation(case.order).program(FLOAT64, default=not case.parameters).outputs
    run = Run(output, windows, list(case.given().values()))
    got = run.result[:, 0]
    error, unit = signed_error(got, case.exact(x), case.floor(x, "float64"))
    terms = _merged(run.contributions(unit))
    # What no rounding explains is the error of the fits and the constants.
    bias = error - terms[:, :, 0].sum(axis=1)
    ceilings = np.maximum(bias + terms.max(axis=2).sum(axis=1), -bias - terms.min(axis=2).sum(axis=1))
    return np.where(np.isfinite(got), np.nan_to_num(ceilings, nan=np.inf, posinf=np.inf), 0)


def _merged(terms: Array) -> Array:
    """In each window, each term is added to the first that it is correlated with."""
    centred = terms - terms.mean(axis=2, keepdims=True)
    directions = np.nan_to_num(centred / np.linalg.norm(centred, axis=2, keepdims=True))
    itself = np.eye(terms.shape[1], dtype=bool)
    first = ((np.abs(directions @ directions.mT) > TOGETHER) | itself).argmax(axis=1)
    return np.asarray(itself[first].mT @ terms)
