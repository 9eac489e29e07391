"""What must hold of every program. The reference is its graph as written, run in NumPy."""

from contextlib import nullcontext, suppress

import numpy as np
import pytest

import tensorlib as tl
import tensorlib.tensor as pt
from tensorlib.graph import vectorize_graph
from tensorlib.graph.subgraph import Graph


def compiled(inputs, outputs, mode, givens=None):
    return tl.function(inputs, outputs, mode=mode, givens=givens, on_unused_input="ignore")


def assert_same(program, variables, results, expected):
    for variable, got, want in zip(variables, results, expected, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
        assert got.dtype == variable.dtype
        tolerance = 0 if variable in program.exact else 2e-3 if variable in program.single else 1e-8
        if tolerance:
            np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance)
        else:
            np.testing.assert_array_equal(got, want)


def check_values(program, modes):
    """Some inputs become shared variables, as the work on those is done apart and kept."""
    some = [x for x in program.inputs if program.chance(0.3)]
    inputs = [x for x in program.inputs if x not in some]
    arguments = [program.values[x] for x in inputs]
    for mode in modes:
        data = {x: tl.shared(np.zeros_like(program.values[x]), shape=x.type.shape) for x in some}
        with pytest.raises(program.error) if program.error else nullcontext():
            function = compiled(inputs, program.outputs, mode, data)
            with suppress(
                ValueError, IndexError
            ):  # This call leaves the arena and kept work stale.
                function(*arguments)
            for x, variable in data.items():
                variable.set_value(program.values[x])
            for _ in range(2):
                results = function(*arguments)
                if not program.error:
                    expected = [program.values[x] for x in program.outputs]
                    assert_same(program, program.outputs, results, expected)


def check_gradient(program, modes):
    """Against central differences, both from `grad` and from a `Density` where there can be one."""
    floats = [x for x in program.inputs if x.dtype == "float64"]
    cost = pt.add(0.0, *(pt.sin(x.astype("float64") / 8).sum() for x in program.outputs))
    directions = {x: program.numpy.normal(size=program.values[x].shape) for x in floats}

    def slope(step):
        ends = [
            [
                program.values[x] + at * directions[x] if x in floats else program.values[x]
                for x in program.inputs
            ]
            for at in (step, -step)
        ]
        above, below = (Graph(program.inputs, [cost]).evaluate(end)[0] for end in ends)
        return (above - below) / (2 * step)

    expected = slope(1e-6)
    if not np.isclose(expected, slope(1e-7), rtol=1e-5, atol=1e-5):
        return  # A kink lies within the step.
    gradients = tl.grad(cost, floats, disconnected_inputs="ignore")
    free = {x: pt.tensor(x.name, shape=program.values[x].shape) for x in floats}
    data = {
        x: tl.shared(program.values[x], shape=x.type.shape) for x in program.inputs if x not in free
    }
    logp = tl.graph.graph_replace(cost, free | data, strict=False)
    point, direction = (
        np.concatenate([d[x].ravel() for x in floats]) for d in (program.values, directions)
    )
    for mode in modes:
        if program.seed % 2 and point.size:
            flat = tl.Density(logp, [*free.values()], mode=mode).value_and_grad(point)[1]
        else:
            parts = compiled(program.inputs, gradients, mode)(*program.arguments)
            assert [part.shape for part in parts] == [program.values[x].shape for x in floats]
            flat = np.concatenate([part.ravel() for part in parts])
        np.testing.assert_allclose(flat @ direction, expected, rtol=1e-4, atol=1e-4)


def check_batching(program, modes):
    """Against a loop over three nearby values of some inputs."""
    floats = [x for x in program.inputs if x.dtype == "float64"]
    chosen = program.random.sample(floats, program.random.randint(1, len(floats)))
    values = {x: np.stack([program.values[x] * (1 + at / 1e5) for at in range(3)]) for x in chosen}
    members = [
        [values[x][at, ...] if x in values else program.values[x] for x in program.inputs]
        for at in range(3)
    ]
    expected = zip(*map(Graph(program.inputs, program.outputs).evaluate, members), strict=True)
    batch = program.random.choice([3, None])
    batched = {x: pt.tensor(x.name, shape=(batch, *x.type.shape)) for x in chosen}
    outputs = vectorize_graph(program.outputs, batched)
    expected = [
        np.stack(rows) if y.ndim > rows[0].ndim else rows[0]
        for y, rows in zip(outputs, expected, strict=True)
    ]
    for mode in modes:
        function = compiled([batched.get(x, x) for x in program.inputs], outputs, mode)
        results = function(*(values.get(x, program.values[x]) for x in program.inputs))
        assert_same(program, program.outputs, results, expected)
