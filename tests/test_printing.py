import io

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.printing import Print, pp
from tests.support import assert_close


def test_a_graph_is_listed_in_order(capsys):
    x = pt.dvector("x")
    shifted = x + 1
    shifted.name = "shifted"
    total = (shifted * shifted).sum()
    tl.dprint(total)
    lines = capsys.readouterr().out.splitlines()
    assert lines[:3] == ["given x", "shifted = add(x, 1.0)", "%2 = mul(shifted, shifted)"]
    assert lines[-1] == "return %3"
    assert "given x: float64[?]" in total.dprint(print_type=True, file="str")
    assert "given shifted" in tl.dprint([total], stop_on_name=True, file="str")
    assert "mul" not in tl.dprint(total.owner, depth=1, file="str")


def test_variables_of_one_name_are_told_apart():
    file = io.StringIO()
    tl.dprint(pt.dscalar("x") - pt.dscalar("x"), file=file)
    assert "sub(x, x%1)" in file.getvalue()


def test_a_compiled_function_shows_its_rewrites_and_loops():
    x, weights = pt.dvector("x"), tl.shared(np.ones(2), "weights")
    states, _ = tl.scan(lambda a, b: pt.tanh(a + b), pt.log(1 + x) * pt.exp(weights), 0.0)
    assert "  body:" in tl.dprint(states, file="str")
    text = tl.function([x], states, mode="FAST_COMPILE").dprint(file="str")
    assert "log1p(x)" in text and "exp(weights)  # from data alone" in text
    assert any(line.startswith("    ") and "tanh" in line for line in text.splitlines())


def test_a_density_shows_its_gradient():
    x = pt.dscalar("x")
    assert "cos(" in tl.dprint(tl.Density(pt.sin(x), [x], "FAST_COMPILE"), file="str")


def test_a_formula():
    x, a = pt.dscalar("x"), pt.dmatrix("a")
    assert pp(pt.exp(x**2 + 1) > x) == "(exp(((x ** 2.0) + 1.0)) > x)"
    assert pp(a @ a) == "(a @ a)"
    for _ in range(100):  # Written out in full, this would have 2**100 terms.
        x = pt.sin(x) * x
    first, *definitions = pp(x).splitlines()
    assert len(first) < 200 and all(line.startswith("  where %") for line in definitions)


def test_print_can_call_a_function_instead():
    seen = []
    shown = Print("a", global_fn=lambda op, value: seen.append((op.message, value)))(2.0)
    assert shown.eval(mode="FAST_COMPILE") == 2 and seen == [("a", 2)]


def test_print_shows_a_value_as_it_is_computed(mode, capsys):
    x = pt.dvector("x")
    cost = (Print("doubled", ["shape", "max"])(2 * x) ** 2).sum()
    assert_close(tl.function([x], tl.grad(cost, x), mode=mode)([1.0, 2.0]), [8, 16])
    assert capsys.readouterr().out == "doubled shape = (2,)\ndoubled max = 4.0\n"
