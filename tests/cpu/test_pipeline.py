"""The software pipeline changes no bit."""

import ctypes

import numpy as np
import pytest

from actfuse._catalogue import ACTIVATIONS, THE_NINE
from actfuse_kernels.cpu import pipeline, tuned
from actfuse_kernels.cpu.phases import Cuts
from actfuse_kernels.cpu.target import MachineCode, Target
from actfuse_kernels.cpu.writer import Large
from actfuse_kernels.formulas import gated
from actfuse_kernels.graph import Operation, rarely
from actfuse_kernels.plan import SCALAR
from tests.cpu.processors import ARM, AVX2, EMERALD_RAPIDS, GENERIC, SKYLAKE, ZEN3, ZEN4, ZEN5
from tests.cpu.spans import Span, both_spans, queued_or_not, sprinkled
from tests.cpu.support import between_unreadable_pages, host_and_avx2, on_x86, placed, span_for
from tests.support import DTYPES, assert_same_bits, normal
from tools.tune import Kernel

SILU, TANH, SOFTPLUS = (ACTIVATIONS[name].formula for name in ("silu", "tanh", "softplus"))


@pytest.fixture(autouse=True)
def by_the_rule(monkeypatch):
    monkeypatch.setattr(tuned, "CUTS", {})


@host_and_avx2
@pytest.mark.parametrize("name", THE_NINE)
def test_the_nine_keep_their_bits(target, name):
    for dtype in DTYPES:
        plain, quick = both_spans(ACTIVATIONS[name].formula.plain, [dtype], target)
        x = sprinkled(200_003, dtype)
        assert_same_bits(quick(x), plain(x))


@host_and_avx2
@pytest.mark.parametrize("large", [None, Large(), Large(fetches_outputs=True)], ids=["cached", "streamed", "fetched"])
@pytest.mark.parametrize(
    ("operation", "dtypes", "default"),
    [
        (gated.swiglu.gradient(), ["float32"] * 3, True),
        (gated.geglu.gradient(), ["float64"] * 3, True),
        (gated.swiglu, ["bfloat16", "float32"], False),
        (SOFTPLUS.operation(biased=True), ["float32", SCALAR], False),
        (Operation("early", ("x",), (), lambda x: [x, x * x, x.like(2), TANH(SILU(x))]), ["float32"], True),
    ],
    ids=["swiglu backward", "geglu backward", "mixed dtypes", "scalar bias", "early outputs"],
)
@queued_or_not
def test_any_operands_keep_their_bits_in_place(target, operation, dtypes, default, large, cuts):
    cuts = cuts and cuts._replace(ends=(*cuts.ends, 1000))  # so that the last phase has no test
    plain, quick = both_spans(operation, dtypes, target, default=default, large=large, cuts=cuts)
    inputs = [0.5 if dtype == SCALAR else sprinkled(100_001, dtype, seed) for seed, dtype in enumerate(dtypes)]
    expected = plain(*inputs)
    out = [inputs[0], *map(np.empty_like, expected[1:])]
    assert_same_bits(quick(*inputs, out=out), expected)


@host_and_avx2
@pytest.mark.parametrize("stream", [False, True])
def test_a_large_call_may_have_its_outputs_at_any_distance(target, stream):
    plain, quick = both_spans(gated.swiglu.gradient(), ["float32"] * 3, target, large=Large())
    inputs = [placed(sprinkled(8192, "float32", seed), 2048) for seed in range(3)]
    memory = placed(np.empty(20_000, "float32"), 16)
    for gap in range(33):  # both can be streamed at 0, 16 and 32; on Zen 3, only at 32
        out = [memory[:8192], memory[8192 + gap :][:8192]]
        assert_same_bits(quick(*inputs, out=out, stream=stream), plain(*inputs))


@on_x86
def test_a_large_call_decides_outside_the_pipeline_whether_to_stream():
    span = span_for(SILU.plain, "float32", AVX2, Large())
    pipelines = [str(function) for function in span.module.functions if function.name.startswith("pipeline")]
    stores = [["nontemporal" in line for line in text.splitlines() if "store " in line] for text in pipelines]
    assert stores == [[False], [True]]


@host_and_avx2
@pytest.mark.parametrize("queued", range(5))
def test_any_phase_can_be_queued_wherever_a_run_starts(target, queued):
    plain, quick = both_spans(SOFTPLUS.plain, ["float32"], target, cuts=Cuts((0, 3, 12, 12, 20), queued))
    x, y = sprinkled(20_000, "float32"), np.empty(20_000, "float32")
    (expected,) = plain(x)
    for start in range(17):
        assert_same_bits(quick(x[start:], out=[y[start:]])[0], expected[start:])


@host_and_avx2
@pytest.mark.parametrize(
    "cuts",
    [None, Cuts((2, 5, 11, 14), queued=3), Cuts((2, 5, 11, 14), queued=0), Cuts((0, 5, 11, 14), queued=0)],
    ids=["no queue", "tested before a queue", "tested as it is queued", "tested after a queue"],
)
def test_a_rare_value_is_seen_in_every_position(target, cuts):
    plain, quick = both_spans(SILU.plain, ["float32"], target, cuts=cuts)
    ordinary = normal(2400, scale=1)
    for position in range(ordinary.size):
        x = ordinary.copy()
        x[position] = -100
        (expected,) = plain(x)
        assert quick(x, out=[x])[0].tobytes() == expected.tobytes(), position


@on_x86
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_zen3s_integer_test_misses_no_rare_value(monkeypatch, dtype):
    monkeypatch.setattr(Target, "is_zen3", True)
    operation = Operation("capped", ("x",), (), lambda x: [rarely(x > 9, 7, TANH(x))])
    plain, quick = both_spans(operation, [dtype], AVX2)
    x = sprinkled(50_000, dtype)
    x[1000::2000] = np.resize([np.nextafter(x.dtype.type(9), 10), 9, np.inf, -np.nan, np.nan, -10], 25)
    assert quick(x)[0][1000] == 7
    assert_same_bits(quick(x), plain(x))


@host_and_avx2
@queued_or_not
def test_it_reads_nothing_past_either_end(target, cuts):
    plain, quick = both_spans(SILU.plain, ["float32"], target, cuts=cuts)
    inside = between_unreadable_pages()
    for size in [*range(400, 640), *range(2000, 2240)]:
        for x in (inside[:size], inside[-size:]):
            assert quick(x)[0].tobytes() == plain(x)[0].tobytes()


@host_and_avx2
@queued_or_not
def test_it_runs_up_to_the_end_or_a_rare_value(target, cuts):
    frame = Kernel(SILU.plain).frame(target)
    frame.builder.ret_void()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "suits", lambda *_: True)
        phases = pipeline.phases_at(frame, pipeline.usual_path(frame), cuts) if cuts else pipeline.phases_of(frame)
    quick = pipeline.Pipeline(frame, phases, large=None)
    quick.function.linkage = ""
    code = MachineCode(quick.function, target)
    run = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 5)(code.address)
    x, y = normal(8192, scale=1), np.empty(8192, "float32")
    arguments = np.array([x.ctypes.data, y.ctypes.data, 0])
    for obstacle in (x.size, 5000):
        x[obstacle:] = -100
        assert 0 <= obstacle - run(0, arguments.ctypes.data, 0, x.size) <= quick.depth


@host_and_avx2
def test_a_rare_case_that_is_known_too_late_keeps_to_the_plain_loop(target):
    early = Operation("early", ("x",), (), lambda x: [rarely(x > 0.9, 0, TANH(x))])
    late = Operation("late", ("x",), (), lambda x: [rarely(TANH(x) > 0.9, 0, TANH(x))])
    assert Span(early, ["float32"], target, pipelined=True).has_pipeline
    assert not Span(late, ["float32"], target, pipelined=True).has_pipeline


@pytest.mark.parametrize(
    ("name", "target", "early"), [("silu", ZEN4, True), ("gelu", ZEN4, False), ("silu", AVX2, False)]
)
def test_only_a_short_formula_with_registers_to_spare_reloads_its_input_early(name, target, early):
    frame = Kernel(ACTIVATIONS[name].formula.plain).frame(target)
    (x,) = frame.arrays
    assert (x in pipeline.phases_of(frame)[-2].results) == early


def test_a_short_chain_is_not_handed_on_through_a_long_one():
    def short_chain(x):
        return x * x + 3

    operation = Operation("two chains", ("x",), (), lambda x: [short_chain(x) + TANH(x)])
    frame = Kernel(operation).frame(AVX2)
    assert all(short_chain(*frame.arrays) not in phase.results for phase in pipeline.phases_of(frame))


def test_skylake_takes_fewer_phases():
    zen4, skylake = (Kernel(SOFTPLUS.plain).frame(cpu) for cpu in (ZEN4, SKYLAKE))
    assert len(pipeline.phases_of(zen4)) > len(pipeline.phases_of(skylake)) == 3


def test_zen5_hands_on_fewer_values_in_float32():
    zen4, zen5 = (Kernel(ACTIVATIONS["gelu"].formula.plain.gradient()).frame(cpu) for cpu in (ZEN4, ZEN5))
    assert len(pipeline.phases_of(zen4)) > len(pipeline.phases_of(zen5))


def test_zen3_spills_for_a_fifth_phase_but_not_for_a_sixth():
    backward = ACTIVATIONS["silu"].formula.plain.gradient()
    assert [len(pipeline.phases_of(Kernel(backward).frame(cpu))) for cpu in (AVX2, ZEN3)] == [4, 5]


def test_only_processors_that_gain_get_it():
    assert pipeline.suits(AVX2) and pipeline.suits(ZEN4) and pipeline.suits(SKYLAKE)
    assert pipeline.suits(ZEN5)
    assert pipeline.suits(EMERALD_RAPIDS, output_count=2)
    assert not pipeline.suits(SKYLAKE, output_count=2)
    assert not pipeline.suits(ARM) and not pipeline.suits(GENERIC)
