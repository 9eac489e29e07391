"""Steps that solve for a root, a minimum or a trajectory, each unique and well conditioned."""

import tensorlib.tensor as pt
from tensorlib.integrate import odeint
from tensorlib.tensor import optimize


def _target(p):
    """A few moderate numbers. The fuzzer takes a `ValueError` for a step that does not apply."""
    x = p.moderate(p.pick(floats=True))
    value = p.values[x]
    if x.dtype != "float64" or not 0 < value.size <= 9 or not (abs(value) < 8).all():
        raise ValueError("No operand for a solver.")
    return x


def solution(p):
    target = _target(p)
    x, kind = pt.zeros_like(target), p.random.randrange(4)
    if kind == 0:
        return optimize.root(2 * x + pt.sin(x) - target, x, use_vectorized_jac=p.chance(0.5))[0]
    if kind == 1:
        method = p.random.choice(["BFGS", "L-BFGS-B"])
        return optimize.minimize((x**2 - pt.cos(x) - x * target).sum(), x, method)[0]
    x, method = pt.constant(0.5), p.random.choice(["secant", "newton", "brentq"])
    return optimize.root_scalar(2 * x + pt.tanh(x) - target.sum(), x, method, bracket=(-50, 50))[0]


def trajectory(p):
    x, coupled, stiff = _target(p), p.chance(0.5), p.chance(0.3)

    def slope(t, y):
        return pt.sin(x + t) - y + (pt.tanh(y.mean()) if coupled else pt.cos(y) / 2)

    return odeint(slope, x, [0.05, 0.125], rtol=1e-10, atol=1e-10, stiff=stiff)


SOLVERS = [solution, trajectory]
