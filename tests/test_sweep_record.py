"""The stored sweep is complete and current, and the sweep finds the errors that it claims to."""

import dataclasses

import numpy as np
import pytest

from actfuse._accuracy import Case
from actfuse._catalogue import ACTIVATIONS
from tools import accuracy_page
from tools.sweep import __main__ as command
from tools.sweep import ceiling, exhaustive, record, roundings, sampled

RESULTS = record.load()
LEAST_INPUTS = {"float16": 2**16, "bfloat16": 2**16, "float32": 2**32, "float64": 20_000}
every_function = pytest.mark.parametrize("name", record.FUNCTIONS)


def keys_of(name):
    return [key for key in record.KEYS if key.name == name]


@every_function
def test_each_formula_is_the_one_that_was_swept(name):
    stale = [key for key in keys_of(name) if not record.is_current(key, RESULTS)]
    assert not stale, "run `make sweep`"


@every_function
def test_the_stored_errors_replay_and_keep_their_bounds(name):
    for key in keys_of(name):
        result = RESULTS[key]
        x = np.array([float.fromhex(result.x)], record.DTYPES[key.dtype])
        assert key.case.errors(x)[0] == pytest.approx(result.error, abs=1e-4), key
        assert result.error <= key.case.bound(key.dtype), key
        assert result.inputs >= LEAST_INPUTS[key.dtype], key


@every_function
def test_the_stored_ceilings_replay_and_lie_between_the_sample_and_the_bound(name):
    for key in (key for key in keys_of(name) if key.dtype == "float64"):
        result = RESULTS[key]
        assert result.error - 0.005 <= result.ceiling <= key.case.bound(key.dtype), key
        if roundings.IS_WIDE_ENOUGH:
            (replayed,) = ceiling.at(key.case, np.array([float.fromhex(result.ceiling_x)]))
            assert replayed == pytest.approx(result.ceiling, abs=0.01), key


def test_the_accuracy_page_shows_the_stored_results():
    page = accuracy_page.PAGE.read_text(encoding="utf-8")
    assert accuracy_page.results_section(RESULTS) in page, "run `python -m tools.accuracy_page`"


def block_of(x):
    return int(np.float32(x).view(np.uint32)) // exhaustive.BLOCK


@dataclasses.dataclass(frozen=True)
class Faulty(Case):
    """A kernel that is wrong at a single input, or in a band of inputs."""

    band: tuple = ()
    fault: object = None

    def run(self, x, out=None):
        got = super().run(x, out)
        hit = (x >= self.band[0]) & (x <= self.band[1])
        got[hit] = self.fault(got[hit])
        return got


def ten_ulp_off(got):
    return (got.view(f"u{got.itemsize}") + 10).view(got.dtype)


@pytest.mark.parametrize(
    ("name", "x", "fault"),
    [
        ("softplus", 0.7, ten_ulp_off),
        ("softplus", -95.1, ten_ulp_off),
        ("softplus", -1e30, ten_ulp_off),
        ("softplus", 1e-42, ten_ulp_off),
        ("softplus", 3.0, lambda got: np.nan),
        ("softplus", 3e38, lambda got: np.inf),
        ("softplus", np.inf, lambda got: np.nan),
        ("gelu", -12.3, ten_ulp_off),
        ("hard_shrink", 0.5, lambda got: 0.5),
        ("logit", 2.5, lambda got: 0),
        ("relu_squared", 1e30, lambda got: np.nan),
    ],
)
def test_one_wrong_float32_result_among_millions_is_found(name, x, fault, monkeypatch):
    monkeypatch.setattr(exhaustive, "AUDITED", 1)
    x = np.float32(x)
    blocks = range(max(block_of(x) - 100, 0), block_of(x) + 201)
    worst = exhaustive.float32(Faulty(ACTIVATIONS[name], band=(x, x), fault=fault), blocks)
    assert worst.x == x
    assert worst.error > 5
    assert worst.inputs == len(blocks) * exhaustive.BLOCK


@every_function
def test_a_blocks_ceiling_is_never_below_its_error(name):
    points = [1e-41, 1e-20, 0.01, 0.5, 0.693, 1, 1.3, 3, 6, 9.9, 13.5, 88, 1e10]
    for order in record.FUNCTIONS[name]:
        case = record.Key(name, order, "float32").case
        for block in (block_of(sign * x) for x in points for sign in (1, -1)):
            (ceiling,) = exhaustive.ceilings(case, range(block, block + 1))
            assert case.errors(exhaustive.inputs_of(block)).max() <= ceiling + 1e-5


def test_the_float64_search_finds_a_narrow_band_of_wrong_results():
    band = (-2.7001, -2.6999)
    worst = sampled.float64(Faulty(ACTIVATIONS["relu"], band=band, fault=ten_ulp_off))
    assert band[0] <= worst.x <= band[1]
    assert worst.error == 10


def test_the_command_stores_resumes_and_redoes_only_what_changed(tmp_path, capsys):
    path = tmp_path / "results.json"

    def run(*more):
        status = command.main(["relu", "--dtype", "float16", "--jobs", "1", "--file", str(path), *more])
        return status, capsys.readouterr().out

    def edit(**changes):
        results, key = record.load(path), record.Key("relu", 0, "float16")
        record.store(results | {key: dataclasses.replace(results[key], **changes)}, path)

    assert "3 measured, 0 up to date" in run("--no-store")[1]
    assert not path.exists()
    assert "1 measured, 0 up to date" in run("--order", "0")[1]
    assert "2 measured, 1 up to date" in run()[1]
    edit(error=1.0)
    assert run()[0] == 1
    edit(error=0.0, ceiling=1.0)
    assert run()[0] == 1
    edit(fingerprint="another graph")
    status, output = run()
    assert status == 0
    assert "1 measured, 2 up to date, 0 over their bound" in output
