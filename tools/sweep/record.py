"""The stored results of the sweep: one for each function, order and dtype."""

import hashlib
import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import ml_dtypes
import numpy as np

from actfuse._accuracy import Case
from actfuse._catalogue import ACTIVATIONS
from actfuse_kernels.graph import FLOAT32, FLOAT64
from tools.sweep.primitives import PRIMITIVES

PATH = Path(__file__).with_name("results.json")
ORDERS = (0, 1, 2)
FUNCTIONS: dict[str, tuple[int, ...]] = dict.fromkeys(ACTIVATIONS, ORDERS) | dict.fromkeys(PRIMITIVES, (0,))
"""Each name, and the orders at which it has a published bound."""
DTYPES = {np.dtype(t).name: np.dtype(t) for t in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)}


class Key(NamedTuple):
    name: str
    order: int
    dtype: str

    @property
    def case(self) -> Case:
        return PRIMITIVES.get(self.name) or Case(ACTIVATIONS[self.name], self.order)

    def fingerprint(self) -> str:
        """A digest of all that a result depends on: the lowered graph, the parameters and the roots."""
        formula = self.case.entry.formula
        compute = FLOAT64 if self.dtype == "float64" else FLOAT32
        facts = [
            formula.operation(self.order).program(compute, default=True).fingerprint,
            [float(parameter.example) for parameter in formula.parameters],
            [float(root) for root in formula.orders[self.order].roots],
        ]
        return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:16]


KEYS = tuple(Key(name, order, dtype) for name, orders in FUNCTIONS.items() for order in orders for dtype in DTYPES)


class Worst(NamedTuple):
    """The largest error among some inputs, where it occurs, and how many they were."""

    error: float
    x: float
    inputs: int


@dataclass(frozen=True)
class Result:
    error: float
    x: str  # In hexadecimal, which is exact.
    inputs: int
    fingerprint: str
    ceiling: float | None = None
    """For float64, whose inputs are only sampled: the error if all roundings peak together, and where that is."""
    ceiling_x: str | None = None

    @property
    def largest(self) -> float:
        return max(self.error, self.ceiling or 0)


def load(path: Path = PATH) -> dict[Key, Result]:
    rows = json.loads(path.read_text()) if path.exists() else []
    return {Key(*(row.pop(field) for field in Key._fields)): Result(**row) for row in rows}


def store(results: dict[Key, Result], path: Path = PATH) -> None:
    """Write one result a line, in the catalogue's order. An interruption leaves the old file whole."""
    fields = (key._asdict() | asdict(results[key]) for key in KEYS if key in results)
    rows = [json.dumps({name: value for name, value in row.items() if value is not None}) for row in fields]
    draft = path.with_suffix(".draft")
    draft.write_text("[\n" + ",\n".join(rows) + "\n]\n")
    os.replace(draft, path)


def is_current(key: Key, results: dict[Key, Result]) -> bool:
    return key in results and results[key].fingerprint == key.fingerprint()
