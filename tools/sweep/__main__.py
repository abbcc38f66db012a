"""Find the largest error of each function, derivative and dtype, and compare it with its published bound.

Each result is stored as soon as it is known, and one whose formula has not changed is not measured again.
The exit status is 1 if a bound is exceeded.
"""

import argparse
import os
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from tqdm import tqdm

import actfuse
from tools.sweep import ceiling, exhaustive, record, sampled
from tools.sweep.record import Key, Result


def measure(key: Key) -> Result:
    if key.dtype == "float64":
        peak = ceiling.float64(key.case)
        worst = sampled.float64(key.case)
        return Result(worst.error, worst.x.hex(), worst.inputs, key.fingerprint(), peak.error, peak.x.hex())
    worst = exhaustive.float32(key.case) if key.dtype == "float32" else exhaustive.sixteen_bit(key.case, key.dtype)
    return Result(worst.error, worst.x.hex(), worst.inputs, key.fingerprint())


def measure_all(keys: Sequence[Key], jobs: int) -> Iterator[tuple[Key, Result]]:
    if jobs == 1:
        yield from ((key, measure(key)) for key in keys)
        return
    pool = ProcessPoolExecutor(jobs, initializer=actfuse.set_num_threads, initargs=(1,))
    try:
        pending = {pool.submit(measure, key): key for key in keys}
        yield from ((pending[done], done.result()) for done in as_completed(pending))
    finally:
        pool.shutdown(cancel_futures=True)


def exceeds(key: Key, result: Result) -> bool:
    return result.largest > key.case.bound(key.dtype)


def describe(key: Key, result: Result) -> str:
    verdict = "OVER" if exceeds(key, result) else "of"
    return (
        f"{key.case!s:<18} {key.dtype:<8} {result.error:8.3f} ULP {verdict:>4} "
        f"{key.case.bound(key.dtype):<5g} at x = {float.fromhex(result.x)!r:<24} ({result.inputs:,} inputs)"
        + ("" if result.ceiling is None else f", ceiling {result.ceiling:.2f}")
    )


def parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m tools.sweep", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="FUNCTION", help="default: all of them")
    parser.add_argument("--order", nargs="+", type=int, choices=record.ORDERS, default=record.ORDERS)
    parser.add_argument("--dtype", nargs="+", choices=record.DTYPES, default=record.DTYPES)
    parser.add_argument("--force", action="store_true", help="measure even what is up to date")
    parser.add_argument("--no-store", action="store_true", help="measure and print, and leave the file alone")
    parser.add_argument("--jobs", type=int, default=os.cpu_count() or 1, help="processes (default: one a CPU)")
    parser.add_argument("--file", type=Path, default=record.PATH, help="where the results are stored")
    options = parser.parse_args(arguments)
    if unknown := [name for name in options.names if name not in record.FUNCTIONS]:
        parser.error(f"no function {', '.join(unknown)}; choose from {', '.join(record.FUNCTIONS)}")
    if options.jobs < 1:
        parser.error(f"--jobs must be at least 1, got {options.jobs}")
    return options


def main(arguments: Sequence[str] | None = None) -> int:
    options = parse(arguments)
    names = options.names or record.FUNCTIONS
    keys = [k for k in record.KEYS if k.name in names and k.order in options.order and k.dtype in options.dtype]
    results = {} if options.no_store else record.load(options.file)
    stale = [key for key in keys if options.force or not record.is_current(key, results)]

    measured = measure_all(stale, max(1, min(options.jobs, len(stale))))
    for key, result in tqdm(measured, total=len(stale), unit="sweep", smoothing=0, disable=None):
        tqdm.write(describe(key, result))
        results[key] = result
        if not options.no_store:
            record.store(results, options.file)

    over = [key for key in keys if exceeds(key, results[key])]
    print(f"{len(stale)} measured, {len(keys) - len(stale)} up to date, {len(over)} over their bound")
    for key in over:
        print(describe(key, results[key]))
    return 1 if over else 0


if __name__ == "__main__":
    actfuse.set_num_threads(1)
    sys.exit(main())
