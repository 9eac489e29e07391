"""Complex tensors and Fourier transforms, against NumPy."""

import pickle
import warnings

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib.graph.subgraph import Graph
from tensorlib.tensor import fft, fourier
from tests.support import assert_close, central_differences
from tests.tensor.harness import CHECKS, Row, check_rows
from tests.tensor.table import GROUPS as REAL_GROUPS

FUNCTIONS = """neg sign sqrt square reciprocal exp exp2 expm1 log log2 log10 log1p sin cos tan sinh
    cosh tanh arcsin arccos arctan arcsinh arccosh arctanh conj conjugate abs angle real imag"""


def apart(*zs):
    """The harness differentiates and compares real results."""
    return [part for z in zs for part in (z.real, z.imag)]


def row(build, reference=None, **options):
    return Row(build, reference, finite=True, **options)


def function_row(name):
    return row(lambda m, v, w: apart(getattr(m, name)(v + 1j * w)), note=name)


def pairs(z):
    return np.stack([z.real, z.imag], -1)


def half_spectrum(x):
    return x[..., 0] + 1j * x[..., 1]


def recurrence(_, v, w):
    step = lambda z, state: state * z + 1j  # noqa: E731
    return apart(tl.scan(step, v + 1j * w, pt.ones((), (v + 1j).dtype), return_updates=False))


def recurrence_in_numpy(_, v, w):
    states = np.ones(len(v) + 1, (v + 1j).dtype)
    for at, z in enumerate(v + 1j * w):
        states[at + 1] = states[at] * z + 1j
    return apart(states[1:])


GROUPS = {
    "functions": [*map(function_row, FUNCTIONS.split())],
    "arithmetic": [
        row(lambda m, v, w, s: apart((v + 1j * w) / (s - 1j * v) - 2j, 1 / (w + 1j))),
        row(lambda m, v, w: apart((v + 1j * w) ** 3, (v + 1j) ** -2, (w + 1j * v) ** (v - 1j))),
        row(lambda m, X, v: apart(m.complex(X, v)), lambda m, X, v: apart(X + 1j * v)),
        row(
            lambda m, v, w: apart(m.complex_from_polar(v, w)),
            lambda m, v, w: apart(v * m.exp(1j * w)),
        ),
        row(lambda m, X, Y, Z: apart((X + 1j * Y) @ (Z - 1j), m.dot(Z.T, (X + 1j).T))),
        row(lambda m, X, Y: apart(m.sum(X + 1j * Y, 0), m.cumsum(X * 1j + Y, 1))),
        row(lambda m, X, Y: apart(m.prod(X + 1j * Y), m.cumprod(X + 1j * Y, 1))),
        row(lambda m, z: [*apart(m.mean(z * (1 + 2j))), m.std(m.exp(1j * z))]),
        row(lambda m, X, Y: apart((X + 1j * Y).T[::-2, None], m.concatenate([X, 1j * Y]).ravel())),
        row(lambda m, X, Y: [m.linalg.norm(X + 1j * Y), m.linalg.norm(X + 1j, 3, 0)]),
        row(lambda m, v, w: apart(m.where(v > 0, v + 1j * w, 2j))),
        row(
            lambda m, v, s: apart(tl.ifelse(s > 0, v * 1j, v + s)),
            lambda m, v, s: apart(m.where(s > 0, v * 1j, v + s)),
        ),
        row(recurrence, recurrence_in_numpy),
    ],
    "transforms": [
        row(lambda m, X: fft.rfft(X), lambda m, X: pairs(np.fft.rfft(X))),
        row(
            lambda m, W: fft.rfft(W, "ortho"),
            lambda m, W: pairs(np.fft.rfft2(W, norm="ortho")),
        ),
        row(
            lambda m, Z: fft.irfft(Z[None]),
            lambda m, Z: np.fft.irfft(half_spectrum(Z[None]), 2 * len(Z) - 2),
        ),
        row(
            lambda m, T: fft.irfft(T[None, ..., :2], "no_norm", is_odd=True),
            lambda m, T: np.fft.irfft2(
                half_spectrum(T[None]), (2, 2 * T.shape[1] - 1), norm="forward"
            ),
        ),
        row(
            lambda m, T: fft.rfft_op(T, [4, 3]),
            lambda m, T: pairs(np.fft.rfft2(T, (4, 3))),
        ),
        row(
            lambda m, X, Y: apart(fourier.fft(X + 1j * Y, 5, 0).astype((X + 1j).dtype)),
            lambda m, X, Y: apart(np.fft.fft(X + 1j * Y, 5, 0)),
        ),
    ],
}


@pytest.mark.parametrize("check", CHECKS)
@pytest.mark.parametrize("group", GROUPS)
def test_rows(group, check):
    check_rows(GROUPS[group], check, "FAST_COMPILE")


@pytest.mark.parametrize("check", ["unknown", "float32", "batched"])
def test_transforms_in_every_mode(check, mode):
    """The other rows have no primitive of their own, and these are each other's gradients."""
    check_rows(GROUPS["transforms"][1::2], check, mode)


def test_every_operation_agrees_with_numpy_or_refuses():
    agreed, wrong = 0, []
    for each in (each for group in REAL_GROUPS.values() for each in group):
        if "vecdot" in str(each):  # As in PyTensor, and unlike NumPy's, it does not conjugate.
            continue
        samples = zip(each.sample(0), each.sample(1), strict=True)
        arrays = [np.asarray(a + 1j * b) if a.dtype.kind == "f" else a for a, b in samples]
        inputs = each.inputs(arrays)
        try:
            expected, outputs = each.expected(arrays), each.outputs(inputs)
        except (TypeError, ValueError):
            continue
        agreed += 1
        for ours, theirs in zip(Graph(inputs, outputs).evaluate(arrays), expected, strict=True):
            if not np.allclose(ours, theirs, equal_nan=True):
                wrong.append(str(each))
    assert wrong == [] and agreed > 150


def test_branch_cuts_zeros_and_extreme_sizes(mode):
    values = [complex(a, b) for a in (-2, 2, 0.5) for b in (0.0, -0.0)]
    values = np.array([*values, 1e-20 + 1e-20j, 1e300 - 1e300j, -3e-300 + 4e-300j])
    names = ["sqrt", "log", "abs", "angle", "reciprocal", "tanh", "arcsin", "arccos", "arccosh"]
    z = pt.zvector("z")
    at_zero = [pt.sqrt(z), z**0, z**0.5, pt.sign(z), tl.grad((abs(z) ** 2).sum(), z)]
    results = tl.function([z], [*(getattr(pt, name)(z) for name in names), *at_zero], mode)
    for name, ours in zip(names, results(values), strict=False):
        np.testing.assert_allclose(ours, getattr(np, name)(values), rtol=1e-14, err_msg=name)
    assert np.ravel(results([0])[len(names) :]).tolist() == [0, 1, 0, 0, 0]


def test_inputs_outputs_constants_and_shared_variables(mode):
    z, state = pt.cmatrix("z"), tl.shared(np.array([1 + 2j, 3]), "state")
    value, table = np.array([[1j, 2], [3, 4 - 1j]], "complex64"), np.arange(40).reshape(2, 20) * 1j
    fn = tl.function([z], [z * 2j, z.real, state @ table], mode, updates={state: state * z[0]})
    for call in fn, pickle.loads(pickle.dumps(fn)):
        doubled, real, product = call(value.T.copy().T)
        assert (doubled.dtype, real.dtype, product.dtype) == ("complex64", "float32", "complex128")
        assert_close([doubled, real], [value * 2j, value.real])
        assert_close(product, np.array([1 + 2j, 3]) @ table)
    assert_close(state.get_value(), [-2 + 1j, 6])
    state.set_value([1, 0])
    assert_close(fn([[1, 2]])[2], table[0])


def test_gradients_in_complex_variables():
    def cost(m, z):
        return m.sum(abs(m.exp(z) - 1j) ** 2 + (z**2).imag)

    def of_parts(a, b):
        return cost(np, a + 1j * b)

    z, value = pt.zvector("z"), np.array([0.3 - 1j, 2j])
    slopes = [central_differences(of_parts, [value.real, value.imag], at) for at in (0, 1)]
    inner = 1 * z
    outputs = [*tl.grad(cost(pt, inner), [z, inner]), tl.pushforward(pt.exp(z), z, z)]
    *gradients, pushed = tl.function([z], outputs, "FAST_COMPILE")(value)
    assert_close(gradients, [slopes[0] + 1j * slopes[1]] * 2, rtol=1e-7)
    assert_close(pushed, np.exp(value) * value)


def test_a_model_with_complex_data(mode):
    m, spectrum = tl.Model(), np.array([1 + 1j, 2j])
    rotated = m.data("z", spectrum) * pt.exp(1j * m.param("phase", dist.Flat()))
    m.potential("fit", rotated.real)
    density = m.compile(mode)
    for values in spectrum, np.array([3j, 1, 2 - 1j]):
        m.set_data({"z": values})
        total = (values * np.exp(0.4j)).sum()
        logp, gradient = density.value_and_grad([0.4])
        assert_close([logp, *gradient], [total.real, -total.imag])


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda z: z.astype("float64"), "z is complex.*imaginary part"),
        (lambda z: z < 0, "lt does not support complex values such as z"),
        (lambda z: z.max(), "max does not support complex"),
        (lambda z: pt.erf(z), "erf does not support complex"),
        (lambda z: pt.softmax(z), "complex"),
        (lambda z: pt.linalg.det(pt.outer(z, z)), "complex"),
        (lambda z: pt.dvector()[:].set(z), "z is complex"),
        (lambda z: pt.dvector()[z], "z is complex"),
        (lambda z: fft.rfft(z[None]), "is complex"),
        (lambda z: tl.grad(z.sum(), z), "must be real"),
        (lambda z: tl.wrap_py([z.type], [z.type])(np.sort)(z), "does not support complex"),
        (lambda z: tl.Model().observe("y", dist.Normal(0, 1), [1j]), "'y'.*complex"),
        (lambda z: tl.Model().track("y", 1j), "'y'.*track .real"),
        (lambda z: pt.constant(1j, dtype="float64"), "cannot hold the complex"),
        (lambda z: tl.shared(0.0, allow_downcast=True).set_value(1j), "cannot hold complex"),
    ],
)
def test_an_imaginary_part_is_never_dropped(build, message):
    with pytest.raises(TypeError, match=message), warnings.catch_warnings(action="error"):
        build(pt.zvector("z"))


def test_transforms_of_any_length_and_of_none(mode):
    x = pt.dmatrix("x")
    fn = tl.function([x], fft.rfft(x), mode)
    for shape in (2, 1), (0, 4), (3, 1009), (1, 4096):
        value = np.random.default_rng(0).normal(size=shape)
        assert_close(fn(value), pairs(np.fft.rfft(value)), atol=1e-11)
    with pytest.raises(ValueError, match=r"In rfft of x .*at least 1"):
        fn(np.ones((2, 0)))
