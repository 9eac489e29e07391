"""PyMC models of the kinds that people have. `MODELS` maps a name to a function that builds one.

Those named mmm_ and clv_ need pymc-marketing, and bambi_ Bambi. Data are simulated, but for the
marketing-mix models when `BENCHMARK_RETAIL` names a CSV file of weekly retail sales.
"""

import os

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt

from benchmarks import datasets

MODELS = {}


def model(fn):
    MODELS[fn.__name__] = fn
    return fn


def _rng():
    return np.random.default_rng(11)


# ---------------------------------------------------------------- pymc-marketing
def retail_frame():
    if path := os.environ.get("BENCHMARK_RETAIL"):
        df = pd.read_csv(path, parse_dates=["wk_strt_dt"])
    else:
        df = pd.DataFrame(datasets.load("retail"))
        df["wk_strt_dt"] = pd.date_range("2020-01-05", periods=len(df), freq="W")
        df.loc[:30, "mdsp_0"] = 0.0  # Weeks without spend are where gradients go wrong.
    channels = [c for c in df if c.startswith("mdsp_")]
    controls = [c for c in df if c not in ("wk_strt_dt", "sales", *channels)]
    numeric = [c for c in controls if not c.startswith("hldy_")]
    df[numeric] = (df[numeric] - df[numeric].mean()) / df[numeric].std()
    return df, channels, controls


def build_mmm(adstock, saturation, geos=0, **options):
    import pymc_marketing.mmm as mm

    df, channels, controls = retail_frame()
    if geos:  # split the national series into noisy regional shares
        rng, cols, parts = _rng(), [*channels, "sales"], []
        for g in range(geos):
            part = df.assign(geo=f"g{g}")
            part[cols] = part[cols] * rng.uniform(0.2, 0.4, (len(df), len(cols)))
            parts.append(part)
        df = pd.concat(parts, ignore_index=True)
        options["dims"] = ("geo",)
    mmm = mm.MMM(
        date_column="wk_strt_dt",
        target_column="sales",
        channel_columns=channels,
        control_columns=controls,
        adstock=getattr(mm, adstock)(l_max=8),
        saturation=getattr(mm, saturation)(),
        yearly_seasonality=2,
        **options,
    )
    mmm.build_model(df.drop(columns="sales"), df["sales"])
    return mmm


@model
def mmm_geometric_logistic():
    return build_mmm("GeometricAdstock", "LogisticSaturation").model


@model
def mmm_weibullcdf_tanh():
    return build_mmm("WeibullCDFAdstock", "TanhSaturation").model


@model
def mmm_by_geo():
    return build_mmm("GeometricAdstock", "LogisticSaturation", geos=3).model


@model
def mmm_time_varying():
    return build_mmm(
        "GeometricAdstock",
        "RootSaturation",
        time_varying_intercept=True,
        time_varying_media=True,
    ).model


def _customers(n=300):
    rng = _rng()
    age = rng.uniform(25, 40, n)
    repeats = rng.negative_binomial(1, 0.4, n)
    last = np.where(repeats > 0, age * rng.uniform(0.1, 0.95, n), 0.0)
    return pd.DataFrame(dict(customer_id=range(n), frequency=repeats, recency=last, T=age))


def _clv(name):
    from pymc_marketing import clv

    wrapper = getattr(clv, name)()
    wrapper.build_model(_customers())
    return wrapper.model


@model
def clv_pareto_nbd():
    return _clv("ParetoNBDModel")


# ------------------------------------------------------------------------- Bambi
def _bambi(formula, family):
    import bambi

    rng, n = _rng(), 300
    x, g = rng.normal(size=n), rng.integers(0, 12, n)
    eta = 0.6 * x + rng.normal(0, 0.5, 12)[g]
    df = pd.DataFrame(
        dict(
            x=x,
            z=rng.uniform(0, 6, n),
            g=pd.Categorical(g),
            h=pd.Categorical(rng.integers(0, 5, n)),
            hit=rng.binomial(1, 1 / (1 + np.exp(-eta))),
            n_events=rng.poisson(np.exp(eta)),
            grade=pd.Categorical(np.digitize(eta + rng.logistic(size=n), [-1, 0, 1]), ordered=True),
            pick=pd.Categorical(rng.choice(list("abc"), n)),
        )
    )
    df["y"] = np.sin(df.z) + eta + 0.3 * rng.standard_t(4, n)
    wrapper = bambi.Model(formula, df, family=family)
    wrapper.build()
    return wrapper.backend.model


@model
def bambi_logit_glmm():
    return _bambi("hit ~ x + (x | g)", "bernoulli")


@model
def bambi_spline_t():
    return _bambi("y ~ x + bs(z, df=8)", "t")


@model
def bambi_categorical():
    return _bambi("pick ~ x + z", "categorical")


# -------------------------------------------------------------------------- PyMC
@model
def pm_lkj_mvnormal():
    obs = _rng().multivariate_normal(np.zeros(4), 0.5 + 0.5 * np.eye(4), 100)
    with pm.Model() as m:
        chol, _, _ = pm.LKJCholeskyCov("L", n=4, eta=2, sd_dist=pm.Exponential.dist(1, size=4))
        pm.MvNormal("y", pm.Normal("mu", size=4), chol=chol, observed=obs)
    return m


def _curve(n):
    x = np.linspace(0, 10, n)
    return x[:, None], np.sin(x) + 0.2 * _rng().normal(size=n)


@model
def pm_gp_marginal():
    X, y = _curve(60)
    with pm.Model() as m:
        k = pm.HalfNormal("amp") ** 2 * pm.gp.cov.Matern52(1, pm.InverseGamma("ell", 4, 6))
        pm.gp.Marginal(cov_func=k).marginal_likelihood("y", X, y, sigma=pm.HalfNormal("noise"))
    return m


@model
def pm_mixture():
    rng = _rng()
    obs = rng.normal(rng.choice([-3.0, 0.0, 4.0], 300), 0.8)
    with pm.Model() as m:
        mu = pm.Normal("mu", [-2, 0, 2], 3, transform=pm.distributions.transforms.ordered)
        pm.NormalMixture(
            "y", pm.Dirichlet("w", np.ones(3)), mu, pm.HalfNormal("sd", size=3), observed=obs
        )
    return m


@model
def pm_truncated():
    rng = _rng()
    with pm.Model() as m:
        base = pm.Gamma.dist(pm.LogNormal("a"), pm.LogNormal("b"))
        pm.Truncated("y", base, lower=0.2, upper=4, observed=rng.uniform(0.3, 3.5, 100))
        pm.TruncatedNormal(
            "z", pm.Normal("mu"), pm.HalfNormal("sd"), lower=0, observed=abs(rng.normal(size=100))
        )
    return m


@model
def pm_ar2():
    with pm.Model() as m:
        pm.AR(
            "y",
            pm.Normal("rho", 0, 0.3, size=3),
            pm.HalfNormal("sd"),
            constant=True,
            init_dist=pm.Normal.dist(0, 2),
            observed=_rng().normal(size=200),
        )
    return m


@model
def pm_garch():
    with pm.Model() as m:
        a = pm.Uniform("a", 0, 1)
        pm.GARCH11(
            "y",
            pm.HalfNormal("omega"),
            a,
            pm.Uniform("b", 0, 1 - a),
            1.0,
            observed=_rng().normal(size=200),
        )
    return m


@model
def pm_scan_smoothing():
    y = _rng().normal(size=150).cumsum()
    with pm.Model() as m:
        level = pytensor.scan(
            lambda obs, prev, a: a * obs + (1 - a) * prev,
            sequences=[pt.as_tensor(y[:-1])],
            outputs_info=[pm.Normal("start")],
            non_sequences=[pm.Beta("a", 2, 2)],
            return_updates=False,
        )
        pm.Normal("y", level, pm.HalfNormal("sd"), observed=y[1:])
    return m


@model
def pm_zerosum():
    rng = _rng()
    i, j = rng.integers(0, 6, 200), rng.integers(0, 4, 200)
    with pm.Model() as m:
        row = pm.ZeroSumNormal("row", pm.HalfNormal("tau"), shape=6)
        cell = pm.ZeroSumNormal("cell", 0.5, n_zerosum_axes=2, shape=(6, 4))
        pm.Poisson(
            "y", pt.exp(pm.Normal("base") + row[i] + cell[i, j]), observed=rng.poisson(2, 200)
        )
    return m


@model
def pm_data_regression():
    """All inputs are pm.Data, and the row count has already been changed once."""
    rng = _rng()

    def batch(n):
        return dict(X=rng.normal(size=(n, 3)), g=rng.integers(0, 8, n), obs=rng.normal(size=n))

    first = batch(100)
    with pm.Model(coords=dict(row=range(100), col=list("abc"), grp=range(8))) as m:
        X = pm.Data("X", first["X"], dims=("row", "col"))
        g, obs = pm.Data("g", first["g"], dims="row"), pm.Data("obs", first["obs"], dims="row")
        u = pm.Normal("u", dims="grp") * pm.HalfNormal("tau")
        pm.Normal(
            "y",
            X @ pm.Normal("b", dims="col") + u[g],
            pm.HalfNormal("sd"),
            observed=obs,
            dims="row",
        )
        pm.set_data(batch(140), coords=dict(row=range(140)))
    return m


@model
def pm_missing_values():
    y = _rng().normal(size=60)
    y[::7] = np.nan
    with pm.Model() as m:
        pm.Normal("y", pm.Normal("mu"), pm.HalfNormal("sd"), observed=y)
    return m


@model
def pm_dims_hierarchical():
    import pymc.dims as pmd

    rng = _rng()
    with pm.Model(coords=dict(row=range(120), col=list("abc"), grp=range(6))) as m:
        X = pmd.Data("X", rng.normal(size=(120, 3)), dims=("row", "col"))
        g = pmd.Data("g", rng.integers(0, 6, 120), dims=("row",))
        obs = pmd.Data("obs", rng.normal(size=120), dims=("row",))
        u = pmd.ZeroSumNormal("u", core_dims=("grp",), dims=("grp",))
        mean = X.dot(pmd.Normal("b", dims=("col",))) + u.isel(grp=g)
        pmd.Normal("y", mean, pmd.HalfNormal("sd"), observed=obs)
    return m
