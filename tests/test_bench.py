"""The benchmark's logic. Nothing here judges a time, or needs a peer other than NumPy and SciPy."""

import math
import os
import subprocess
import sys

import numpy as np
import pytest

from actfuse._catalogue import ACTIVATIONS, THE_NINE
from bench import cases, launch, peers, report, worker
from bench.__main__ import is_complete, measure, parse, write
from bench.peers import JAX, NUMPY, TORCH, Contestant
from bench.results import ACTFUSE, NUMPY_COPY, TORCH_COPY, Measurement, Result, Row, copies, load, speed_up
from bench.suites import SUITES
from bench.targets import Target


def row(others, function="silu", variant="2^16", threads=1):
    """A race in which actfuse took one second."""
    seconds = {ACTFUSE: 1.0, **others}
    return Row(function, variant, threads, {who: Measurement(time) for who, time in seconds.items()})


def test_ratios_are_to_the_fastest_peer_and_the_fastest_copy():
    race = row({TORCH: 4.0, JAX: 3.0, NUMPY_COPY: 0.5, TORCH_COPY: 0.25})
    assert (speed_up(race), copies(race)) == (3, 4)
    assert speed_up(row({NUMPY_COPY: 0.5})) is None


def test_a_target_is_judged_by_its_worst_row():
    rows = [row({TORCH: 8.0}), row({TORCH: 0.5}, "tanh")]
    slowest = Target("", speed_up, at_least=1).judge(rows)
    assert (slowest.met, slowest.worst, slowest.where) == (False, 0.5, "tanh, 2^16, 1 thread")
    assert Target("", speed_up, at_least=0.5).judge(rows).met
    assert Target("", speed_up, at_most=8).judge(rows).met
    assert not Target("", speed_up, at_most=7).judge(rows).met


def test_a_good_mean_on_one_thread_does_not_hide_a_bad_one_on_two():
    rows = [row({TORCH: 100.0}), row({TORCH: 8.0}, threads=2), row({TORCH: 0.5}, "tanh", threads=2)]
    verdict = Target("", speed_up, at_least=3, mean=True).judge(rows)
    assert (verdict.met, verdict.worst, verdict.where) == (False, pytest.approx(2), "2^16, 2 threads")


@pytest.mark.parametrize(("copy", "met"), [(0.9, True), (0.5, False)])
def test_a_loss_in_the_catalogue_is_excused_only_near_a_copy(copy, met):
    rows = [row({TORCH: 2.0, NUMPY_COPY: 0.9}), row({TORCH: 0.95, NUMPY_COPY: copy}, "relu")]
    assert SUITES["catalogue"].targets[0].judge(rows).met is met


def test_a_partial_run_says_so_and_an_unmeasured_target_is_not_met():
    rows = [row({TORCH: 2.0})]
    table = report.targets_table({"nine": Result(rows, {}, is_complete("nine", rows))})
    verdicts = [line.split("|")[-2].strip() for line in table.splitlines()[2:]]
    assert verdicts == ["**missed** (partial run)", "met (partial run)", "not measured"]
    assert is_complete("nine", [row({}, f, v, t) for f in THE_NINE for v in ("2^16", "2^20") for t in (1, 2)])


def test_the_table_shows_errors_page_faults_noise_and_the_geometric_mean():
    measurements = {ACTFUSE: Measurement(1e-3, ulp=0.9), TORCH: Measurement(8e-3, 0.5, 8193, 2e6)}
    table = report.times_table(SUITES["nine"], [Row("gelu", "2^16", 1, measurements), row({TORCH: 2.0})])
    gelu, _, mean = ([cell.strip() for cell in line.split("|")[4:-1]] for line in table.splitlines()[2:])
    assert gelu == ["8.00", "1 ms (0.90)", "~8 ms, 8,193 faults (2e+06)"]
    assert mean[0] == "4.00"


def test_a_run_replaces_only_its_own_suites_and_each_keeps_its_machine(tmp_path):
    store = tmp_path / "results.json"
    wrong = Row("silu", "2^16", 1, {ACTFUSE: Measurement(1.0), TORCH: Measurement(2.0, ulp=math.inf)})
    old, new = Result([wrong], {"CPU": "old"}, True), Result([row({TORCH: 3.0})], {"CPU": "new"}, True)
    write({"float16": old, "float64": old}, store, tmp_path)
    write({"float16": new}, store, tmp_path)
    assert load(store) == {"float16": new, "float64": old}
    page = (tmp_path / "performance.md").read_text(encoding="utf-8")
    assert page.index("For float64") < page.index("| old") < page.index("For float16") < page.index("| new")


def test_each_race_keeps_its_own_median_run_and_its_range(monkeypatch, tmp_path):
    peer_times = {"silu": iter([9.0, 2.0, 3.0]), "gelu": iter([5.0, 4.0, 6.0]), "tanh": iter([1.0, None, 1.0])}

    def run(job, rounds):
        for case in job.cases:
            time = next(peer_times[case.function])
            yield case, row({TORCH: time}, case.function) if time else "it failed"

    monkeypatch.setattr(launch, "run", run)
    job = launch.Job(1, {}, [launch.CaseName("float16", function, "2^16") for function in peer_times])
    results, failures = measure([job], rounds=2, runs=3)
    rows = results["float16"].rows
    assert ([(speed_up(race), race.runs) for race in rows], failures) == ([(3, (2, 3, 9)), (5, (4, 5, 6))], 1)

    header, _, silu, _, mean = report.times_table(SUITES["float16"], rows).splitlines()
    cells = [[cell.strip() for cell in line.split("|")[4:6]] for line in (header, silu, mean)]
    assert cells == [["speed-up", "range"], ["3.00", "2.00–9.00"], ["3.87", ""]]
    write(results, tmp_path / "results.json", tmp_path)
    assert load(tmp_path / "results.json") == results


def test_suites_share_a_process_only_with_the_same_threads_and_environment():
    jobs = launch.plan(["nine", "values", "fused", "fused-huge-pages"], [1, 2], only=["silu", "swiglu"])
    assert [(job.threads, {case.suite for case in job.cases}) for job in jobs] == [
        (1, {"nine", "values"}),
        (1, {"fused"}),
        (1, {"fused-huge-pages"}),
        (2, {"nine"}),
        (2, {"fused"}),
        (2, {"fused-huge-pages"}),
    ]
    assert {case.function for job in jobs for case in job.cases} == {"silu", "swiglu"}


def test_the_callers_settings_do_not_leak_into_a_suite(monkeypatch):
    monkeypatch.setenv("THP_MEM_ALLOC_ENABLE", "1")
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    environment = launch.environment_of(launch.plan(["fused"], [2])[0])
    assert "THP_MEM_ALLOC_ENABLE" not in environment
    assert environment["OMP_NUM_THREADS"] == environment["ACTFUSE_NUM_THREADS"] == "2"


def test_every_activation_is_raced():
    assert {*SUITES["nine"].functions, *SUITES["catalogue"].functions} == set(ACTIVATIONS)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("ten", "no suite is called 'ten'"),
        ("nine --only swiglu", "no function 'swiglu'"),
        ("--threads 0", "--threads must be"),
        ("--threads 100000", "--threads must be"),
        ("--runs 2", "--runs must be odd"),
        ("--runs -1", "--runs must be odd and positive"),
        ("threads --threads 1", "no case"),
        ("--publish --quick", "whole suites"),
        ("--publish --only silu", "whole suites"),
    ],
)
def test_bad_arguments_are_refused_by_name(capsys, arguments, cause):
    with pytest.raises(SystemExit):
        parse(arguments.split())
    assert cause in capsys.readouterr().err


def test_inputs_start_on_a_cache_line():
    for size in range(1, 9):
        copy = cases.aligned(np.arange(size), "float16")
        assert (copy.ctypes.data % 64, copy.dtype, copy.tolist()) == (0, np.float16, list(range(size)))


def test_an_output_lies_on_a_cache_line_whose_address_ends_unlike_the_inputs():
    x = cases.normal(100)
    out = cases.apart_from(x)
    assert (out.shape, out.dtype, (out.ctypes.data - x.ctypes.data) % 4096) == (x.shape, x.dtype, 2048)


def test_a_peer_without_the_function_stays_out_of_the_race():
    assert list(peers.contestants("tanh", cases.normal(8), [NUMPY])) == [NUMPY]
    assert peers.contestants("mish", cases.normal(8), [NUMPY]) == {}


def test_a_contestant_gets_its_error_and_one_with_another_function_is_refused():
    case = cases.Case({}, exact=np.ones(4))
    three_ulp_off = Contestant(lambda: np.float32([1, 1, 1 + 3 * 2.0**-23, 1]))
    assert worker.largest_error(TORCH, three_ulp_off, case) == 3
    for wrong in (0.9, np.nan):
        with pytest.raises(ValueError, match="PyTorch computes something else"):
            worker.largest_error(TORCH, Contestant(lambda wrong=wrong: np.full(4, wrong, np.float32)), case)


@pytest.fixture
def same_imports_in_children(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))


@pytest.mark.usefixtures("same_imports_in_children")
def test_a_worker_reports_a_failed_case_and_goes_on():
    job = launch.Job(1, {}, [launch.CaseName("values", function, "huge") for function in ("absent", "silu")])
    cpus = launch.usable_cpus()
    (_, failure), (_, race) = launch.run(job, rounds=2)
    assert "KeyError: 'absent'" in failure
    assert (race.function, race.threads, set(race.measurements)) == ("silu", 1, {ACTFUSE, "baseline"})
    assert launch.usable_cpus() == cpus


@pytest.mark.usefixtures("same_imports_in_children")
def test_the_harness_imports_no_optional_library_until_it_is_needed():
    program = "import sys, bench.__main__, bench.worker; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert not {"torch", "jax", "onnxruntime", "matplotlib", "tqdm"} & set(modules)
