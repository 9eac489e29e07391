"""The models of `models.py` in Stan, with the same data, names and parameterisation.

Where a model has several usual spellings, it has the one that stanli ran fastest. `hmm` is written
out because stanli lacks `hmm_marginal`.
"""

from typing import NamedTuple

import numpy as np

from benchmarks.datasets import Data, geo_mix, load, retail_mix


class Program(NamedTuple):
    """`start` is given where the other sides' model has an `initval`."""

    code: str
    data: Data
    start: Data | None = None


def primer() -> Program:
    code = """
    data { vector[3] y; }
    parameters { real mu; real<lower=0> sigma; }
    model { mu ~ std_normal(); sigma ~ std_normal(); y ~ normal(mu, sigma); }
    """
    return Program(code, {"y": [0.3, -1.0, 2.0]})


def eight_schools() -> Program:
    code = """
    data { vector[8] y, sigma; }
    parameters { real mu; real<lower=0> tau; vector[8] z; }
    transformed parameters { vector[8] theta = mu + tau * z; }
    model {
      mu ~ normal(0, 5);
      tau ~ cauchy(0, 5);
      z ~ std_normal();
      y ~ normal(theta, sigma);
    }
    """
    return Program(code, load("eight_schools"))


def radon() -> Program:
    code = """
    data { int N, J; array[N] int county_idx; vector[N] floor_measure, log_radon; }
    parameters {
      real mu_a; real<lower=0> sigma_a; vector[J] z_a;
      real mu_b; real<lower=0> sigma_b; vector[J] z_b;
      real<lower=0> sigma;
    }
    model {
      vector[J] a = mu_a + sigma_a * z_a;
      vector[J] b = mu_b + sigma_b * z_b;
      mu_a ~ normal(0, 10); sigma_a ~ std_normal(); z_a ~ std_normal();
      mu_b ~ normal(0, 10); sigma_b ~ std_normal(); z_b ~ std_normal();
      sigma ~ std_normal();
      log_radon ~ normal(a[county_idx] + b[county_idx] .* floor_measure, sigma);
    }
    """
    d = load("radon")
    return Program(code, d | {"N": len(d["log_radon"])})


def wells() -> Program:
    code = """
    data { int N; matrix[N, 3] x; array[N] int y; }
    parameters { real alpha; vector[3] beta; }
    model { y ~ bernoulli_logit_glm(x, alpha, beta); }
    """
    d = load("wells")
    x = np.column_stack([d["dist"] / 100, d["arsenic"], d["educ"] / 4])
    return Program(code, {"N": len(x), "x": x, "y": d["switched"]})


def irt() -> Program:
    code = """
    data { int I, J; array[I * J] int y; }
    parameters {
      vector<lower=0>[3] scale; vector[J] theta; vector<lower=0>[I] a; real mu_b; vector[I] b;
    }
    model {
      scale ~ cauchy(0, 2);
      theta ~ normal(0, scale[1]);
      a ~ lognormal(0, scale[2]);
      mu_b ~ normal(0, 5);
      b ~ normal(mu_b, scale[3]);
      y ~ bernoulli_logit(to_vector(theta * a' - rep_matrix((a .* b)', J)));
    }
    """
    y = load("irt")["y"]
    return Program(code, {"I": len(y), "J": y.shape[1], "y": y.ravel()})


def diamonds() -> Program:
    code = """
    data { int N; matrix[N, 24] x; vector[N] y; }
    parameters { vector[24] b; real Intercept; real<lower=0> sigma; }
    model {
      b ~ std_normal();
      Intercept ~ student_t(3, 8, 10);
      sigma ~ student_t(3, 0, 10);
      y ~ normal_id_glm(x, Intercept, b, sigma);
    }
    """
    d = load("diamonds")
    x = d["X"][:, 1:] - d["X"][:, 1:].mean(axis=0)
    return Program(code, {"N": len(x), "x": x, "y": d["Y"]})


def mixture() -> Program:
    code = """
    data { int N; vector[N] y; }
    parameters { ordered[2] mu; vector<lower=0>[2] sigma; real<lower=0, upper=1> theta; }
    model {
      mu ~ normal(0, 2);
      sigma ~ normal(0, 2);
      theta ~ beta(5, 5);
      target += sum(log_sum_exp(
        log(theta / sigma[1]) - 0.5 * square((y - mu[1]) / sigma[1]),
        log((1 - theta) / sigma[2]) - 0.5 * square((y - mu[2]) / sigma[2])));
    }
    """
    y = load("mixture")["y"]
    return Program(code, {"N": len(y), "y": y}, {"mu": [-1, 1], "sigma": [2, 2], "theta": 0.5})


def gp_poisson() -> Program:
    code = """
    data { array[11] real x; array[11] int k; }
    parameters { real<lower=0> rho, alpha; vector[11] z; }
    transformed parameters {
      vector[11] f = cholesky_decompose(add_diag(gp_exp_quad_cov(x, alpha, rho), 1e-10)) * z;
    }
    model {
      rho ~ gamma(25, 4);
      alpha ~ normal(0, 2);
      z ~ std_normal();
      k ~ poisson_log(f);
    }
    """
    return Program(code, load("gp_poisson"))


def garch() -> Program:
    code = """
    data { int T; vector[T] y; real sigma1; }
    parameters {
      real mu; real<lower=0> alpha0; real<lower=0, upper=1> alpha1;
      real<lower=0, upper=1 - alpha1> beta1;
    }
    model {
      vector[T] shock = alpha0 + alpha1 * square(y - mu);
      vector[T] v;
      v[1] = square(sigma1);
      for (t in 2:T) v[t] = shock[t - 1] + beta1 * v[t - 1];
      y ~ normal(mu, sqrt(v));
    }
    """
    d = load("garch")
    return Program(code, d | {"T": len(d["y"])})


def hmm() -> Program:
    code = """
    data { int T; vector[T] y; }
    parameters { simplex[2] theta1, theta2; ordered[2] mu; }
    model {
      vector[T] e1 = -0.5 * square(y - mu[1]), e2 = -0.5 * square(y - mu[2]);
      vector[2] from1 = log(theta1), from2 = log(theta2);
      real f1 = e1[1], f2 = e2[1];
      for (t in 2:T) {
        real next1 = log_sum_exp(f1 + from1[1], f2 + from2[1]) + e1[t];
        f2 = log_sum_exp(f1 + from1[2], f2 + from2[2]) + e2[t];
        f1 = next1;
      }
      mu ~ normal([3, 10]', 1);
      target += log_sum_exp(f1, f2);
    }
    """
    y, even = load("hmm")["y"], [0.5, 0.5]
    return Program(code, {"T": len(y), "y": y}, {"theta1": even, "theta2": even, "mu": [3, 10]})


def _lagged(spend: np.ndarray, lags: int) -> np.ndarray:
    """A last axis of lags, so that carry-over is a product of data and a short vector."""
    padded = np.concatenate([np.zeros((*spend.shape[:-1], lags - 1)), spend], axis=-1)
    return np.lib.stride_tricks.sliding_window_view(padded, lags, axis=-1)[..., ::-1]


_RESPONSE = """
functions {
  vector response(matrix lagged, vector lags, real retention, real lam) {
    vector[rows(lags)] weights = exp(log(retention) * lags);
    return 2 * inv_logit(lagged * (lam / sum(weights) * weights)) - 1;
  }
}
"""


def mmm_retail() -> Program:
    code = """
    data {
      int C, T, K; array[C] matrix[T, 12] lagged; vector[12] lags;
      matrix[T, K] controls; vector[T] sales;
    }
    parameters {
      vector<lower=0, upper=1>[C] retention; vector<lower=0>[C] lam, beta; vector[K] gamma;
      real intercept; real<lower=0> sigma;
    }
    model {
      vector[T] mu = rep_vector(intercept, T);
      for (c in 1:C) mu += beta[c] * response(lagged[c], lags, retention[c], lam[c]);
      retention ~ beta(1, 3);
      lam ~ gamma(3, 1);
      beta ~ normal(0, 0.5);
      gamma ~ normal(0, 0.5);
      intercept ~ std_normal();
      sigma ~ normal(0, 0.5);
      sales ~ normal_id_glm(controls, mu, gamma, sigma);
    }
    """
    d = retail_mix()
    (channels, weeks), lagged = d["spend"].shape, _lagged(d.pop("spend"), 12)
    d |= {"C": channels, "T": weeks, "K": d["controls"].shape[1]}
    return Program(_RESPONSE + code, d | {"lagged": lagged, "lags": np.arange(12)})


def mmm_geo() -> Program:
    code = """
    data {
      int G, C, N; array[C] matrix[N, 8] lagged; vector[8] lags; array[N] int geo; vector[N] sales;
    }
    parameters {
      vector<lower=0, upper=1>[C] retention; vector<lower=0>[C] lam; vector[C] centre;
      vector<lower=0>[C] spread; matrix[G, C] z; vector[G] intercept; real<lower=0> sigma;
    }
    model {
      vector[N] mu = intercept[geo];
      for (c in 1:C) {
        vector[G] beta = exp(centre[c] + spread[c] * z[:, c]);
        mu += beta[geo] .* response(lagged[c], lags, retention[c], lam[c]);
      }
      retention ~ beta(1, 3);
      lam ~ gamma(3, 1);
      centre ~ normal(-1, 1);
      spread ~ normal(0, 0.5);
      to_vector(z) ~ std_normal();
      intercept ~ normal(1, 1);
      sigma ~ normal(0, 0.5);
      sales ~ normal(mu, sigma);
    }
    """
    spend, sales = geo_mix()
    geos, channels, weeks = spend.shape
    d = {"G": geos, "C": channels, "N": sales.size, "sales": sales.ravel(), "lags": np.arange(8)}
    d["lagged"] = _lagged(spend.swapaxes(0, 1), 8).reshape(channels, -1, 8)
    d["geo"] = np.repeat(np.arange(geos) + 1, weeks)
    return Program(_RESPONSE + code, d)
