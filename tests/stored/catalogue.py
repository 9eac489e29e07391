"""One object of every kind that users pickle, each with what NumPy or SciPy says it must give.

The entries come from the tables of the other tests. They carry their own arguments and expected
values, so a stored catalogue stays valid when those tables change.
"""

import numpy as np
from scipy import special, stats

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib import distributions as dist
from tensorlib import gradient, random
from tensorlib.printing import Print
from tensorlib.raise_op import Assert
from tests.distributions import multivariate_rows, test_transforms, univariate_rows
from tests.linalg import test_table as linalg_table
from tests.random import test_table as random_table
from tests.signal import test_signal
from tests.stored.objects import X
from tests.support import MODES, central_differences
from tests.tensor import table, test_special


def entries():
    """Pairs of a name, which begins with the entry's kind, and a dict."""
    kinds = {
        "graph": [tensor_graphs, linalg_graphs, special_graphs, control_graphs, random_graphs],
        "cost": [costs],
        "function": [functions],
        "family": [families],
        "transform": [transforms],
    }
    for kind, sources in kinds.items():
        for source in sources:
            for name, entry in source():
                yield f"{kind}/{name}", entry


def graph(inputs, outputs, arguments, expected):
    return {"inputs": inputs, "outputs": outputs, "arguments": arguments, "expected": expected}


def tensor_graphs():
    for name, rows in {**table.GROUPS, **test_signal.GROUPS}.items():
        inputs, outputs, arguments, expected = [], [], [], []
        for row in rows:
            own = row.inputs(arrays := row.sample())
            inputs += own
            outputs += row.outputs(own)
            arguments += arrays
            expected += row.expected(arrays)
        yield name, graph(inputs, outputs, arguments, expected)


def linalg_graphs():
    for name, rows in linalg_table.GROUPS.items():
        inputs = linalg_table.variables(arrays := linalg_table.draw(rows, 0))
        outputs = linalg_table.apply(rows, "ours", inputs)
        expected = linalg_table.apply(rows, "reference", arrays)
        yield f"linalg-{name}", graph(inputs, outputs, arrays, expected)


def special_graphs():
    inputs, outputs, arguments, expected = [], [], [], []
    for name, row in test_special.TABLE.items():
        given = test_special.columns(row.points[:1])
        inputs += given
        arguments += given.values()
        outputs.append(getattr(test_special.special, name)(*given))
        expected.append(np.array([float(row.exact(*row.points[0]))]))
    yield "special", graph(inputs, outputs, arguments, expected)


def control_graphs():
    x = pt.dvector("x")
    taps = {"initial": x[:2], "taps": [-2, -1]}
    options = {"return_updates": False}
    wrapped = tl.compile.ops.wrap_py([x.type], [x.type])(np.cbrt)
    pairs = [
        (
            tl.scan(lambda a, b: a + b, outputs_info=[taps], n_steps=3, **options),
            [1.5, 2.7, 4.2],
        ),
        (
            tl.scan(lambda a: (2 * a, tl.scan.until(a > 1)), None, x[0], n_steps=9, **options),
            [0.6, 1.2, 2.4],
        ),
        (tl.grad(tl.scan(lambda a, b: a * b, x, pt.ones(()), **options)[-1], x), X.prod() / X),
        (tl.ifelse(x[0] > 1, x, -x), -X),
        (Assert("x is positive")(x, (x > 0).all()), X),
        (Print("x")(x), X),
        (wrapped(x), np.cbrt(X)),
        (pt.special.softmax(x), special.softmax(X)),
        (pt.special.log_softmax(x), special.log_softmax(X)),
        (x * tl.shared(X, "weights"), X * X),
    ]
    outputs, expected = zip(*pairs, strict=True)
    yield "control", graph([x], list(outputs), [X], list(expected))


def random_graphs():
    """Draws are NumPy's from the same generator."""
    outputs, expected = [], []
    for seed, row in enumerate(random_table.TABLE):
        draw = getattr(random, row.name)
        size, generator = random_table.N, np.random.default_rng(seed)
        rng = random.shared_rng(seed=seed)
        outputs.append(draw(**row.parameters, **row.options, size=size, rng=rng)[:3])
        if row.numpy:
            draws = row.numpy(generator)
        else:
            draws = getattr(generator, row.name)(*row.parameters.values(), size=size, **row.options)
        expected.append(draws[:3].copy())
    yield "random", graph([], outputs, [], expected)


def costs():
    """Scalars that are differentiated only after they are opened, which needs the ops' rules."""
    for name, rows in {**table.GROUPS, **test_signal.GROUPS}.items():
        inputs, wrt, terms, arguments, expected = [], [], [], [], []
        for check in (row.derivatives for row in rows):
            if check.varied and check.weights:
                own = check.row.inputs(check.arrays)
                terms.append(check.cost(check.row.outputs(own), check.weights.values()))
                inputs += own
                wrt += [own[at] for at in check.varied]
                arguments += check.arrays
                expected += check.expected[: len(check.varied)]
        if terms:
            yield name, graph(inputs, terms, arguments, expected) | {"wrt": wrt}

    x, inner = pt.dvector("x"), pt.dvector("inner")
    matrix = pt.outer(x, x) + pt.diag(x)

    def reference(a):
        m = np.outer(a, a) + np.diag(a)
        algebra = np.linalg.slogdet(m)[1] + np.linalg.solve(m, a**2).sum()
        spectrum = np.linalg.eigvalsh(m)[-1] + np.linalg.svd(m)[1][0]
        return algebra + spectrum + special.logsumexp(a) + special.gammainc(a, 1).sum()

    terms = [
        tl.linalg.slogdet(matrix)[1],
        tl.linalg.solve(matrix, x**2).sum(),
        tl.linalg.eigh(matrix)[0][-1],
        tl.linalg.svd(matrix, compute_uv=False)[0],
        tl.OpFromGraph([inner], [pt.logsumexp(inner)])(x),
        pt.gammainc(x, 1.0).sum(),
    ]
    yield (
        "composites",
        graph([x], terms, [X], [central_differences(reference, [X], 0)]) | {"wrt": [x]},
    )

    terms = [
        (x * gradient.zero_grad(x)).sum(),
        (x * gradient.disconnected_grad(x)).sum(),
        gradient.grad_scale(x, 3).sum(),
        (9 * gradient.grad_clip(x, -1, 1)).sum(),
    ]
    yield "overrides", graph([x], terms, [X], [2 * X + 4]) | {"wrt": [x]}


def functions():
    for mode in MODES:
        x = pt.dvector("x")
        function = tl.function([x], [pt.logsumexp(x), tl.grad(pt.logsumexp(x), x)], mode)
        expected = [special.logsumexp(X), special.softmax(X)]
        yield mode, {"function": function, "arguments": [X], "expected": expected}


def gumbel_logp(x, mu):
    return (x - mu) - pt.exp(x - mu)


def gumbel_draws(mu, rng, size):
    return -rng.gumbel(-mu, size=size)


def family(distribution, value, logp, is_prior):
    """A distribution, and a model that observes `value` from it and may have it as a prior too."""
    model = tl.Model()
    model.observe("y", distribution, value)
    if is_prior:
        model.param("x", distribution, shape=value.shape, initval=value)
    else:
        model.param("x", dist.Flat())
    return {
        "distribution": distribution,
        "value": value,
        "logp": logp,
        "model": model,
        "model_logp": np.sum(logp) * (2 if is_prior else 1),
    }


def families():
    for at, row in enumerate(univariate_rows.ROWS):
        reference = row.reference(**row.values)
        if row.family == "CustomDist":  # The table's lambdas cannot be pickled.
            d = dist.CustomDist(row.values["mu"], logp=gumbel_logp, random=gumbel_draws)
        else:
            d = row.distribution(row.values)
        value = reference.ppf(np.array([0.47, 0.78]))
        is_scipy_count = isinstance(getattr(reference, "dist", None), stats.rv_discrete)
        logp = (reference.logpmf if is_scipy_count else reference.logpdf)(value)
        has_atoms = d.support.integer or row.family.startswith(("Censored", "Hurdle"))
        yield f"{row.family}-{at}", family(d, value.astype(d.dtype), logp, not has_atoms)
    for at, row in enumerate(multivariate_rows.ROWS, len(univariate_rows.ROWS)):
        d = row.distribution(row.values)
        value = d.draw(random.RandomStream(0)).eval(mode="FAST_COMPILE")
        members = [{name: x[member] for name, x in row.values.items()} for member in range(2)]
        logp = [row.reference(**each)[0](x) for each, x in zip(members, value, strict=True)]
        yield f"{row.family}-{at}", family(d, value, np.array(logp), not d.support.integer)


def transforms():
    """A flat prior leaves only the Jacobian in the density; here it is by finite differences."""
    for name, (transform, shape, free) in test_transforms.CASES.items():
        y = pt.tensor(shape=shape, dtype="float64")
        backward = tl.function([y], transform.backward(y), "FAST_COMPILE")
        point = np.random.default_rng(0).uniform(-1, 1, shape)
        moves = 1e-6 * np.eye(point.size).reshape(-1, *shape)
        slopes = [(free(backward(point + h)) - free(backward(point - h))) / 2e-6 for h in moves]
        value, model = backward(point), tl.Model()
        model.param("x", dist.Flat(), shape=value.shape, transform=transform, initval=value)
        model.param("positive", dist.HalfFlat())
        entry = {"transform": transform, "model": model, "density": model.compile("FAST_COMPILE")}
        log_jacobian = np.linalg.slogdet(np.reshape(slopes, (point.size, -1)))[1]
        yield name, entry | {"point": point, "value": value, "log_jacobian": log_jacobian}
