import pickle

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.compile import MonitorMode, NanGuardMode
from tensorlib.compile.debug.debugmode import DebugMode
from tensorlib.compile.debug.monitormode import detect_nan
from tensorlib.errors import ShapeError
from tests.support import assert_close

x = pt.dvector("x")


def test_the_first_nan_is_reported_with_its_line():
    logs = pt.log(x - 1)
    fn = pickle.loads(pickle.dumps(tl.function([x], (logs > 0).sum(), mode="NanGuardMode")))
    assert fn([1.5, 3]) == 1
    message = r"NaN detected: log of sub\(x, 1.0\)\[1\] = -0.5 gives nan at element \[1\]"
    with pytest.raises(AssertionError, match=message + r"(?s:.*)logs = pt.log\(x - 1\)"):
        fn([3, 0.5])
    with pytest.raises(AssertionError, match=r"Inf detected in the input x\[0\] = inf"):
        fn([np.inf])


def test_each_test_can_be_turned_off():
    for option, value, kind in ("inf", 0, "Inf"), ("big", 1e-11, "Big"), ("nan", np.nan, "NaN"):
        with pytest.raises(AssertionError, match=kind):
            (1 / x).eval({x: [value]}, mode=NanGuardMode())
        options = {f"{each}_is_error": False for each in {option, "big"}}
        assert not (1 / x).eval({x: [value]}, mode=NanGuardMode(**options)) < 1e10
    with tl.config.change_flags(mode="NanGuardMode", NanGuardMode__big_is_error=False):
        assert tl.function([x], x * x)([1e10]) == 1e20


def test_what_is_discarded_or_stabilised_does_not_count():
    masked = pt.switch(x > -2, 0, pt.sqrt(x)) + pt.switch(x > 0, 2 * pt.log(x), 0)
    lazy = tl.ifelse((x > 0).all(), pt.log(x).sum(), 0.0)
    outputs = [masked, tl.grad(masked.sum(), x), lazy, pt.log(1 + pt.exp(1000 * x))]
    fn = tl.function([x], outputs, mode=NanGuardMode())
    assert [y.tolist() for y in fn([-1, 1])] == [[0, 0], [0, 2], 0, [0, 1000]]
    with pytest.raises(AssertionError, match=r"sqrt of x\[1\] = -4 gives nan"):
        fn([-1, -4])


def test_steps_of_a_loop_are_guarded_and_other_errors_stay():
    start = pt.dscalar("start")
    states, _ = tl.scan(lambda value, state: pt.log(state) + value, x, start)
    with pytest.raises(AssertionError, match="log of start = -1 gives nan"):
        states[0].eval({x: [-1, 0], start: 1}, mode="NanGuardMode")
    with pytest.raises(ShapeError, match="x with shape"):
        (x + np.ones(2)).eval({x: np.ones(3)}, mode="NanGuardMode")
    with pytest.raises(ValueError, match="`check`"):
        tl.Density(-(start**2), [start], NanGuardMode())


def test_a_monitor_sees_each_operation(capsys):
    seen = []

    def note(graph, position, node, fn):
        seen.append((position, str(node.op), fn.inputs[0][0].sum(), fn.outputs[0][0]))

    assert tl.function([x], pt.sqrt(x).sum(), mode=MonitorMode(note, note))([4, 9]) == 5
    assert seen[0] == (0, "sqrt", 13, None)
    assert seen[-1] == (1, "sum", 5, 5)
    tl.function([x], pt.sqrt(x), mode=MonitorMode(post_func=detect_nan).excluding("fusion"))([-1])
    assert "NaN detected in sqrt at test_debug.py" in capsys.readouterr().out
    assert_close(tl.function([x], -x, mode=DebugMode(check_c_code=False))([1]), [-1])
