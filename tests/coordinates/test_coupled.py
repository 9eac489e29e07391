"""Expanding a likelihood in several values together, against Hessians written out by hand."""

import numpy as np
import pytest
from scipy import linalg

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.coordinates.blocks import BlockHessian, NoBlocksError
from tensorlib.sampling.planning import choose_target
from tests.support import assert_close


def test_blocks_and_a_border_take_few_gradients():
    rng, calls = np.random.default_rng(0), []
    roots = [rng.normal(size=(n, n)) for n in [3, 4] * 40]
    matrix = linalg.block_diag(np.eye(2), *(root @ root.T for root in roots))
    matrix[:2] = rng.normal(size=(2, len(matrix)))
    order = rng.permutation(len(matrix))
    matrix = ((matrix + matrix.T) / 2)[order][:, order]

    def gradient(move):
        calls.append(move)
        return 1 - matrix @ move

    hessian = BlockHessian(gradient, len(matrix))
    calls.clear()
    assert_close(hessian.curvature(gradient).toarray(), matrix, 0, 1e-7)
    assert len(calls) == 1 + 4 + 2
    assert np.array_equal(hessian.pattern().toarray() > 0, matrix != 0)


def test_a_dense_hessian_is_given_up():
    with pytest.raises(NoBlocksError):
        BlockHessian(lambda move: np.full(300, move.sum()), 300)


@pytest.mark.parametrize("is_centred", [True, False])
def test_log_normal_slopes_are_whitened_with_their_intercepts(is_centred):
    rng = np.random.default_rng(1)
    spend = 5 + rng.random((6, 50))  # So that a slope and its intercept are all but collinear.
    y = 1 + rng.lognormal(0, 0.3, (6, 1)) * spend + rng.normal(0, 0.002, spend.shape)
    m = tl.Model()
    s, a = m.param("s", dist.HalfNormal(1)), m.param("a", dist.Normal(0, 3), shape=6)
    b = m.param("b", dist.Normal(0, s if is_centred else 1), shape=6)
    slopes = (b if is_centred else s * b).exp()
    m.observe("y", dist.Normal(a[:, None] + slopes[:, None] * spend, 0.002), y)

    target = choose_target(m, "FAST_COMPILE", True)
    position = np.r_[-1.0, 0.3 * rng.normal(size=12)]
    logp, gradient = target.density.value_and_grad(position)
    assert_close(gradient[1:], -position[1:], 0, 0.3)
    moves = 1e-3 * np.eye(13)
    columns = [target.to_model(position + h) - target.to_model(position - h) for h in moves]
    as_written = m.compile("FAST_COMPILE").value_and_grad(target.to_model(position))[0]
    assert_close(logp, as_written + np.linalg.slogdet(np.array(columns) / 2e-3)[1], 0, 1e-4)
