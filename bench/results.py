"""What a run measures, the ratios taken from it, and its JSON form, which is private."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from bench.peers import PEERS, TORCH

ACTFUSE = "actfuse"
BASELINE = "baseline"
"""What a case without peers is held against, such as actfuse itself on a contiguous array."""
COPIES = NUMPY_COPY, TORCH_COPY = "NumPy copy", "PyTorch copy"


@dataclass(frozen=True)
class Measurement:
    seconds: float
    spread: float = 0.0
    page_faults: float = 0.0
    ulp: float | None = None
    saved_bytes: int | None = None
    instructions: float | None = None
    """For a kernel that is counted and not timed."""


@dataclass(frozen=True)
class Row:
    """One race."""

    function: str
    variant: str
    threads: int
    measurements: Mapping[str, Measurement]
    runs: Sequence[float] = ()
    """If the race was run several times, its first ratio in each, from the lowest up."""

    @property
    def group(self) -> str:
        """The rows of one group differ only in their function, and share a geometric mean."""
        return f"{self.variant}, {self.threads} thread{'s' * (self.threads > 1)}"

    def fastest(self, among: Iterable[str]) -> float | None:
        return min((self.measurements[who].seconds for who in among if who in self.measurements), default=None)

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> "Row":
        measurements = {who: Measurement(**fields) for who, fields in data["measurements"].items()}
        return cls(data["function"], data["variant"], data["threads"], measurements, tuple(data.get("runs", ())))


Ratio = Callable[[Row], float | None]
"""Gives None for a row that lacks the contestants in question."""


def speed_over(*others: str) -> Ratio:
    """How many times faster actfuse is than the fastest of `others`."""
    return lambda row: (best := row.fastest(others)) and best / row.measurements[ACTFUSE].seconds


def time_over(*others: str) -> Ratio:
    """How many times longer actfuse takes than the fastest of `others`."""
    return lambda row: (best := row.fastest(others)) and row.measurements[ACTFUSE].seconds / best


speed_up = speed_over(*PEERS)
copies = time_over(*COPIES)
cost = time_over(BASELINE)


def saved_memory(row: Row) -> float | None:
    """What actfuse keeps for the backward pass, as a share of what PyTorch keeps."""
    ours, theirs = (row.measurements[who].saved_bytes for who in (ACTFUSE, TORCH))
    return ours and theirs and ours / theirs


def median_run(runs: Sequence[Row], ratio: Ratio) -> Row:
    """Of an odd number of runs of one race. A race without that ratio is ranked by actfuse's time."""
    ranked = sorted(runs, key=lambda row: ratio(row) or row.measurements[ACTFUSE].seconds)
    ratios = tuple(filter(None, map(ratio, ranked))) if len(runs) > 1 else ()
    return replace(ranked[len(runs) // 2], runs=ratios)


def grouped(rows: Iterable[Row]) -> dict[str, list[Row]]:
    groups: dict[str, list[Row]] = {}
    for row in rows:
        groups.setdefault(row.group, []).append(row)
    return groups


@dataclass(frozen=True)
class Result:
    """One suite's rows. Each suite keeps its own record, since a run may replace only some suites."""

    rows: list[Row]
    machine: dict[str, str]
    complete: bool


def save(results: Mapping[str, Result], path: Path) -> None:
    path.write_text(json.dumps({name: asdict(result) for name, result in results.items()}, indent=1) + "\n")


def load(path: Path) -> dict[str, Result]:
    stored = json.loads(path.read_text()) if path.exists() else {}
    return {
        name: Result([Row.from_json(row) for row in data["rows"]], data["machine"], data["complete"])
        for name, data in stored.items()
    }
