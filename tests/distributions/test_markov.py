import itertools

import numpy as np
import pytest

import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.errors import ParameterError, ShapeError
from tensorlib.random import RandomStream
from tests.support import assert_close

TABLES = np.array([[[0.9, 0.1], [0.3, 0.7]], [[0.0, 1.0], [0.5, 0.5]]])
PATHS = np.array(list(itertools.product(range(2), repeat=3)))
CHANCES = np.array([[0.25 * 3 ** z[0] * P[z[:-1], z[1:]].prod() for P in TABLES] for z in PATHS])


def test_density_and_draws_of_a_batch_of_chains(mode):
    chains = dist.DiscreteMarkovChain(TABLES, steps=2, init_dist=dist.Bernoulli(0.75))
    outputs = [dist.logp(chains, PATHS[:, None]), dist.logp(chains, [0, 2, 1])]
    logp, outside, draws = tl.function(
        [], [*outputs, chains.draw(RandomStream(1), (4000, 2))], mode
    )()
    assert_close(np.exp(logp), CHANCES)
    assert_close(outside, [-np.inf] * 2)
    assert_close((draws == PATHS[:, None, None]).all(-1).mean(1), CHANCES, atol=0.03)


def test_logits_and_a_uniform_first_state():
    chain = dist.DiscreteMarkovChain(logit_P=np.log(TABLES[0]) + 3)
    assert_close(dist.logp(chain, [1, 0, 0]).eval(), np.log(0.5 * 0.3 * 0.9))


def test_refusals():
    with pytest.raises(ShapeError, match="a row and a column for each state"):
        dist.DiscreteMarkovChain(np.ones((2, 3)) / 3)
    with pytest.raises(ParameterError, match="P must be"):
        dist.DiscreteMarkovChain(np.ones((2, 2)))
    with pytest.raises(TypeError, match="init_dist must give one integer"):
        dist.DiscreteMarkovChain(TABLES[0], init_dist=dist.Normal())
