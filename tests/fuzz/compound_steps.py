"""Steps that pass through complex tensors and sparse matrices, and come back real and dense."""

import scipy.sparse

import tensorlib.tensor as pt
from tensorlib import sparse
from tensorlib.tensor import fft


def complex_arithmetic(p):
    x = p.moderate(p.pick(floats=True))
    z = pt.complex(x, p.moderate(p.fresh(p.values[x].shape, x.dtype)))
    functions = [pt.exp, pt.sin, pt.conj, pt.square, lambda z: z / (z + 20j), pt.cumsum, pt.sum]
    for function in p.random.choices(functions, k=2):
        z = function(z / 4)
    return p.random.choice([z.real, z.imag, abs(z + 99)])


def spectrum(p):
    x = p.moderate(p.pick(1, floats=True))[None]
    halves = fft.rfft(x, p.random.choice([None, "ortho"]))
    return fft.irfft(halves / 2, is_odd=p.chance(0.5))[0] if p.chance(0.5) else halves[0] + 99


def sparse_product(p):
    x = p.pick(1, floats=True)
    shape = p.random.choice(p.lengths), p.values[x].shape[-min(x.ndim, 2)]
    format = p.random.choice(["csr", "csc"])
    weights = p.numpy.integers(-8, 9, shape) / 4 * (p.numpy.random(shape) < 0.4)
    given = scipy.sparse.coo_matrix(weights).asformat(format)
    if p.chance(0.5):
        return sparse.constant(given) @ x
    data = p.fresh([given.nnz], "float64")
    matrix = sparse.CSM(format)(data, given.indices, given.indptr, shape)
    return p.random.choice([matrix, matrix + given, matrix * given, matrix[::-1]]) @ x


COMPOUND = [complex_arithmetic, spectrum, sparse_product]
