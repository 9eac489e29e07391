"""Random programs agree in every mode with their graph as written. `make fuzz` runs many more."""

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph import vectorize_graph
from tensorlib.native import pieces, schedule, threads
from tensorlib.ops import scalar
from tensorlib.rewrite import program
from tensorlib.rewrite.rules import RuleSet, rule
from tests.fuzz.checks import check_batching, check_gradient, check_values
from tests.fuzz.programs import programs
from tests.fuzz.run import run_program
from tests.support import MODES

seeded = settings(
    max_examples=25,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=HealthCheck,
)


@seeded
@given(programs(smooth=False))
def test_values_dtypes_and_errors(program):
    check_values(program, MODES)


@seeded
@given(programs(smooth=True))
def test_gradients(program):
    check_gradient(program, MODES)


@seeded
@given(programs(smooth=True))
def test_batching(program):
    check_batching(program, MODES)


def test_a_batched_scan_of_no_steps_keeps_its_batch(mode):
    x, rate, rates = pt.dvector("x"), pt.dscalar("rate"), pt.dvector("rates")
    rows = tl.scan(lambda value: value * rate, x, return_updates=False)
    function = tl.function([x, rates], vectorize_graph(rows, {rate: rates}), mode=mode)
    assert function([], [1.0, 2.0, 3.0]).shape == (3, 0)


def test_a_batched_scan_of_no_steps_keeps_the_shape_of_its_state(mode):
    x, start, starts = pt.dmatrix("x"), pt.dvector("start"), pt.dmatrix("starts")
    rate, rates = pt.dscalar("rate"), pt.dvector("rates")
    rows = tl.scan(lambda row, state: row + rate * state, x, start, return_updates=False)
    batched = vectorize_graph(rows, {start: starts, rate: rates})
    function = tl.function([x, starts, rates], batched, mode=mode)
    assert function(np.ones((0, 8)), np.ones((3, 8)), np.ones(3)).shape == (3, 0, 8)


def test_the_gradient_of_branches_with_different_static_lengths(mode):
    flag, long, short = pt.scalar(dtype="bool"), pt.tensor(shape=(3, 3)), pt.tensor(shape=(2,))
    chosen = tl.ifelse(flag, (long @ long)[0], short)
    cost = (pt.stack([chosen, short]) @ np.array([1.0, 2.0])).sum()
    function = tl.function([flag, long, short], tl.grad(cost, [long, short]), mode=mode)
    unused, used = function(False, np.eye(3), np.ones(2))
    assert (unused.tolist(), used.tolist()) == ([[0] * 3] * 3, [2, 4])


def test_a_backward_slice_of_a_small_array_is_updated_whole(mode):
    value = np.arange(1.0, 25).reshape(3, 8)
    squares = tl.shared(value, shape=(None, 8))[:, ::-1][-3] ** 2
    part, expected = squares[:, None][::-3], value[0, ::-1] ** 2
    expected[::-3] += expected[1::3].copy()
    assert tl.function([], part.inc(part[::-1])[:, 0], mode)().tolist() == expected.tolist()


@pytest.mark.parametrize(("cpu", "programs"), [("generic", 30), ("avx2", 10)])
def test_a_lesser_processor(monkeypatch, cpu, programs):
    monkeypatch.setenv("TENSORLIB_CPU", cpu)
    for seed in range(programs):
        run_program(seed, ["NUMBA", "C"])


@pytest.fixture
def own_cache(monkeypatch, tmp_path):
    """Planted faults must not be cached where other tests would find them."""
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path))


def test_loops_in_the_smallest_pieces(monkeypatch, own_cache):
    for name in "_MIN_PIECE_WORK", "_MIN_ELEMENT_WORK":
        monkeypatch.setattr(pieces, name, 1)
    monkeypatch.setattr(pieces, "_PARTIAL_WORK", 0)
    monkeypatch.setattr(pieces, "_ALIGNMENT", 16)
    with threads.limit(3):
        for seed in range(30):
            run_program(seed, ["NUMBA"])


def assert_caught(mode):
    with pytest.raises(AssertionError, match=r"not equal|Not equal"):
        for seed in range(400):
            run_program(seed, [mode])


def test_a_wrong_rewrite_is_caught(monkeypatch, own_cache):
    @rule(scalar.sub)
    def difference_from_itself(out, a, b):
        return a.zeros_like() if a is b else None  # Wrong for NaN and infinity.

    monkeypatch.setattr(program, "SIMPLIFY", RuleSet(difference_from_itself) + program.SIMPLIFY)
    assert_caught("FAST_COMPILE")


def test_a_wrong_fusion_is_caught(monkeypatch, own_cache):
    can_share = schedule._can_share

    def ignoring_direction(writer, reader, depth):
        """Wrong where the reader visits the elements in another order. It stays within bounds."""
        alike = schedule._signature(writer, depth) == schedule._signature(reader, depth)
        floats = getattr(writer, "target", None) and writer.target.buffer.dtype == "float64"
        return can_share(writer, reader, depth) or (alike and floats and writer.local_from is None)

    monkeypatch.setattr(schedule, "_can_share", ignoring_direction)
    assert_caught("NUMBA")
