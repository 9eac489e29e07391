"""Steps through named tensors and `rewrite_graph`."""

import tensorlib.tensor as pt
import tensorlib.xtensor as ptx
from tensorlib.graph import rewrite_graph


def _named(p, x):
    """`x` with a dim for each length, in a random order. Equal lengths are told apart by count."""
    shape = p.values[x].shape
    dims = [f"{n}.{shape[:axis].count(n)}" for axis, n in enumerate(shape)]
    return ptx.as_xtensor(x, dims).transpose(*p.random.sample(dims, len(dims)))


def by_name(p):
    x, y = _named(p, p.pick(1)), _named(p, p.pick())
    dim = p.random.choice(x.dims)
    n = int(dim.partition(".")[0])

    def picked():
        positions = p.fresh([3], "int64", p.numpy.integers(-n, n, 3))
        return x.isel({dim: ptx.as_xtensor(positions, p.random.choice([dim, "new"]))})

    return p.random.choice(
        [
            lambda: x * y,
            lambda: ptx.dot(x, y, p.random.choice([None, dim, ...])),
            lambda: (x - y).sum(dim),
            lambda: ptx.concat([x, y], p.random.choice([dim, "new"])),
            lambda: x.broadcast_like(y).stack(new=[dim]),
            lambda: x.cumsum(dim).tail(2),
            picked,
            lambda: picked().inc(x.sum(dim)),
        ]
    )().values


def rewritten(p):
    x = p.pick()
    return rewrite_graph((x + 0) * 1 - pt.neg(x))


NAMED_STEPS = [by_name, by_name, rewritten]
