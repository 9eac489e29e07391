"""The steps by which a `Program` grows. Each builds one new variable from those that it has."""

import numpy as np

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.scan import until
from tests.fuzz import matrix_steps
from tests.fuzz.compound_steps import COMPOUND
from tests.fuzz.named_steps import NAMED_STEPS
from tests.fuzz.solver_steps import SOLVERS

LENGTHS = [0, 1, 1, 2, 2, 3, 3, 4, 5, 8, 9, 13, 33, 37, 70]
DTYPES = ["float64"] * 6 + ["float32", "int64", "int64", "int32", "int8", "uint8", "bool"]


class Rejected(Exception):
    pass


def expect(condition):
    if not condition:
        raise Rejected


def named(p, names):
    return getattr(pt, p.random.choice(names.split()))


def arithmetic(p):
    x = p.pick()
    return named(p, "add sub mul mul")(*p.random.sample([x, p.partner(x)], 2))


def extreme(p):
    x = p.pick()
    return named(p, "maximum minimum")(x, p.partner(x))


def discontinuous_pair(p):
    x = p.pick()
    names = "lt le gt ge eq neq int_div mod and_ or_ xor left_shift right_shift"
    return named(p, names)(*p.jump(x, p.partner(x)))


def discontinuous(p):
    names = "floor ceil trunc sign isnan isinf invert round"
    (x,) = p.jump(p.pick())
    return named(p, names)(x) if p.chance(0.5) else x.astype(p.random.choice(DTYPES))


def signed(p):
    """Several in a row, often of integers that wrap around."""
    is_narrow = not p.smooth and p.chance(0.5)
    x = p.fresh(p.shape(1), p.random.choice(["uint8", "uint8", "int8"])) if is_narrow else p.pick()
    for _ in range(p.random.randint(1, 3)):
        x = named(p, "neg neg abs abs square")(x)
    return x


def switch(p):
    x = p.pick()
    expect(x in p.exact or not (abs(p.values[x] - 0.3) < 1e-3).any())
    return pt.switch(x > 0.3, *p.random.sample([x, p.partner(x)], 2))


def transcendental(p):
    names = "exp exp expm1 tanh sigmoid softplus sin cos arctan erf erfc sinh arcsinh"
    return named(p, names)(p.moderate(p.pick()))


def singular(p):
    x = p.pick()
    if p.chance(0.3):
        return named(p, "gammaln digamma log1p")(abs(x) + 0.5)
    return named(p, "log log sqrt reciprocal")(p.away_from_zero(x))


def quotient(p):
    x = p.pick()
    y = p.partner(x)
    if p.chance(0.6):
        return x / p.away_from_zero(y)
    return pt.logaddexp(x, y) if p.chance(0.4) else abs(p.away_from_zero(p.moderate(x))) ** y


def axes(p, x):
    return p.random.choice([None, p.axis(x), p.axis(x), tuple({p.axis(x) % x.ndim for _ in "ab"})])


def reduction(p):
    x = p.pick(1)
    name = named(p, "sum sum sum max min")
    return name(x, axis=axes(p, x), keepdims=p.chance(0.3))


def rounded_reduction(p):
    x = p.moderate(p.pick(1))
    return named(p, "mean logsumexp softmax log_softmax")(x, axis=axes(p, x))


def short_product(p):
    x = p.pick(1)
    axis = p.axis(x)
    expect(p.values[x].shape[axis] < 6)
    return named(p, "prod cumprod")(x, axis=axis)


def running_sum(p):
    x = p.pick(1)
    return pt.cumsum(x, axis=p.axis(x))


def ordering(p):
    (x,) = p.jump(p.pick(1))
    if p.chance(0.2):
        return pt.searchsorted(pt.sort(x.ravel()), *p.jump(p.partner(x)))
    return named(p, "argmax argmin argsort all any")(x, axis=p.axis(x))


def rearrange(p):
    x = p.pick(1)
    axis, shape = p.axis(x), p.values[x].shape
    return p.random.choice(
        [
            lambda: x.transpose(p.random.sample(range(x.ndim), x.ndim)),
            lambda: pt.expand_dims(x, axis),
            lambda: x.reshape(p.random.choice([(-1,), shape[::-1], (shape[-1], -1)])),
            lambda: pt.flip(x, axis),
            lambda: pt.sort(x, axis),
            lambda: pt.roll(x, p.integer(-3, 3), axis),
            lambda: pt.repeat(x, p.integer(0, 2), axis),
            lambda: pt.tile(x, p.random.randint(1, 2)),
            lambda: pt.broadcast_to(x, (p.integer(0, 5), *x.shape)),
            lambda: pt.specify_shape(x, shape),
            lambda: pt.pad(x, 1, mode=p.random.choice(["constant", "edge"])),
            lambda: p.random.choice([pt.diagonal, pt.tril, pt.triu])(x),
            lambda: pt.ones_like(x),
        ]
    )()


def join(p):
    x = p.pick(1)
    alike = [y for y, value in p.values.items() if value.shape == p.values[x].shape]
    others = [p.use(y) for y in p.random.choices(alike, k=p.random.randint(1, 2))]
    return named(p, "concatenate stack")([x, *others], axis=p.axis(x))


def index(p):
    x = p.pick(1)
    return x[p.key(x)]


def update(p):
    x = p.pick(1)
    part = x[p.key(x)]
    value = p.fresh((), x.dtype) if p.chance(0.4) else part[::-1] if part.ndim else part
    return p.random.choice([part.set, part.inc])(value)


def product(p):
    x = p.pick(1)
    n, others = p.values[x].shape[-1], p.shape(p.random.randint(0, 1))
    if p.chance(0.2) and x.ndim > 1:
        return x @ x.mT if p.chance(0.5) else x.mT @ x
    if p.chance(0.2) and x.ndim > 1:
        return p.fresh([p.values[x].shape[-2]]) @ x
    return pt.outer(x.ravel(), p.fresh([2])) if p.chance(0.1) else x @ p.fresh([n, *others])


def convolution(p):
    x = p.pick(1)
    kernel = p.fresh(
        [*p.values[x].shape[-2:-1][: p.random.randint(0, 1)], p.random.choice(LENGTHS[1:])]
    )
    expect(p.values[x].shape[-1])
    return pt.signal.convolve1d(
        *p.random.sample([x, kernel], 2), p.random.choice(["full", "valid", "same"])
    )


def linear_algebra(p):
    x = p.moderate(p.pick(2, floats=True))
    n = p.values[x].shape[-2]
    expect(n < 40 and np.isfinite(p.values[x]).all())
    matrix, linalg = x @ x.mT + 4 * np.eye(n), tl.linalg
    return p.random.choice(
        [
            lambda: linalg.cholesky(matrix).sum(-1),
            lambda: linalg.solve(matrix, x, b_ndim=2),
            lambda: linalg.slogdet(matrix)[1],
            lambda: linalg.solve_triangular(linalg.cholesky(matrix), x, lower=True, b_ndim=2),
            lambda: linalg.cho_solve((linalg.cholesky(matrix), True), x[..., 0], b_ndim=1),
            lambda: linalg.inv(matrix).sum(-1) + 1,
            lambda: linalg.det(matrix / 4),
            lambda: linalg.eigh(matrix)[0][..., -1:],
            lambda: linalg.svd(x, compute_uv=False)[..., :1],
            lambda: abs(linalg.qr(matrix)[1]).sum(-1),
            lambda: linalg.matrix_power(matrix / 8, 2),
        ]
    )()


def matrix_equation(p):
    x = p.moderate(p.pick(2, floats=True))
    expect(p.values[x].shape[-2] < 14 and np.isfinite(p.values[x]).all())
    return p.random.choice(matrix_steps.CHOICES)(x, np.eye(p.values[x].shape[-2]))


def covariance(p):
    """A factorised kernel, which later steps may use whole, or a multiple of a constant matrix."""
    x = p.moderate(p.pick(1, floats=True))
    n, linalg = p.values[x].shape[-1], tl.linalg
    expect(x.ndim < 3 and np.isfinite(p.values[x]).all())
    scale = pt.exp(pt.sin(x).sum() / (1 + p.values[x].size))
    if p.chance(0.3):
        matrix = scale * (np.eye(n) + 0.5)
    else:
        noise = pt.diag(2 + pt.cos(x)) if x.ndim == 1 else np.eye(n)
        matrix = scale * pt.exp(-((x[..., None] - x[..., None, :]) ** 2)) + noise
    factor = linalg.cholesky(matrix)
    return p.random.choice(
        [
            lambda: pt.matvec(factor, x),
            lambda: linalg.solve_triangular(factor, x, lower=True, trans=p.chance(0.5), b_ndim=1),
            lambda: pt.log(pt.diagonal(factor, 0, -2, -1)) + matrix[..., 0, :],
            lambda: factor + matrix,
        ]
    )()


def branch(p):
    x = p.pick()
    alike = [y for y in p.values if (y.ndim, y.dtype) == (x.ndim, x.dtype)]
    other = p.use(p.random.choice(alike))
    return tl.ifelse(
        p.fresh((), "bool", p.chance(0.5)), x + x, other[::-1] if other.ndim else other
    )


def loop(p):
    x = p.moderate(p.pick(1, floats=True))
    shape = p.values[x].shape
    start, rate = p.fresh(shape[1:], x.dtype), p.fresh((), x.dtype)
    expect(np.isfinite(p.values[rate]))
    stops, sums = p.chance(0.25), p.chance(0.3)

    def step(row, at, state):
        new = pt.tanh(rate * state / 4) + (pt.sin(row).sum() if sums else pt.cos(row))
        return ([new, row * rate], until(at >= 2)) if stops else [new, row * rate]

    sequences = [x, pt.arange(x.shape[0])]
    results = tl.scan(
        step, sequences, [start, None], go_backwards=p.chance(0.2), return_updates=False
    )
    return p.random.choice([*results, results[0][-1]])


def inside_unit_interval(p, x):
    return 0.1 + 0.8 * pt.sigmoid(
        p.moderate(x).astype("float64") if hasattr(x, "type") else x * 1.0
    )


def special(p):
    names = (
        "arcsin arccos arctanh tan cosh exp2 log2 log10 deg2rad logit erfinv erfcinv erfcx gamma "
        "tri_gamma factorial i0 i1 i0e i1e j0 j1 ndtr ndtri log_ndtr"
    )
    return named(p, names)(inside_unit_interval(p, p.pick()))


def special_pair(p):
    x = p.pick()
    a, b = (inside_unit_interval(p, y) for y in (x, p.partner(x)))
    names = "arctan2 hypot beta betaln xlogy xlog1py poch owens_t gammainc gammaincc"
    return pt.log1mexp(-a * b) if p.chance(0.1) else named(p, names)(a, b)


def statistic(p):
    x = p.moderate(p.pick(1))
    if p.chance(0.3):
        return named(p, "median ptp")(x, axis=p.axis(x))
    axis = p.axis(x)
    expect(
        p.smooth
        or not (np.ptp(np.nan_to_num(p.values[x] * 1.0, posinf=9, neginf=-9), axis) < 0.1).any()
    )
    return named(p, "var std")(x, axis=axis) if p.chance(0.7) else x.norm(2, axis)


def selection(p):
    x = p.pick(1)
    axis, shape = p.axis(x), p.values[x].shape
    n = shape[axis]

    def positions(shape):
        return p.fresh(shape, "int64", p.numpy.integers(-n, n, shape))

    return p.random.choice(
        [
            lambda: pt.take(x, positions([3]), axis),
            lambda: pt.take_along_axis(x, positions(shape), axis),
            lambda: pt.compress(p.fresh([n], "bool", p.numpy.random(n) < 0.5), x, axis),
            lambda: p.random.choice(pt.split(x, [n // 2, n - n // 2], n_splits=2, axis=axis)),
            lambda: pt.moveaxis(x, axis, p.axis(x)),
            lambda: pt.diag(x),
            lambda: pt.fill_diagonal(x, p.fresh((), x.dtype)),
            lambda: pt.clip(x, -1, 1.5),
            lambda: pt.pad(x, 1, mode=p.random.choice(["reflect", "wrap", "symmetric"])),
            lambda: tl.linalg.block_diag(x, x),
            lambda: p.random.choice(pt.meshgrid(x, x[::2])),
        ]
    )()


def counting(p):
    (x,) = p.jump(p.pick(1))
    return p.random.choice(
        [
            lambda: p.random.choice(pt.nonzero(x)),
            lambda: pt.nonzero_values(x),
            lambda: pt.count_nonzero(x, axis=p.axis(x)),
            lambda: pt.unique(pt.nan_to_num(x, posinf=9, neginf=-9)),
            lambda: pt.bincount(abs(x.astype("int8").astype("int64")).ravel()),
            lambda: pt.isclose(x, *p.jump(p.partner(x))),
        ]
    )()


def contraction(p):
    x = p.pick(1)
    shape, axis = p.values[x].shape, p.axis(x)
    expect(np.isfinite(p.values[x]).all())

    def other(*shape):
        y = p.fresh(shape)
        expect(np.isfinite(p.values[y]).all())
        return y

    return p.random.choice(
        [
            lambda: pt.tensordot(x, other(2, shape[axis]), axes=[[axis], [1]]),
            lambda: pt.einsum("...i,ij,j->...j", x, other(shape[-1], 3), other(3)),
            lambda: pt.einsum("...i,ji,jk->...k", x, other(9, shape[-1]), other(9, 2)),
            lambda: pt.einsum("...i,...i->...", x, other(*shape)),
            lambda: pt.vecdot(x, other(shape[-1])),
            lambda: tl.linalg.kron(x, other(*[2] * x.ndim)),
            lambda: pt.trace(x),
            lambda: pt.diff(x, axis=axis),
            lambda: tl.signal.convolve2d(x, other(2, 3)),
        ]
    )()


def smoothing(p):
    x = p.moderate(p.pick(1, floats=True))
    expect(np.isfinite(p.values[x]).all())
    if p.chance(0.4):
        return pt.interp(x, np.array([-3, -0.7, 0.4, 2.9]), p.fresh([4], value=[1, -2, 0.5, 3]))
    retention = inside_unit_interval(p, p.fresh((), "float64", p.numpy.uniform(-2, 2)))
    return tl.signal.geometric_adstock(x, retention, p.random.choice([1, 3, 12]), axis=p.axis(x))


def recurrence(p):
    """A loop with taps, whose step may hold a branch or another loop."""
    x = p.moderate(p.pick(1, floats=True))
    start, inner = p.fresh([2, *p.values[x].shape[1:]], x.dtype), p.random.randrange(3)

    def step(row, at, older, newer):
        new = pt.tanh(older / 4 - newer / 2) + pt.cos(row)
        if inner == 1:
            return tl.ifelse(pt.eq(at % 3, 0), new, pt.sin(newer))
        if inner == 2:
            return tl.scan(lambda y: pt.cos(y + row), None, new, n_steps=2, return_updates=False)[
                -1
            ]
        return new

    state = {"initial": start, "taps": [-2, -1]}
    return tl.scan(step, [x, pt.arange(x.shape[0])], state, return_updates=False)


def subgraph(p):
    x = p.pick()
    inner = x.type()
    return p.random.choice(tl.OpFromGraph([inner], [inner + inner, inner * inner])(x))


def slope(p):
    """Its own gradient is then of second order."""
    x = p.moderate(p.pick(floats=True))
    expect(p.smooth and x.owner)
    return tl.grad(pt.sin(x / 8).sum(), p.inputs[0])


REARRANGING = [rearrange, rearrange, join, index, index, extreme, switch, selection]
EXACT = [arithmetic] * 4 + [reduction] * 3 + [discontinuous_pair, discontinuous, signed]
EXACT += [short_product, running_sum, ordering, update, update, product, convolution, branch]
EXACT += [counting, contraction, subgraph]
EXACT += NAMED_STEPS
STEPS = REARRANGING + EXACT + [transcendental] * 2 + [singular, quotient, rounded_reduction]
STEPS += [special, special_pair, statistic, smoothing, linear_algebra, linear_algebra]
STEPS += [covariance, loop, recurrence, slope, matrix_equation, *COMPOUND, *SOLVERS]
