"""The `actfuse` command."""

import argparse
import re
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from importlib import import_module, util
from pathlib import Path

from actfuse_kernels import cuda

from .._catalogue import ACTIVATIONS
from .._checks import FLOAT_DTYPES
from . import bench, check, info, output

_ALIASES = {"softrelu": "softplus", "swish": "silu"}


def main(argv: Sequence[str] | None = None) -> int:
    """Exits with 1 if a check fails or a required GPU is missing, and with 2 for bad arguments."""
    output.use_stand_ins()
    options = _parse(argv)
    try:
        cupy, absence = cuda.load_cupy(), ""
    except cuda.Unavailable as error:
        cupy, absence = None, str(error)
    if options.command == "info":
        print(info.report(cupy, absence))
        return 0
    if cupy is None:
        if options.require_gpu:
            print(f"actfuse: {absence}", file=sys.stderr)
            return 1
        print(f"No GPU, so this is the CPU's part alone. {absence}\n", file=sys.stderr)
    if options.command == "check":
        return 0 if check.run(options.functions or list(check.SUBJECTS), options.dtypes, cupy) else 1
    try:
        races = bench.run(options.functions or ["softplus"], options.dtypes, options.sizes, options.rounds, cupy)
    except MemoryError as error:
        print(f"actfuse: out of memory ({error}); pass smaller --sizes", file=sys.stderr)
        return 1
    if options.json:
        options.json.write_text(bench.as_json(races, info.record(cupy)), encoding="utf-8")
    if options.plot:
        from . import plot

        plot.draw(races, info.record(cupy), options.plot)
    return 0


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("actfuse", description="Inspect, check and time actfuse on this machine.")
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        return commands.add_parser(name, help=summary, description=summary)

    command("info", "show the back ends, vector width, threads and versions")
    checking = command("check", "measure errors against the reference, and compare the GPU's bits with the CPU's")
    timing = command("bench", "race the CPU against the GPU, and both against the naive formula and a copy")
    for own, default in ((checking, "all"), (timing, "softplus")):
        own.add_argument("functions", nargs="*", metavar="FUNCTION", help=f"default: {default}")
        own.add_argument("--dtypes", nargs="+", choices=FLOAT_DTYPES, metavar="DTYPE", help="default: all four")
        own.add_argument("--require-gpu", action="store_true", help="fail if there is no GPU")
    timing.add_argument(
        "--sizes",
        nargs="+",
        type=_size,
        default=bench.SIZES,
        metavar="N",
        help="such as 1000 or 2^28; default: 2^10 to 2^24",
    )
    timing.add_argument("--rounds", type=_rounds, default=5, metavar="N", help="turns for each contestant; default: 5")
    timing.add_argument("--json", type=_output, metavar="FILE", help="write the measurements, in a private format")
    timing.add_argument("--plot", type=_output, metavar="FILE", help="draw them, as .png, .svg or .pdf")

    options = parser.parse_args(argv)
    if options.command == "check":
        _complete(checking, options, check.SUBJECTS)
    elif options.command == "bench":
        _complete(timing, options, ACTIVATIONS)
        if options.plot and options.plot.suffix not in (".png", ".svg", ".pdf"):
            timing.error(f"--plot is {options.plot}; its name must end in .png, .svg or .pdf")
        if options.plot and not util.find_spec("matplotlib"):
            timing.error("--plot needs matplotlib: pip install matplotlib")
    return options


def _complete(parser: argparse.ArgumentParser, options: argparse.Namespace, known: Collection[str]) -> None:
    options.functions = list(dict.fromkeys(_ALIASES.get(name, name) for name in options.functions))
    if unknown := [name for name in options.functions if name not in known]:
        parser.error(f"no function is called {unknown[0]!r}; choose from {', '.join(known)}")
    usable = [dtype for dtype in FLOAT_DTYPES if dtype != "bfloat16"]
    with suppress(ImportError):
        import_module("ml_dtypes")
        usable = list(FLOAT_DTYPES)
    if "bfloat16" in (options.dtypes or ()) and "bfloat16" not in usable:
        parser.error("bfloat16 needs ml_dtypes: pip install 'actfuse[bfloat16]'")
    options.dtypes = [dtype for dtype in usable if dtype in (options.dtypes or usable)]


def _size(text: str) -> int:
    match = re.fullmatch(r"2\^([1-3]?[0-9])|([1-9][0-9]*)", text)
    if match is None:
        raise argparse.ArgumentTypeError(f"{text!r} is no size; write a count such as 1000, or a power up to 2^39")
    return 1 << int(match[1]) if match[1] else int(match[2])


def _rounds(text: str) -> int:
    if not text.isdecimal() or int(text) < 2:
        raise argparse.ArgumentTypeError(f"{text!r} must be a whole number, at least 2")
    return int(text)


def _output(text: str) -> Path:
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} must name a file in a folder that exists")
    return path
