"""Several copies of a random program or model, on data of other values and lengths, are batched."""

from contextlib import nullcontext
from unittest import mock

import numpy as np
import pytest

import tensorlib as tl
from tensorlib.graph.basic import Constant, constant
from tensorlib.graph.replace import clone_replace
from tensorlib.graph.traversal import graph_inputs
from tensorlib.model.joint import evaluate_all
from tensorlib.model.rows import ForEachRow
from tensorlib.rewrite.batching import families
from tests.fuzz.formulas import GRAPH, Language
from tests.fuzz.model_checks import Reference, check_slope
from tests.fuzz.models import RandomModel
from tests.fuzz.programs import Program

COPIES = 3


def check_like_terms(seed, modes):
    check = check_copies_of_model if seed % 3 == 0 else check_copies_of_program
    with mock.patch.object(families, "FEWEST_MEMBERS", COPIES):
        check(seed, modes)


def check_copies_of_program(seed, modes):
    """Each input is common to the copies, or each has its own: data, or given for each row."""
    program = Program(seed, 2 + seed % 7, smooth=False)
    leaves = [x for x in graph_inputs(program.outputs) if x in program.values]
    kinds = {x: program.random.choice(["common", "data", "data", "data", "row"]) for x in leaves}
    rows, is_ragged = len(program.arguments[0]), program.chance(0.5)
    made, given, outputs = {}, {}, []
    for copy in range(COPIES):
        for x, kind in kinds.items():
            value = program.values[x]
            if kind == "common" and copy:
                continue
            if value.ndim and copy:
                value = np.roll(value, copy, 0)
                if is_ragged and len(value) == rows and x.type.shape[0] is None and kind != "row":
                    value = value[copy:]
            if isinstance(x, Constant):
                made[x] = constant(value)
            elif kind == "row":
                made[x] = x.type()
                given[made[x]] = value
            else:
                made[x] = tl.shared(value, shape=x.type.shape)
        outputs += clone_replace(program.outputs, made)
    try:
        expected, error = evaluate_all(outputs, given), None
    except (IndexError, ValueError):
        error = IndexError, ValueError
    for mode in modes:
        with pytest.raises(error) if error else nullcontext():
            for_each_row = ForEachRow(list(given), {}, dict(enumerate(outputs)), mode)
            results = for_each_row((2,), *(np.stack([x, x]) for x in given.values()))
        for found, wanted in zip(results.values(), expected, strict=True) if not error else ():
            assert (found.shape, found.dtype) == ((2, *wanted.shape), wanted.dtype)
            tolerance = 2e-3 if program.single else 1e-8
            np.testing.assert_allclose(found[1], wanted, tolerance, tolerance)


def copies_of(spec):
    """A model with the observations of `spec` several times, on some of the rows each."""
    model, common, is_ragged = tl.Model(), {}, spec.rows > 2 and spec.chance(0.6)
    n_common = spec.random.randint(0, len(spec.parameters))
    for copy in range(COPIES):
        rows = spec.numpy.permutation(spec.rows)[copy if is_ragged else 0 :]
        shared = {at: model.data(f"x{at}_{copy}", spec.columns[at][rows]) for at in spec.changeable}

        def data(at, rows=rows, shared=shared):
            return shared[at] if at in shared else GRAPH.constant(spec.columns[at][rows])

        t = Language(GRAPH, dict(common), data, True)
        for at, (name, (family, arguments, value, transform)) in enumerate(spec.parameters.items()):
            if name not in common:
                prior = family.ours(*map(t, arguments))
                x = model.param(f"{name}_{copy}", prior, value.shape, None, transform, value)
                t.parameters[name] = x
                common |= {name: x} if at < n_common else {}
        for name, (family, arguments, value, _) in spec.observed.items():
            model.observe(f"{name}_{copy}", family.ours(*map(t, arguments)), value[rows])
    return model


def check_copies_of_model(seed, modes):
    """Against the graph as written where that is precise, and else against unbatched code."""
    spec = RandomModel(seed)
    model = copies_of(spec)
    reference, normal = Reference(spec, model), spec.numpy.normal
    joint, start = reference.joint, reference.joint.point()
    with mock.patch.object(families, "FEWEST_MEMBERS", np.inf):
        unbatched = model.compile("FAST_COMPILE")
    for mode in modes:
        density = model.compile(mode)
        for scale in 0.1, 0.4, 3:
            point = start + scale * normal(size=start.size)
            (logp, gradient), expected = (d.value_and_grad(point) for d in (density, unbatched))
            if np.isfinite(expected[0]) and np.isfinite(expected[1]).all():
                np.testing.assert_allclose(logp, expected[0], 1e-8, 1e-8)
                np.testing.assert_allclose(
                    gradient, expected[1], 0, 1e-6 * (1 + abs(gradient).max())
                )
            else:
                assert np.isfinite(expected[0]) or not np.isfinite(logp)
        check_slope(reference, density, start, normal(size=start.size))
        wanted = joint.recorded | {name: joint.terms[name].logp for name in joint.observations}
        found = density.constrain(start) | density.log_likelihood(start)
        for name, value in zip(
            wanted, evaluate_all([*wanted.values()], joint.split(start)), strict=True
        ):
            assert found[name].shape == value.shape
            np.testing.assert_allclose(found[name], value, 1e-6, 1e-8)
