"""The stored cuts are current and change no bit, and the search that finds them works."""

import dataclasses
import random
import shutil
import sys
from pathlib import Path

import pytest
from llvmlite import binding

from actfuse_kernels.cpu import pipeline, tuned
from actfuse_kernels.cpu.phases import Cuts
from actfuse_kernels.cpu.target import host
from tests.cpu.processors import AVX2
from tests.cpu.spans import both_spans, sprinkled
from tests.support import DTYPES, assert_same_bits
from tools import tune

OPERATIONS = tune.operations()
SILU = OPERATIONS["silu"]
SILU_KEY = tune.Kernel(SILU).key()
STORED = [
    pytest.param(kernel, found[key], id=f"{cpu}-{label}")
    for (cpu, _), found in tuned.CUTS.items()
    for key, (label, kernel) in tune.labelled_kernels().items()
    if key in found
]


def test_no_stored_cuts_are_outdated():
    stored = Path(tuned.__file__).read_text(encoding="utf-8")
    assert stored == tune.render(tuned.CUTS), "a formula has changed: run make tune ARGS=--seconds=0"


@pytest.mark.parametrize(("kernel", "cuts"), STORED)
def test_stored_cuts_keep_the_bits(kernel, cuts):
    operation, dtype = kernel
    plain, quick = both_spans(operation, [dtype] * len(operation.operands), host(), cuts=cuts)
    inputs = [sprinkled(50_003, dtype, seed) for seed in range(len(operation.operands))]
    for scale in (1, 0.02, -0.02):  # between them, these fill every function's domain
        scaled = inputs if scale == 1 else [abs(x) * x.dtype.type(scale) for x in inputs]
        assert_same_bits(quick(*scaled), plain(*scaled))


def test_cuts_apply_only_to_the_processor_and_path_that_they_were_found_for(monkeypatch):
    def is_queued(operation, target, dtype="float32"):
        phases = pipeline.phases_of(tune.Kernel(operation, dtype).frame(target))
        return any(phase.queued for phase in phases)

    monkeypatch.setattr(tuned, "CUTS", {("haswell", 256): {SILU_KEY: Cuts((5, 11), queued=1)}})
    assert is_queued(SILU, AVX2)
    assert not is_queued(OPERATIONS["sigmoid"], AVX2)
    assert not is_queued(SILU, AVX2, "float16") and not is_queued(SILU, AVX2, "float64")
    assert not is_queued(SILU, dataclasses.replace(AVX2, cpu="znver2"))
    assert not is_queued(SILU, dataclasses.replace(AVX2, features="+avx2,+fma,+avx512f"))
    tuned.CUTS["haswell", 256] = {tune.Kernel(SILU, "float16").key(): Cuts((5, 11), queued=1)}
    assert [dtype for dtype in DTYPES if is_queued(SILU, AVX2, dtype)] == ["float16"]


def test_the_search_wanders_only_among_cuts_that_make_sense():
    cuts, dice, seen = Cuts((4, 9)), random.Random(0), set()
    for _ in range(2000):
        seen.add(cuts := tune.changed(cuts, 15, dice))
        assert list(cuts.ends) == sorted(cuts.ends) and 1 <= cuts.ends[0] <= cuts.ends[-1] <= 15
        assert cuts.queued in (None, *range(len(cuts.ends)))
    assert {len(cuts.ends) + 1 for cuts in seen} == set(range(2, tune.MOST_PHASES + 1))


def test_a_loops_length_leaves_out_labels_comments_and_other_code():
    fill = ".LBB0_1:\n\tvaddps\t%ymm0, %ymm1, %ymm1\n\tjl\t.LBB0_1\n\t.p2align\t5\n"
    main = ".LBB0_2:\n\taddq\t$8, %rax\n\t#APP\n\tjge\t.LBB0_4\n.LBB0_3:\n\ttestb\t%dl, %dl\n\tje\t.LBB0_2\n"
    assert tune.loop_length(f"f:\n\tpushq\t%rbp\n{fill}{main}.LBB0_4:\n\tretq\n") == 4


@pytest.fixture
def run_tool(monkeypatch, tmp_path):
    """Runs the command on a copy of the table, and gives what that then holds."""
    copy = Path(shutil.copy(tuned.__file__, tmp_path))
    monkeypatch.setattr(tuned, "__file__", str(copy))

    def run(table, *arguments):
        monkeypatch.setattr(tuned, "CUTS", table)
        monkeypatch.setattr(sys, "argv", ["tune", *arguments])
        tune.main()
        names = {"__package__": tuned.__package__}
        exec(copy.read_text(encoding="utf-8"), names)
        return names["CUTS"]

    return run


@pytest.mark.skipif(
    not pipeline.suits(host()) or host().cpu != binding.get_host_cpu_name(), reason="this processor cannot be tuned"
)
@pytest.mark.parametrize(
    ("winner", "dtype"), [("new", "float32"), ("new", "bfloat16"), ("stored", "float64"), ("the rule", "float32")]
)
def test_the_command_stores_the_quickest_cuts_beside_other_processors(run_tool, monkeypatch, winner, dtype):
    kernel = tune.Kernel(SILU, dtype)
    key, here, stored = kernel.key(), (host().cpu, host().register_bits), Cuts((1, 1, 13))
    path = pipeline.usual_path(kernel.frame())
    quickest = {"new": path.even_cuts(4)._replace(queued=1), "stored": stored}.get(winner)

    def made_up_seconds(candidates, rounds):
        return {cuts: 0.5 if cuts == quickest else 1 for cuts in candidates}

    monkeypatch.setattr(tune, "least_seconds", made_up_seconds)
    before = {("other", 512): {key: stored}, here: {key: stored}}
    table = run_tool(before, "silu", "relu", f"--dtype={dtype}", "--seconds=0.01")
    assert table == {("other", 512): {key: stored}} | ({here: {key: quickest}} if quickest else {})


def test_with_no_time_the_command_only_drops_outdated_cuts(run_tool):
    current = {SILU_KEY: Cuts((5, 11), queued=0)}
    table = {("other", 512): current | {"0123456789abcdef": Cuts((1, 2))}, ("bare", 256): {"00": Cuts((1, 2))}}
    assert run_tool(table, "--seconds=0") == {("other", 512): current}


@pytest.mark.parametrize(
    ("argument", "message"),
    [("silo", "no kernel is called silo"), ("--seconds=nan", "got nan"), ("silu", "unset NUMBA_CPU_NAME")],
)
def test_the_command_says_why_it_refuses(run_tool, monkeypatch, capsys, argument, message):
    monkeypatch.setattr(binding, "get_host_cpu_name", lambda: "another")
    with pytest.raises(SystemExit):
        run_tool({}, argument)
    assert message in capsys.readouterr().err
