"""Race actfuse against its peers, and hold it to the project's speed targets."""

import argparse
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from actfuse._timing import machine_record
from bench import launch, report
from bench.results import Result, Row, load, median_run, save
from bench.suites import SUITES, THREADS

ROUNDS, QUICK_ROUNDS = 9, 3
PACKAGES = (
    "actfuse",
    "numpy",
    "scipy",
    "numba",
    "llvmlite",
    "torch",
    "transformers",
    "jax",
    "onnxruntime",
    "nvidia-cuda-nvrtc",
)


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m bench",
        description=__doc__,
        epilog="suites:\n" + "\n".join(f"  {name:21}{suite.title}" for name, suite in SUITES.items()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    cpus = len(launch.usable_cpus())
    parser.add_argument("suites", nargs="*", metavar="suite", help="default: all")
    parser.add_argument("--only", nargs="+", metavar="NAME", default=[], help="only these functions")
    parser.add_argument("--threads", nargs="+", metavar="N", type=int, help="default: 1 and 2")
    parser.add_argument("--quick", action="store_true", help=f"{QUICK_ROUNDS} rounds in place of {ROUNDS}")
    parser.add_argument("--rounds", type=int, default=ROUNDS, metavar="N", help="more for a noisy machine")
    parser.add_argument("--runs", type=int, default=1, metavar="N", help="repeat it all, and keep each race's median")
    parser.add_argument("--output", type=Path, default=launch.ROOT / "results", help="default: results/")
    parser.add_argument("--publish", action="store_true", help="update these suites in docs/performance.md")
    options = parser.parse_args(argv)

    if unknown := [name for name in options.suites if name not in SUITES]:
        parser.error(f"no suite is called {unknown[0]!r}; choose from {', '.join(SUITES)}")
    options.suites = [name for name in SUITES if name in (options.suites or SUITES)]
    functions = dict.fromkeys(function for name in options.suites for function in SUITES[name].functions)
    options.only = [name for names in options.only for name in names.split(",")]
    if unknown := [name for name in options.only if name not in functions]:
        parser.error(f"these suites have no function {unknown[0]!r}; choose from {', '.join(functions)}")
    if options.quick:
        options.rounds = QUICK_ROUNDS
    if options.rounds < 2:
        parser.error("--rounds must be at least 2")
    if options.runs < 1 or options.runs % 2 == 0:
        parser.error("--runs must be odd and positive, so that one run is the median")
    if options.publish and (options.only or options.threads or options.rounds < ROUNDS):
        parser.error("--publish takes whole suites: leave out --only, --threads, --quick and fewer --rounds")
    options.threads = sorted(set(options.threads or [count for count in THREADS if count <= cpus]))
    if not 1 <= options.threads[0] <= options.threads[-1] <= cpus:
        parser.error(f"--threads must be from 1 to {cpus}, the CPUs that this process may use")
    if not launch.plan(options.suites, options.threads, options.only):
        parser.error("these suites have no case for this machine and these thread counts")
    return options


def measure(jobs: list[launch.Job], rounds: int, runs: int) -> tuple[dict[str, Result], int]:
    """The results, and the number of cases that failed."""
    from tqdm import tqdm  # type: ignore[import-untyped]

    races: dict[tuple[launch.CaseName, int], list[Row]] = {}
    failures = 0
    with tqdm(total=runs * sum(len(job.cases) for job in jobs), unit="race", leave=False, disable=None) as progress:
        for job in jobs * runs:  # a race's runs lie far apart, since noise comes in spells
            for case, outcome in launch.run(job, rounds):
                if isinstance(outcome, Row):
                    races.setdefault((case, job.threads), []).append(outcome)
                else:
                    failures += 1
                    progress.write(f"{', '.join(case)} failed on {job.threads} thread(s):\n{outcome}", sys.stderr)
                progress.set_description(case.suite, refresh=False)
                progress.update()
    rows: dict[str, list[Row]] = {name: [] for name in SUITES}
    for (case, _), outcomes in races.items():
        if len(outcomes) == runs:
            rows[case.suite].append(median_run(outcomes, SUITES[case.suite].first_ratio))
    machine = machine_record(PACKAGES) | {"rounds": str(rounds)} | ({"runs": str(runs)} if runs > 1 else {})
    return {name: Result(rows[name], machine, is_complete(name, rows[name])) for name in rows if rows[name]}, failures


def is_complete(suite: str, rows: Sequence[Row]) -> bool:
    """Whether the rows cover all that the suite's targets speak of."""
    wanted = {(c.function, c.variant, job.threads) for job in launch.plan([suite], THREADS) for c in job.cases}
    return wanted <= {(row.function, row.variant, row.threads) for row in rows}


def write(fresh: Mapping[str, Result], store: Path, folder: Path) -> None:
    """Put the fresh suites among those in `store`, and render them all into `folder`."""
    merged = {**load(store), **fresh}
    results = {name: merged[name] for name in SUITES if name in merged}
    folder.mkdir(parents=True, exist_ok=True)
    save(results, store)
    (folder / "performance.md").write_text(report.page(results), encoding="utf-8")
    for name, result in fresh.items():
        if SUITES[name].plotted:
            from bench import plot

            plot.draw(SUITES[name].title, result, folder / report.plot_name(name))


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(argv)
    jobs = launch.plan(options.suites, options.threads, options.only)
    results, failures = measure(jobs, options.rounds, options.runs)
    if results:
        for name, result in results.items():
            print(report.suite_section(name, result), end="\n\n")
        print(f"## Targets\n\n{report.targets_table(results)}\n")
        write(results, options.output / "results.json", options.output)
        print(f"The tables, their key, the JSON and the plots are in {options.output}")
    if failures:
        print(f"{failures} races failed" + options.publish * ", so nothing was published", file=sys.stderr)
    elif options.publish:
        write(results, launch.ROOT / "bench" / "results.json", launch.ROOT / "docs")
        print("Updated bench/results.json and docs/performance.md")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
