import numpy as np
import pytest

import tensorlib as tl
from tensorlib import distributions as dist


@pytest.fixture
def grouped():
    """A regression with an intercept for each group."""
    m = tl.Model(coords={"shop": ["north", "south", "east"], "week": [1, 2, 3, 4]})
    shop = m.data("shop_of", [0, 2, 1, 2], dims="week")
    price = m.data("price", [0.5, -1.0, 2.0, 0.0], dims="week")
    level = m.param("level", dist.Normal(0, 2), dims="shop")
    sigma = m.param("sigma", dist.HalfNormal(1))
    mu = m.track("mu", level[shop] - price, dims="week")
    m.observe("y", dist.Normal(mu, sigma), np.array([1, 0, -2, 3]), dims="week")
    return m
