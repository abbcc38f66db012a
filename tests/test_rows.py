"""softmax, log_softmax and logsumexp, on every back end."""

import mpmath as mp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import actfuse as af
from actfuse import reference
from actfuse.testing import ulp_error
from tests.support import assert_same_bits, broadcastable, normal, on, shapes, views

NAMES = ("softmax", "log_softmax", "logsumexp")
BOUNDS = {"float16": 0.51, "bfloat16": 0.51, "float32": 8}
INF, NAN = np.inf, np.nan

each_function = pytest.mark.parametrize("name", NAMES)


def largest_error(name, got, x, *, axis=-1, scale=1.0, where=None):
    scale = float(np.float32(scale))
    exact, floor = getattr(reference, name)(x.astype(float), axis=axis, scale=scale, where=where), 0
    if name == "logsumexp":
        top = np.max(x.astype(float), axis, where=True if where is None else where, initial=-INF)
        floor = np.where(np.isfinite(top), abs(scale * top), 0)
    return ulp_error(np.asarray(got), exact, floor=floor).max()


@st.composite
def cases(draw, dtype):
    shape = draw(shapes.filter(len))
    axis = draw(
        st.none() | st.integers(-len(shape), len(shape) - 1) | st.sets(st.integers(0, len(shape) - 1)).map(tuple)
    )
    mask = draw(st.none() | broadcastable(shape).map(lambda own: np.asarray(normal(own, seed=5) > -1)))
    return draw(views(shape, dtype)), {"axis": axis, "where": mask, "scale": draw(st.sampled_from([1.0, 0.3]))}


@each_function
@pytest.mark.parametrize("dtype", ["bfloat16", "float32"])
@given(data=st.data())
def test_any_axes_layout_and_mask_are_within_the_bound(backend, name, dtype, data):
    x, keywords = data.draw(cases(dtype))
    assert largest_error(name, on(backend, getattr(af, name), x, **keywords), x, **keywords) <= BOUNDS[dtype]


@each_function
@given(data=st.data())
def test_backward_agrees_with_the_reference(backend, name, data):
    x, keywords = data.draw(cases("float32"))
    axis, scale, kept = keywords["axis"], float(np.float32(keywords["scale"])), keywords["where"]
    p = reference.softmax(x.astype(float), axis=axis, scale=scale, where=kept)
    kept = np.broadcast_to(True if kept is None else kept, x.shape)
    if name == "logsumexp":
        dy = data.draw(views(np.shape(x.sum(axis)), "float32"))
        terms = [p * dy.reshape(x.sum(axis, keepdims=True).shape)]
        size = abs(terms[0])
    else:
        dy = data.draw(views(x.shape, "float32"))
        own = (p if name == "softmax" else kept) * dy.astype(float)
        terms = [own, -p * own.sum(axis, keepdims=True)]
        size = abs(own) + p * abs(own).sum(axis, keepdims=True)
    got = np.asarray(on(backend, getattr(af, name).backward, dy, x, **keywords))
    assert ulp_error(got, scale * sum(terms), floor=scale * size).max() <= 8
    assert not got[~kept].any()


@pytest.mark.parametrize("length", [8, 24, 64])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_one_hot_gradient_of_softmax_is_within_the_bound(length, axis):
    """It is a product of two shares, so any rounding in their total counts twice. Sharp rows round the most."""
    x, scale = normal(((1 << 21) // length, length), scale=33), float(np.float32(0.3))
    dy = normal(x.shape, seed=1) * (np.arange(length) == 0)
    p = reference.softmax(x.astype(float), scale=scale)
    exact = -scale * p * (p * dy)[:, :1]
    got = af.softmax.backward(*(a if axis else a.T.copy() for a in (dy, x)), scale=scale, axis=axis)
    assert ulp_error(got if axis else got.T, exact)[:, 1:].max() <= 8


def exact_with_size(name, x, dy, scale):
    """A row's logsumexp, or with `dy` a gradient, and the size that its error is judged against."""
    logits = np.array([mp.mpf(float(value)) * scale for value in x])
    total = mp.log(mp.fsum(map(mp.exp, logits)))
    if dy is None:
        return [total], [max(abs(total), abs(max(logits)))]
    p, dy = np.array([mp.exp(z - total) for z in logits]), dy.astype(float).astype(object)
    own = scale * (p**0 if name == "log_softmax" else p) * dy
    return (own, abs(own)) if name == "logsumexp" else (own - p * own.sum(), abs(own) + p * abs(own).sum())


HARD_ROWS = {
    "roundings peak together": [
        ("logsumexp", "f", [-0.06073978915810585, -2.42280650138855, *[-4.493057727813721] * 3], None, 1),
        (
            "logsumexp",
            "d",
            [-0.027259146483008444, -6.512416143280374, *[-13.154426296611668] * 7],
            None,
            0.5586120419650247,
        ),
        ("logsumexp", "f", [0.0030859364, -10.571938, *[-22.253155] * 3], 1.3301096, 0.74718595),
        ("log_softmax", "f", [0.010072269, -3.634149, *[-14.974001] * 3], [2.029195, 0, 0.030511975, 0, 0], 0.930111),
        ("softmax", "f", [0.0042304737, -2.7913613, *[-9.164166] * 3], [0, 1.918374, 0, 0, 0], 1.9642833),
        (
            "softmax",
            "d",
            [2.7, -1.8, 3.2, 0.5, 2, 7.8, -2.2, -1.2, -0.8, 1.7, 3.9, 0.3, 1.6, 0.6, -0.8, -0.5],
            [-0.4, 1.2, 0.7, 0.1, -0.4, 2.1, 0.3, 0, -1.5, -0.6, 0.4, -0.6, -0.1, 0.4, 1.2, 1.6],
            1,
        ),
    ],
    "terms are subnormal": [
        ("softmax", "f", [0, *[-104] * 99], [0, *[1] * 99], 1),
        ("softmax", "d", [0, *[-746] * 99], [0, *[1] * 99], 1),
        ("softmax", "f", [0, -0.105], [0, 1], 1000),
        ("log_softmax", "f", [0, -0.001], [0, 1e-42], 1000),
        ("logsumexp", "f", [0, -0.001], 1e-42, 1000),
        ("logsumexp", "d", [0, -900], 1e100, 1),
    ],
    "an intermediate overflows": [
        ("softmax", "f", [0, -10], [1e38, -3e38], 1),
        ("log_softmax", "f", [0, 1], [2e38, 2e38], 0.25),
        ("log_softmax", "d", [0] * 99, [1e307] * 99, 1),
    ],
}


@pytest.mark.parametrize("copies", [1, 16])
@pytest.mark.parametrize(
    ("name", "dtype", "x", "dy", "scale"),
    [pytest.param(*row, id=f"{kind}-{row[0]}") for kind, rows in HARD_ROWS.items() for row in rows],
)
def test_a_hard_row_is_within_the_bound_of_mpmath(backend, copies, name, dtype, x, dy, scale):
    function, x, scale = getattr(af, name), np.array(x, dtype), float(np.array(scale, dtype))
    dy = None if dy is None else np.array(dy, dtype)
    given = [np.stack([own] * copies) for own in (dy, x) if own is not None]
    got = np.ravel(on(backend, function if dy is None else function.backward, *given, scale=scale)[0])
    with mp.workdps(40):
        for value, exact, size in zip(got, *exact_with_size(name, x, dy, scale), strict=True):
            assert abs(float(value) - exact) <= 8 * float(np.spacing(np.array(float(size), dtype)))


@each_function
@pytest.mark.parametrize(
    ("shape", "axis"), [((2, 1 << 20), 1), ((1 << 17, 9), 0), ((1 << 16, 6), 1), ((333, 128), 0), ((333, 128), 1)]
)
@pytest.mark.parametrize("spread", [0, 0.01, 40])
def test_long_rows_and_many_rows_are_within_the_bound(backend, name, shape, axis, spread):
    x = normal(shape, scale=spread)
    x[0, 0] += 0.3
    assert largest_error(name, on(backend, getattr(af, name), x, axis=axis), x, axis=axis) <= 8


@each_function
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize("axis", [0, 1])
def test_every_way_to_cut_the_columns_into_steps_is_within_the_bound(name, dtype, axis):
    whole = normal((301, 128), dtype)
    whole[::50] += 100
    for x in (whole[:, :columns] for columns in range(1, 129)):
        for kept in (None, normal(x.shape, seed=5) > -1):
            got = getattr(af, name)(x, axis=axis, where=kept)
            assert largest_error(name, got, x, axis=axis, where=kept) <= BOUNDS[dtype]


@each_function
@pytest.mark.parametrize("dtype", ["float16", "float32"])
@pytest.mark.parametrize(("centre", "scale"), [(0, 7.3), (30, 1), (6000, 0.088), (-3e4, 1.7), (0, 2.0**-20)])
def test_large_logits_lose_nothing(backend, name, dtype, centre, scale):
    x = (centre + normal((40, 50), scale=min(30 / scale, 9000))).astype(dtype)
    assert largest_error(name, on(backend, getattr(af, name), x, scale=scale), x, scale=scale) <= BOUNDS[dtype]


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(("spread", "scale"), [(3, 1.0), (300, 1.0), (300, 0.7)])
def test_float64_is_within_the_bound_of_mpmath(backend, axis, spread, scale):
    x = normal((9, 70), "float64", scale=spread)
    got = {name: on(backend, getattr(af, name), x if axis else x.T.copy(), axis=axis, scale=scale) for name in NAMES}
    with mp.workdps(700):
        for index, row in enumerate(x):
            logits = [mp.mpf(value) * scale for value in row]
            total = mp.log(mp.fsum(map(mp.exp, logits)))
            pick = (index, ...) if axis else (..., index)
            checks = [(got["logsumexp"][index], total, max(logits))]
            checks += [(value, z - total, 0) for value, z in zip(got["log_softmax"][pick], logits, strict=True)]
            checks += [(value, mp.exp(z - total), 0) for value, z in zip(got["softmax"][pick], logits, strict=True)]
            for value, exact, floor in checks:
                assert abs(float(value) - exact) <= 8 * float(np.spacing(float(max(abs(exact), abs(floor)))))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scale", [1.0, 2.0])
@pytest.mark.parametrize(
    ("row", "kept", "softmax", "log_softmax", "logsumexp"),
    [
        ([NAN, 0, INF], [0, 1, 0], [0, 1, 0], [-INF, 0, -INF], 0),
        ([1, 2, NAN], [0, 0, 0], [0, 0, 0], [-INF] * 3, -INF),
        ([-INF, 0, -INF], [1, 1, 1], [0, 1, 0], [-INF, 0, -INF], 0),
        ([-INF, -INF, 0], [1, 1, 0], [NAN, NAN, 0], [NAN, NAN, -INF], -INF),
        ([INF, 1, INF], [1, 1, 1], [NAN] * 3, [NAN] * 3, INF),
        ([INF, 1, NAN], [1, 1, 1], [NAN] * 3, [NAN] * 3, NAN),
        ([NAN, -INF, 1], [1, 1, 0], [NAN, NAN, 0], [NAN, NAN, -INF], NAN),
    ],
)
def test_masks_infinities_and_nan(backend, dtype, scale, row, kept, softmax, log_softmax, logsumexp):
    x, where = np.array(row, dtype), np.array(kept, bool)
    for name, expected in zip(NAMES, (softmax, log_softmax, logsumexp), strict=True):
        np.testing.assert_array_equal(on(backend, getattr(af, name), x, where=where, scale=scale), expected)
        dy = np.where(where, 1, NAN).astype(dtype) if name != "logsumexp" else np.ones((), dtype)
        assert not on(backend, getattr(af, name).backward, dy, x, where=where, scale=scale)[~where].any()


@each_function
@pytest.mark.parametrize(
    ("top", "gap", "dy", "scale"),
    [(0, 100, 1, 2.0**20), (0, 100, 65536, 1), (0, 100, 1e6, 1000), *((top, 125, 2.0**60, 1) for top in (-10, 0, 30))],
)
def test_a_share_in_or_below_the_subnormals_keeps_its_bits_in_a_gradient(backend, name, top, gap, dy, scale):
    x = np.array([top, top - gap / scale], "float32")
    given = {"softmax": [0, dy], "log_softmax": [-dy, 0], "logsumexp": dy}[name]
    got = on(backend, getattr(af, name).backward, np.array(given, "float32"), x, scale=scale)
    assert ulp_error(got[1:], np.exp(scale * (x[1:].astype(float) - top)) * dy * scale) <= 8


def test_subnormal_logits_count_under_a_huge_scale(backend):
    x = np.array([3, 1], "float32") * np.float32(2.0**-149)
    assert largest_error("log_softmax", on(backend, af.log_softmax, x, scale=3e38), x, scale=3e38) <= 8


def test_a_difference_that_overflows_is_no_false_infinity(backend):
    x = np.array([3e38, -3e38], "float32")
    np.testing.assert_array_equal(on(backend, af.log_softmax, x, scale=0.25), [0, -x[0] / 2])


def test_a_top_that_overflows_when_scaled_is_no_masked_row(backend):
    x = np.array([-3e38, -3.1e38], "float32")
    np.testing.assert_array_equal(on(backend, af.softmax, x, scale=4), [1, 0])


def test_empty_rows(backend):
    x = np.zeros((3, 0), "float32")
    assert on(backend, af.softmax, x).shape == (3, 0)
    assert on(backend, af.logsumexp, x, axis=0).shape == (0,)
    assert_same_bits(on(backend, af.logsumexp, x, keepdims=True), np.full((3, 1), -INF, "float32"))


@pytest.mark.parametrize(("width", "axis"), [(300, 0), (300, 1), (3, 1), (49, 1), (10, 0)])
@pytest.mark.parametrize("name", NAMES[:2])
def test_out_may_be_an_input_or_overlap_one(backend, name, width, axis):
    function, x, dy = getattr(af, name), normal((40, width)), normal((40, width), seed=1)
    forward, gradient = on(backend, function, x, axis=axis), on(backend, function.backward, dy, x, axis=axis)
    (same,) = backend.put(x.copy())
    assert_same_bits(backend.get(function(same, axis=axis, out=same)), forward)
    memory = np.concatenate([x, x])
    source, target = backend.put(memory[:40], memory[1:41])
    assert_same_bits(backend.get(function(source, axis=axis, out=target)), forward)
    for which in (0, 1):
        operands = backend.put(dy.copy(), x.copy())
        assert_same_bits(backend.get(function.backward(*operands, axis=axis, out=operands[which])), gradient)


@pytest.mark.parametrize(("shape", "axis"), [((40, 300), 0), ((300, 3), 1)])
def test_logsumexp_may_write_into_its_own_input(backend, shape, axis):
    x = normal(shape)
    expected = on(backend, af.logsumexp, x, axis=axis)
    whole, first = backend.put(x, np.moveaxis(x, axis, 0)[0])
    assert_same_bits(backend.get(af.logsumexp(whole, axis=axis, out=first)), expected)


@each_function
@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "keywords", [{}, {"scale": 1.3, "where": normal((700, 700), seed=3) > -3}], ids=["plain", "masked"]
)
def test_a_row_is_the_same_whatever_the_other_rows_and_the_last_call_held(name, dtype, axis, keywords):
    """The CPU gambles on usual logits, a block of rows at a time, unless it has just lost."""
    function, near = getattr(af, name), normal((700, 700), dtype)
    far = near + np.expand_dims(np.resize([-900, 900, 2e4, -30], 700), axis).astype(dtype)
    expected_near, expected_far = (function(x, axis=axis, **keywords) for x in (near, far))
    for share in (0, 0.01, 0.5, 0.01, 0):
        is_far = np.expand_dims(np.random.default_rng(0).random(700) < share, axis)
        got = function(np.where(is_far, far, near), axis=axis, **keywords)
        is_far = is_far.ravel() if name == "logsumexp" else is_far
        assert_same_bits(got, np.where(is_far, expected_far, expected_near))


@pytest.mark.parametrize("function", [af.softmax, af.log_softmax])
@pytest.mark.parametrize("axis", [0, 1])
def test_far_logits_survive_working_in_place(function, axis):
    x = normal((300, 300))
    for logits in (x, x + 100, x, x - 100):
        same = logits.copy()
        assert_same_bits(function(same, axis=axis, out=same), function(logits, axis=axis))


@each_function
@pytest.mark.parametrize("axis", [0, 1])
def test_every_top_keeps_its_subnormal_shares(backend, name, axis):
    tops, gaps = np.arange(-180, 70, 0.0625), np.r_[0, 0, np.linspace(80, 106, 62)]
    x = np.subtract.outer(tops, gaps).astype("float32")
    x = x if axis else x.T.copy()
    assert largest_error(name, on(backend, getattr(af, name), x, axis=axis), x, axis=axis) <= 8


@pytest.mark.parametrize(("dtype", "highest"), [("float32", 40), ("float64", 640)])
def test_a_lone_entry_gets_exactly_one(backend, dtype, highest):
    x = np.c_[np.linspace(-15, highest, 5000), np.full(5000, -INF)].astype(dtype)
    assert (on(backend, af.softmax, x) == [1, 0]).all()


@each_function
@pytest.mark.parametrize(("shape", "axis"), [*(((600, 1401), axis) for axis in (0, 1, None)), ((50_001, 5), 1)])
def test_the_thread_count_changes_no_bit(set_threads, name, shape, axis):
    x, results = normal(shape), []
    for count in (1, 2, 5):
        set_threads(count)
        y = getattr(af, name)(x, axis=axis)
        results.append((y, getattr(af, name).backward(y, x, axis=axis)))
    for y, dx in results[1:]:
        assert_same_bits(y, results[0][0])
        assert_same_bits(dx, results[0][1])


def test_a_whole_reduction_is_a_scalar_and_keepdims_keeps_axes():
    x = normal((2, 3, 4))
    assert type(af.logsumexp(x, axis=None)) is np.float32
    assert af.logsumexp(x, axis=(0, 2), keepdims=True).shape == (1, 3, 1)
    dy = normal((1, 3, 1))
    assert_same_bits(af.logsumexp.backward(dy, x, axis=(0, 2), keepdims=True), dy * af.softmax(x, axis=(0, 2)))
    assert (af.softmax(2.0, axis=None), af.logsumexp([3], where=False)) == (1, -INF)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"axis": 2}, ValueError, "axis 2 is out of bounds"),
        ({"axis": (0, -2)}, ValueError, "repeated axis"),
        ({"axis": 1.0}, TypeError, "axis is of type float"),
        ({"scale": 0}, ValueError, "scale is 0.0; it must be above 0"),
        ({"where": np.zeros(3)}, TypeError, "where has dtype float64; it must be bool"),
        ({"where": np.ones((4, 2, 3), bool)}, ValueError, r"where has shape \(4, 2, 3\)"),
    ],
)
def test_bad_arguments_are_named(keywords, error, message):
    x = np.ones((2, 3))
    with pytest.raises(error, match=message):
        af.softmax(x, **keywords)
    with pytest.raises(error, match=message):
        af.softmax.backward(x, x, **keywords)
