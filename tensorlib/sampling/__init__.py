"""Drawing from a model: NUTS, predictive draws and the traces that hold them."""

from tensorlib.sampling.diagnostics import SamplingWarning
from tensorlib.sampling.mcmc import sample
from tensorlib.sampling.optimize import find_map
from tensorlib.sampling.planning import plan
from tensorlib.sampling.predictive import (
    compute_log_likelihood,
    sample_posterior_predictive,
    sample_prior_predictive,
)

__all__ = [
    "SamplingWarning",
    "compute_log_likelihood",
    "find_map",
    "plan",
    "sample",
    "sample_posterior_predictive",
    "sample_prior_predictive",
]
