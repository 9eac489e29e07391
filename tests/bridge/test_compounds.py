"""PyTensor's complex tensors, Fourier transforms and sparse matrices, against its own results."""

import pickle
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.sparse as ps
import pytensor.sparse.linalg
import pytensor.tensor as pt
import pytest
import scipy.sparse
from pytensor.tensor import fft, fourier

import tensorlib as tl
from tensorlib.bridge import from_pymc, from_pytensor
from tests.support import assert_close

RNG = np.random.default_rng(0)
m, z, a, b = pt.dmatrix("m"), pt.zvector("z"), ps.csr_dmatrix("a"), ps.csc_dmatrix("b")
VALUES = {
    m: RNG.normal(size=(3, 4)),
    z: RNG.normal(size=4) + 1j * RNG.normal(size=4),
    a: scipy.sparse.random(3, 4, 0.5, "csr", random_state=RNG),
    b: scipy.sparse.random(3, 4, 0.5, "csc", random_state=RNG),
}


def complex_numbers():
    w = pt.exp(1j * m) * z.conj() / (z + 2) + pt.complex(m, m[0])
    return [w, w.real, w.imag, abs(w), pt.angle(w), w.sum(0), w @ z, w[1:, ::2] ** 2, pt.eq(w, z)]


def transforms():
    spectrum = fft.rfft(m[None], "ortho")
    signal = fft.irfft(spectrum**2, is_odd=True)
    slope = pytensor.grad((signal**2).sum(), m)
    return [spectrum, signal, slope, fft.rfft_op(m, [7]), fourier.fft(z, 6, 0)]


def sparse_matrices():
    data, *arrays = ps.csm_properties(a)
    rebuilt = ps.CSR(data * m[0, 0], *arrays)
    cost = (ps.structured_dot(rebuilt, m.T) ** 2).sum()
    return [
        *(
            a + b,
            a - m,
            a * b,
            a * m[0],
            a.T,
            a > a * b,
            ps.sin(b),
            ps.structured_exp(a * b),
            a.shape,
        ),
        *(ps.dot(a, m[0]), ps.dot(m, b.T), ps.dot(a, b.T), ps.true_dot(a, b.T), a.sum(0)),
        *(a[1:, ::2], b[[2, 0]], a[0, 1], b[[0, 1], [1, 3]], ps.diag(a[:, :3]), a.toarray()),
        *(ps.hstack([a, b], "csr"), ps.vstack([a, b], "csc"), ps.linalg.block_diag(m, m)),
        *(ps.csr_from_dense(m), ps.row_scale(b, m[:, 0]), ps.sampling_dot(m.T, m.T, a.T.dot(b))),
        *(ps.clean(a).astype("float32"), *pytensor.grad(cost, [a, m])),
    ]


@pytest.mark.parametrize("group", [complex_numbers, transforms, sparse_matrices])
def test_values_and_types(group):
    outputs, python = group(), pytensor.compile.Mode("py", None)
    theirs = pytensor.function([*VALUES], outputs, python, on_unused_input="ignore")
    with warnings.catch_warnings(action="error"):  # Nothing is left to Python, or made dense.
        inputs, translated = from_pytensor([*VALUES]), from_pytensor(outputs)
    ours = tl.function(inputs, translated, "FAST_COMPILE", on_unused_input="ignore")
    for output, *pair in zip(outputs, *(f(*VALUES.values()) for f in (ours, theirs)), strict=True):
        assert pair[0].dtype == output.dtype, output
        assert getattr(pair[0], "format", None) == getattr(output.type, "format", None), output
        actual, expected = (y.toarray() if scipy.sparse.issparse(y) else y for y in pair)
        np.testing.assert_allclose(actual, expected, 1e-9, 1e-12, err_msg=str(output))


def test_a_model_follows_its_sparse_data():
    with pm.Model() as model:
        design = pytensor.shared(VALUES[a], "design")
        pm.Potential("fit", ps.dot(design, pm.Flat("x", shape=4)).sum())
    density = from_pymc(model).compile()
    for value in VALUES[a], scipy.sparse.random(9, 4, 0.5, "csr", random_state=RNG):
        design.set_value(value)
        assert_close(density.value_and_grad(np.ones(4))[1], value.toarray().sum(0))
    assert (pickle.loads(pickle.dumps(from_pytensor(design))).get_value() != value).nnz == 0
