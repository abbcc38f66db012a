"""Write docs/accuracy.md and its plot, from the stored sweep and a fresh measurement of other libraries."""

import argparse
import math
import platform
from collections.abc import Iterable
from pathlib import Path
from string import Template

import llvmlite.binding
from tqdm import tqdm

from actfuse._catalogue import ACTIVATIONS
from tools import accuracy_peers
from tools.accuracy_peers import OURS, Comparison
from tools.markdown import table
from tools.sweep import record
from tools.sweep.primitives import PRIMITIVES
from tools.sweep.record import ORDERS, Key, Result

TEMPLATE = Path(__file__).with_suffix(".md")
PAGE = Path(__file__).parents[1] / "docs" / "accuracy.md"
ORDER_NAMES = ("Value", "First derivative", "Second derivative")


def ulp(error: float, digits: int = 2) -> str:
    """An error, rounded up while it is small enough to be held against a bound."""
    if error < 100:
        return f"{math.ceil(error * 10**digits) / 10**digits:.{digits}f}" if error else "0"
    return f"{error:.0f}" if error < 1e4 else f"{error:.0e}".replace("e+0", "e").replace("e+", "e")


def errors_table(results: dict[Key, Result], names: Iterable[str], order: int) -> str:
    def row(name: str) -> list[str]:
        half, brain, single, double = (results[Key(name, order, dtype)] for dtype in record.DTYPES)
        bound = Key(name, order, "float32").case.bound("float32")
        where = f"{float.fromhex(single.x):.9g}" if single.error else ""
        ceiling = f"{double.ceiling:.2f}" if double.ceiling else "0"
        errors = ulp(single.error), where, ulp(double.error), ceiling, ulp(half.error, 3), ulp(brain.error, 3)
        return [f"`{name}`", f"**{bound:g}**", *errors]

    header = ["function", "bound", "float32", "at x", "float64", "its ceiling", "float16", "bfloat16"]
    return table(header, map(row, names))


def roots_table() -> str:
    rows = [
        [f"`{name}`", *(", ".join(f"{root:.4f}" for root in order.roots) for order in entry.formula.orders)]
        for name, entry in ACTIVATIONS.items()
        if any(order.roots for order in entry.formula.orders)
    ]
    return table(["function", *(name.lower() for name in ORDER_NAMES)], rows)


def results_section(results: dict[Key, Result]) -> str:
    """All of the page that follows from the stored results and the formulas alone."""
    counts = [results[key].inputs for key in record.KEYS if key.dtype == "float64"]
    parts = [
        "## Largest errors",
        "The bound holds for float32 and float64. Each dtype's column has the largest error found, in ULP\n"
        f"and rounded up. A float64 figure rests on {min(counts):,} to {max(counts):,} inputs, so beside it is\n"
        "the error to expect if all roundings peak together.\n"
        '`gelu_tanh` is `gelu(x, approximate="tanh")`.',
        *(f"### {ORDER_NAMES[order]}\n\n{errors_table(results, ACTIVATIONS, order)}" for order in ORDERS),
        "### NumPy's names in a fused function",
        errors_table(results, PRIMITIVES, 0),
        "### Roots",
        "Where a result changes sign at some x ≠ 0, its relative error says little. Within 1 of these\n"
        "roots, the ULP is at least that of 0.25. With `beta`, the window applies to βx, and the 0.25 is\n"
        "divided by β for a value and multiplied by β for a second derivative.",
        roots_table(),
    ]
    return "\n\n".join(parts) + "\n"


def peers_table(comparisons: dict[str, Comparison]) -> str:
    libraries = [OURS, *accuracy_peers.PEERS]

    def cell(found: Comparison, library: str) -> str:
        if library not in found.overall:
            return "–"
        return f"{ulp(found.everyday[library])} / {ulp(found.overall[library])}"

    rows = ([f"`{name}`", *(cell(found, lib) for lib in libraries)] for name, found in comparisons.items())
    return table(["function", *libraries], rows)


def leads_table(comparisons: dict[str, Comparison]) -> str:
    def describe(found: Comparison) -> str:
        return "<br>".join(
            f"{band}: {peer} {ulp(found.bands[band][peer])} against {ulp(found.bands[band][OURS])}"
            for band, peer in found.leads()
        )

    rows = [[f"`{name}`", text] for name, found in comparisons.items() if (text := describe(found))]
    return table(["function", "range of x, and errors"], rows, "---") if rows else "There is no such range."


def examples() -> str:
    calls = [
        f"`{name}(x, {', '.join(required)})`"
        for name, entry in ACTIVATIONS.items()
        if (required := [f"{p.name}={p.example:g}" for p in entry.formula.parameters if p.default is None])
    ]
    return " and ".join(calls)


def write(results: dict[Key, Result], page: Path) -> None:
    x = accuracy_peers.sample()
    comparisons = {name: accuracy_peers.compare(name, x) for name in tqdm(ACTIVATIONS, disable=None)}
    text = Template(TEMPLATE.read_text(encoding="utf-8")).substitute(
        examples=examples(),
        results=results_section(results),
        sample_size=f"{x.size:,}",
        machine=f"{platform.machine()} ({llvmlite.binding.get_host_cpu_name()})",
        versions=accuracy_peers.versions(),
        peers=peers_table(comparisons),
        lead=accuracy_peers.LEAD,
        leads=leads_table(comparisons),
    )
    accuracy_peers.plot(page.with_name("accuracy.png"))
    page.write_text(text, encoding="utf-8")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.accuracy_page", description=__doc__)
    parser.parse_args()
    results = record.load()
    if stale := sorted({key.name for key in record.KEYS if not record.is_current(key, results)}):
        parser.exit(1, f"The sweep is out of date for {', '.join(stale)}: run `make sweep` first.\n")
    write(results, PAGE)


if __name__ == "__main__":
    main()
