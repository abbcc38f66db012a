"""The `actfuse` command and `cuda_source` on a machine without a GPU. tests/cuda has the GPU's part."""

import io
import json
import pickle
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import actfuse as af
from actfuse import reference
from actfuse._catalogue import ACTIVATIONS
from actfuse._cli import bench, check, main
from actfuse._timing import Timing
from actfuse_kernels import cuda
from tests.support import normal, run_python


@pytest.fixture(autouse=True)
def _without_cupy(monkeypatch):
    monkeypatch.setattr(cuda, "load_cupy", cuda.driver.load_cupy.__wrapped__)
    monkeypatch.setitem(sys.modules, "cupy", None)


def test_info_shows_the_cpu_and_how_to_get_the_gpu(capsys, set_threads):
    set_threads(3)
    assert main(["info"]) == 0
    facts = {line.split("  ")[0]: line.split("  ")[-1].strip() for line in capsys.readouterr().out.splitlines()}
    assert (facts["threads"], facts["numpy"]) == ("3", np.__version__)
    assert "-bit vectors" in facts["CPU back end"]
    assert "CuPy is not installed: pip install 'actfuse[cuda13]'" in facts["GPU back end"]


def test_a_missing_driver_and_a_broken_cupy_are_named(monkeypatch, tmp_path):
    def no_driver():
        raise RuntimeError("cudaErrorInsufficientDriver")

    monkeypatch.setitem(
        sys.modules, "cupy", SimpleNamespace(cuda=SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=no_driver)))
    )
    with pytest.raises(cuda.Unavailable, match=r"no GPU \(cudaErrorInsufficientDriver\).*driver"):
        cuda.load_cupy()
    (tmp_path / "cupy.py").write_text("raise OSError('libcudart.so is missing')")
    monkeypatch.syspath_prepend(tmp_path)
    del sys.modules["cupy"]
    with pytest.raises(cuda.Unavailable, match=r"does not load \(libcudart.so is missing\): pip install"):
        cuda.load_cupy()


@pytest.mark.parametrize("command", ["check", "bench"])
def test_a_required_gpu_that_is_missing_fails(capsys, command):
    assert main([command, "--require-gpu"]) == 1
    assert "pip install" in capsys.readouterr().err


def test_check_passes_and_says_in_a_line_that_there_is_no_gpu(capsys):
    assert main(["check", "gelu_tanh", "swiglu", "logsumexp"]) == 0
    output, notes = capsys.readouterr()
    assert notes.strip().startswith("No GPU") and "\n" not in notes.strip()
    assert output.endswith("All checks passed.\n")
    assert [len(line.split()) for line in output.splitlines()[2:6]] == [5, 13, 5, 8]


def test_check_fails_when_a_result_is_wrong_and_names_the_input(monkeypatch, capsys):
    monkeypatch.setattr(reference, "relu", lambda x, order: np.where(x == 3, 4, ACTIVATIONS["relu"].function(x)))
    assert main(["check", "relu", "sigmoid", "--dtypes", "float16"]) == 1
    output = capsys.readouterr().out
    assert "FAILED: relu in float16 on the CPU: 256 ULP at x = 3.0" in output
    assert "\nsigmoid " in output and "FAILED: sigmoid" not in output


@pytest.mark.parametrize(
    ("encoding", "slope", "micro"), [("utf-8", "′", "µ"), ("cp1252", "'", "µ"), ("ascii", "'", "u")]
)
def test_reports_suit_the_outputs_encoding(monkeypatch, encoding, slope, micro):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    monkeypatch.setattr(reference, "relu", lambda x, order: np.full_like(x, 4))
    monkeypatch.setattr(bench.Race, "seconds", lambda *_: 2e-6)
    assert main(["check", "relu", "--dtypes", "float16"]) == 1
    assert main(["bench", "--dtypes", "float32", "--sizes", "8", "--rounds", "2"]) == 0
    output = sys.stdout.buffer.getvalue().decode(encoding)
    assert f"FAILED: relu{slope} in" in output and f" 2 {micro}s" in output


def test_check_knows_every_function():
    functions = {getattr(af, name) for name in af.__all__ if hasattr(getattr(af, name), "backward")}
    assert {function.__name__ for function in functions} <= set(check.SUBJECTS)


def test_bench_does_the_cpus_part(tmp_path, capsys):
    path = tmp_path / "bench.json"
    arguments = ["silu", "softcap", "--dtypes", "float32", "--sizes", "2^8", "100", "--rounds", "2"]
    assert main(["bench", *arguments, "--json", str(path)]) == 0
    output = capsys.readouterr().out
    assert "GB/s" in output and "GPU" not in output
    silu, softcap = (table["races"] for table in json.loads(path.read_text())["tables"])
    assert [race["size"] for race in silu] == [100, 256]
    assert set(silu[0]["timings"]) - set(softcap[0]["timings"]) == {bench.NUMPY}


@pytest.mark.parametrize("name", bench.NAIVE)
def test_a_naive_formula_computes_the_same_function(name):
    x, entry = normal(99, "float64", scale=1), ACTIVATIONS[name]
    np.testing.assert_allclose(bench.NAIVE[name](x, bench._UFUNCS), entry.function(x, **entry.options), rtol=1e-9)


@pytest.mark.parametrize(("gpu_seconds", "size"), [((9, 0.5, 0.1), 20), ((0.5, 9, 0.1), 30), ((0.5, 0.5, 9), None)])
def test_the_gpu_pays_from_where_it_keeps_winning(gpu_seconds, size):
    races = [
        bench.Race("silu", "float32", count, {bench.CPU: Timing(1, 0, 0), bench.GPU: Timing(seconds, 0, 0)})
        for count, seconds in zip((10, 20, 30), gpu_seconds, strict=True)
    ]
    assert bench.pays_from(races, bench.GPU) == size
    assert races[0].gigabytes_a_second(bench.CPU) == pytest.approx(80e-9, abs=0)


def test_a_function_may_go_by_its_other_name(capsys):
    assert main(["check", "silu", "softplus", "--dtypes", "float16"]) == 0
    expected = capsys.readouterr().out
    assert main(["check", "swish", "softrelu", "silu", "--dtypes", "float16"]) == 0
    assert capsys.readouterr().out == expected


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("", "required"),
        ("check sillu", "no function is called 'sillu'"),
        ("bench --dtypes int8", "invalid choice: 'int8'"),
        ("bench --sizes 0", "'0' is no size"),
        ("bench --rounds 1", "at least 2"),
        ("bench --json missing/a.json", "a folder that exists"),
        ("bench --plot a.txt", "must end in .png"),
    ],
)
def test_bad_arguments_are_named(capsys, arguments, cause):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    assert cause in capsys.readouterr().err


def test_the_package_runs_as_the_command_and_only_that_imports_cupy():
    script = """
        import runpy, sys, actfuse
        assert "__global__" in actfuse.silu.cuda_source("bfloat16") and "cupy" not in sys.modules
        sys.argv = ["actfuse", "--help"]
        runpy.run_module("actfuse", run_name="__main__")
    """
    assert run_python(script).startswith("usage: actfuse")


def test_cuda_source_takes_a_dtype_and_the_functions_form():
    assert af.silu.cuda_source(np.float32).startswith("// silu for contiguous float32: x0 is x, x1 is beta.\n")
    assert af.geglu.cuda_source("float16", approximate="tanh").startswith("// geglu_tanh for")
    assert pickle.loads(pickle.dumps(af.softmax.cuda_source)) is af.softmax.cuda_source
    for dtype in ("int32", "flaot32", None):
        with pytest.raises(TypeError, match=f"dtype is {dtype!r}; it must be one of float16"):
            af.silu.cuda_source(dtype)
    with pytest.raises(TypeError, match="unexpected keyword argument 'beta'"):
        af.silu.cuda_source("float32", beta=2)
