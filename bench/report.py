"""Results as Markdown, laid out to read in a terminal too."""

import textwrap
from collections.abc import Mapping
from statistics import geometric_mean

from actfuse._timing import format_seconds, format_table
from bench.peers import PEERS
from bench.results import ACTFUSE, BASELINE, COPIES, Measurement, Result, Row, grouped
from bench.suites import SUITES, Suite

_NOISY_SPREAD = 0.2
_METHOD = """\
# Performance

This page is generated from `bench/results.json` by `python -m bench --publish`. To measure your own
machine, run `make bench`, or `python -m bench SUITE` for one section. The JSON's format is private.

## Method

- Each race runs in one process, pinned to as many CPUs as it has threads, with every library on that
  thread count. Contestants take turns, and each time is the median over the rounds. Before a turn, the
  last contestant's workers are left to go idle, and the next is warmed again.
- Inputs are normal with standard deviation 3. All contestants read the same memory, aligned to a cache
  line and wrapped in their own array type beforehand. Each allocates its result, unless `out=` is named.
- Except for the fused layers, glibc is told to keep freed memory, so that no result lands on fresh pages.
  Any page faults that a call still pays are shown.
- **speed-up** is the fastest peer's time over actfuse's, so below 1 is a loss. **÷ copy** is actfuse's
  time over that of copying the input: the faster of NumPy's copy and PyTorch's threaded one.
- In brackets is the largest error, in ULP, on up to 65,536 of the inputs. It is a sample, and no bound.
- `~` marks a time whose middle half of rounds spread over more than a fifth of it.
- These are virtual machines on shared hosts. On Zen 4, the mean speed-up moves by a tenth or more between runs.
- Other machines on a host can slow its memory fivefold, so a target can be met in one run and missed in the next.
  `--runs` repeats the suites in fresh processes. Each race then shows the run with the median of its first ratio, and
  that ratio's **range** over all the runs.
- A suite is retimed only when its processor is at hand, so its figures can come from older kernels.\
"""


def plot_name(suite: str) -> str:
    return f"performance-{suite}.png"


def _cell(measurement: Measurement | None) -> str:
    if measurement is None:
        return ""
    text = "~" * (measurement.spread > _NOISY_SPREAD) + format_seconds(measurement.seconds)
    if measurement.page_faults >= 1:
        text += f", {measurement.page_faults:,.0f} faults"
    if measurement.saved_bytes is not None:
        text += f", keeps {measurement.saved_bytes / 1e6:.1f} MB"
    if measurement.ulp is not None:
        ulp = measurement.ulp
        text += f" ({ulp:.2f})" if ulp < 10 else f" ({ulp:.0f})" if ulp < 1000 else f" ({ulp:.0e})"
    return text


def _fastest_copy(row: Row) -> Measurement | None:
    found = [row.measurements[who] for who in COPIES if who in row.measurements]
    return min(found, key=lambda measurement: measurement.seconds, default=None)


def times_table(suite: Suite, rows: list[Row]) -> str:
    headings = {who: who for who in (ACTFUSE, *PEERS)} | {BASELINE: suite.baseline}
    shown = [who for who in headings if any(who in row.measurements for row in rows)]
    ratios = {heading: ratio for heading, ratio in suite.ratios.items() if any(map(ratio, rows))}
    with_copy, with_range = any(map(_fastest_copy, rows)), any(row.runs for row in rows)
    lines = []
    for members in grouped(rows).values():
        for row in members:
            times = [row.measurements.get(who) for who in shown] + [_fastest_copy(row)] * with_copy
            figures = [f"{value:.2f}" if (value := ratio(row)) else "" for ratio in ratios.values()]
            figures[1:1] = [f"{row.runs[0]:.2f}–{row.runs[-1]:.2f}" if row.runs else ""] * with_range
            lines.append([row.function, row.variant, str(row.threads), *figures, *map(_cell, times)])
        if len(members) > 1:
            columns = [list(filter(None, map(ratio, members))) for ratio in ratios.values()]
            means = [f"{geometric_mean(column):.2f}" if column else "" for column in columns]
            means[1:1] = [""] * with_range
            lines.append(["**geometric mean**", *lines[-1][1:3], *means, *[""] * (len(shown) + with_copy)])
    header = ["function", "case", "threads", *ratios, *map(headings.__getitem__, shown), *["copy"] * with_copy]
    header[4:4] = ["range"] * with_range
    return format_table(header, lines, labels=2)


def targets_table(results: Mapping[str, Result]) -> str:
    lines = []
    for name, result in results.items():
        for target in SUITES[name].targets:
            if verdict := target.judge(result.rows):
                word = ("met" if verdict.met else "**missed**") + ("" if result.complete else " (partial run)")
                outcome = [verdict.where, target.bound, f"{verdict.worst:.2f}×", word]
            else:
                outcome = ["", target.bound, "", "not measured"]
            lines.append([name, target.subject, *outcome])
    return format_table(["suite", "target", "worst case", "bound", "measured", "verdict"], lines, labels=3)


def suite_section(name: str, result: Result, *, with_plot: bool = False) -> str:
    suite = SUITES[name]
    plot = f"![Speed-up of each function]({plot_name(name)})" if with_plot and suite.plotted else ""
    note = textwrap.fill(suite.note, 110)
    return "\n\n".join(filter(None, [f"## {suite.title} (`{name}`)", note, plot, times_table(suite, result.rows)]))


def _machines(results: Mapping[str, Result]) -> str:
    suites_of: dict[str, list[str]] = {}
    for name, result in results.items():
        suites_of.setdefault(format_table(["item", "value"], result.machine.items(), labels=2), []).append(name)
    if len(suites_of) == 1:
        return next(iter(suites_of))
    return "\n\n".join(f"For {', '.join(names)}:\n\n{table}" for table, names in suites_of.items())


def page(results: Mapping[str, Result]) -> str:
    parts = [_METHOD, "## Hardware and versions", _machines(results), "## Targets", targets_table(results)]
    sections = [suite_section(name, result, with_plot=True) for name, result in results.items()]
    return "\n\n".join(parts + sections) + "\n"
