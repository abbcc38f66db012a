"""Run every check that needs a GPU, within eight minutes. A failure stops nothing, so one run finds them all."""

import argparse
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import util
from pathlib import Path
from typing import NamedTuple

from actfuse import get_num_threads
from actfuse._checks import FLOAT_DTYPES
from actfuse._timing import format_table
from actfuse_kernels import cuda

ROOT = Path(__file__).resolve().parents[2]
CHECKS_END, RACE_ENDS, ALL_ENDS = 230, 420, 465
"""Seconds from the start. What is still running then is stopped, and fails."""

_ACTFUSE = (sys.executable, "-m", "actfuse")
_PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "--tb=short", "-rfE")
_SANITIZERS = ("memcheck", "racecheck", "synccheck", "initcheck")
_TAIL_LINES = 12
_MOST_WORKERS = 8
"""Each opens a CUDA context."""


class Step(NamedTuple):
    name: str
    command: Sequence[str]


class Outcome(NamedTuple):
    name: str
    verdict: str
    seconds: float = 0.0
    output: str = ""

    @property
    def failed(self) -> bool:
        return self.verdict.startswith("FAILED")


def run(step: Step, deadline: float, environment: dict[str, str]) -> Outcome:
    """A process of its own, since a fault in a kernel ruins its process's CUDA context."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
        process = subprocess.Popen(
            step.command, cwd=ROOT, env=environment, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
        )
        try:
            status = process.wait(max(0.0, deadline - start))
            verdict = f"FAILED with status {status}" if status else "passed"
        except subprocess.TimeoutExpired:
            verdict = "FAILED: out of time"
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        log.seek(0)
        output = log.read()
    if step.name.startswith("compute-sanitizer") and "Device not supported" in output:
        verdict = "not run: it does not support this device"
    print(f"{step.name}: {verdict}", flush=True)
    return Outcome(step.name, verdict, time.monotonic() - start, output)


def shared_tests() -> list[str]:
    """The files with tests that run on every back end."""
    files = (path for path in sorted((ROOT / "tests").rglob("test_*.py")) if path.parent.name not in ("cuda", "torch"))
    return [str(path) for path in files if re.search(r"def test.*\(backend", path.read_text(encoding="utf-8"))]


def checks(sanitizer: str | None) -> list[Step]:
    """These run side by side."""
    workers = ["-n", str(min(max(2, get_num_threads() // 2), _MOST_WORKERS))] if util.find_spec("xdist") else []
    chosen = ["-k", "gpu or cuda", "tests/cuda", "--ignore", "tests/cuda/test_compile.py", *shared_tests()]
    chosen += ["tests/torch/test_cuda.py"] * (util.find_spec("torch") is not None)
    steps = [
        Step("info", [*_ACTFUSE, "info"]),
        Step("tests", [*_PYTEST, *workers, "--continue-on-collection-errors", *chosen]),
        *(Step(f"check {dtype}", [*_ACTFUSE, "check", "--require-gpu", "--dtypes", dtype]) for dtype in FLOAT_DTYPES),
        Step("every float32 input", [sys.executable, "-m", f"{__package__}.bits", "exhaustive"]),
        Step("past 2^31 elements", [sys.executable, "-m", f"{__package__}.bits", "large"]),
    ]
    for tool in _SANITIZERS if sanitizer else ():
        # CuPy probes for features by calls that may fail, and a real failure raises anyway.
        options = ["--tool", tool, "--error-exitcode", "99", *["--report-api-errors", "no"] * (tool == "memcheck")]
        steps.append(
            Step(f"compute-sanitizer {tool}", [str(sanitizer), *options, *_PYTEST, "tests/cuda/test_loops.py"])
        )
    return steps


def summary(outcomes: Sequence[Outcome]) -> str:
    rows = [[outcome.name, outcome.verdict, f"{outcome.seconds:.0f}"] for outcome in outcomes]
    tails = [
        f"The end of {outcome.name!r}:\n" + "\n".join(outcome.output.splitlines()[-_TAIL_LINES:])
        for outcome in outcomes
        if outcome.failed
    ]
    return "\n\n".join([*tails, format_table(["step", "verdict", "seconds"], rows, labels=2)]) + "\n"


def main() -> int:
    parser = argparse.ArgumentParser("python -m tools.gpu_check", description=__doc__)
    parser.add_argument("results", type=Path, help="the folder for the summary, the log and the measurements")
    results = parser.parse_args().results.resolve()
    start = time.monotonic()
    try:
        cuda.load_cupy()
    except cuda.Unavailable as error:
        print(f"gpu-check: {error}", file=sys.stderr)
        return 1
    results.mkdir(parents=True, exist_ok=True)
    sanitizer = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path="/usr/local/cuda/bin")
    outcomes = [] if sanitizer else [Outcome("compute-sanitizer", "not run: it is not installed")]

    def note(finished: Sequence[Outcome]) -> None:
        outcomes.extend(finished)
        log = "\n".join(f"===== {outcome.name}: {outcome.verdict}\n{outcome.output}" for outcome in outcomes)
        (results / "log.txt").write_text(log, encoding="utf-8")
        (results / "summary.txt").write_text(summary(outcomes), encoding="utf-8")

    alone = {**os.environ, "TEST_BACKEND": "gpu", "PYTHONUNBUFFERED": "1", "PYTHONUTF8": "1"}
    crowded = alone | {"ACTFUSE_NUM_THREADS": "2", "OMP_NUM_THREADS": "2"}
    steps = checks(sanitizer)
    with ThreadPoolExecutor(len(steps)) as pool:
        note(list(pool.map(lambda step: run(step, start + CHECKS_END, crowded), steps)))

    seconds_left = f"{start + RACE_ENDS - time.monotonic():.0f}"
    race = [sys.executable, "-m", f"{__package__}.race", str(results / "race.json"), seconds_left]
    note([run(Step("race", race), start + RACE_ENDS, alone)])
    print(f"\n{outcomes[-1].output}", flush=True)
    bench = [
        *_ACTFUSE,
        "bench",
        "--require-gpu",
        "--dtypes",
        "float32",
        "bfloat16",
        "--json",
        str(results / "bench.json"),
    ]
    bench += ["--plot", str(results / "bench.png")] * (util.find_spec("matplotlib") is not None)
    note([run(Step("bench", bench), start + ALL_ENDS, alone)])

    print(f"\n{summary(outcomes)}\nThe log and the measurements are in {results}")
    return int(any(outcome.failed for outcome in outcomes))


if __name__ == "__main__":
    sys.exit(main())
