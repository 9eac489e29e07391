"""The verifiers catch each kind of fault that is planted, and the suite has them switched on."""

import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.native import layout, loop_order, module, passes
from tensorlib.native.ir import DOUBLE, INDEX, POINTER, Builder, Pointer, Type
from tensorlib.native.verify import VerificationError, verify_procedures


def escapes_its_loop(b, x, n):
    with b.loop(n) as at:
        value = x[at]
    x[0] = value


def escapes_its_branch(b, x, n):
    with b.when(n > 0):
        value = x[0]
    x[1] = value


FAULTS = {
    "loop": (escapes_its_loop, "not defined there"),
    "branch": (escapes_its_branch, "not defined there"),
    "break": (lambda b, x, n: b.leave_loop(), "outside any loop"),
    "mixed types": (lambda b, x, n: b.pure("add", DOUBLE, x[0], n), "cannot give"),
    "root of an integer": (lambda b, x, n: b.unary("sqrt", n), "cannot give"),
    "lane": (lambda b, x, n: x.load(4).lane(4), "cannot give"),
    "bitcast": (lambda b, x, n: x[0].bits_as("int32"), "cannot give"),
    "local": (lambda b, x, n: b.local(Type("float64", 4)).set(x.load(8)), "cannot give"),
    "callee": (lambda b, x, n: b.call("absent", INDEX, n), "cannot give"),
    "unknown op": (lambda b, x, n: b.pure("cube", INDEX, n), "cannot give"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_faulty_ir_is_refused(fault):
    write, message = FAULTS[fault]
    b = Builder("f", [POINTER, INDEX], INDEX, has_fma=True, is_exported=True)
    write(b, Pointer(b.parameters[0], "float64"), b.parameters[1])
    b.finish(0)
    with pytest.raises(VerificationError, match=message):
        verify_procedures([b.procedure])


def reversed_statements(statements, outputs):
    statements, outputs = layout.choose_layouts(statements, outputs)
    return statements[::-1], outputs


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "message"),
    [
        (passes, "choose_layouts", reversed_statements, "nothing has written"),
        (layout._LayoutPass, "row_major", lambda self, buffer, node: buffer, "row-major"),
        (loop_order, "_OUTERMOST_FIRST", ("inner", "simd", "outer"), "loops of the kinds"),
        (module, "prune", lambda block, used: block.body.pop(), "does not end with a return"),
    ],
)
def test_a_faulty_pass_fails_to_compile(monkeypatch, tmp_path, owner, name, replacement, message):
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(owner, name, replacement)
    x = pt.tensor("x", shape=(None, 3))
    with pytest.raises(VerificationError, match=message):
        tl.function([x], pt.exp(x).cumsum(0), "NUMBA")
