"""The demo recovers what it simulated, predicts what it has not seen, and fits a user's file."""

import importlib
import itertools

import arviz as az
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.image import imread

from tests.support import assert_close


@pytest.fixture
def demo(monkeypatch, request):
    monkeypatch.syspath_prepend(request.config.rootpath / "examples")
    return importlib.import_module("media_mix")


@pytest.fixture
def table(demo):
    sales = demo.simulate(seed=2, weeks=60)[0]
    return pd.concat([sales.target, sales.spend, sales.controls], axis=1).rename_axis("week")


def test_simulated_effects_are_recovered(demo, tmp_path, capsys):
    demo.main(["--output", str(tmp_path), "--draws", "400"])
    summary = pd.read_csv(tmp_path / "summary.csv", index_col=[0, 1])
    width = summary["95%"] - summary["5%"]
    assert ((summary["mean"] - summary["true"]).abs() < width).all()
    assert (width["retention"] < 0.2).all() and (width["effect"] < 0.05).all()
    assert (summary["R-hat"] < 1.02).all() and (summary["ESS"] > 400).all()
    printed = capsys.readouterr().out
    assert "Caution" not in printed
    inside = printed.split("Held out: ")[1].split(" of 13 ")[0]
    assert int(inside) >= 9
    assert az.from_netcdf(tmp_path / "trace.nc")["posterior"]["effect"].shape == (4, 400, 3)
    assert imread(tmp_path / "media_mix.png").std() > 0 < imread(tmp_path / "returns.png").std()
    returns = pd.read_csv(tmp_path / "returns.csv", index_col=0)
    width = returns["return 95%"] - returns["return 5%"]
    assert ((returns["return"] - returns["true return"]).abs() < width).all() and (width < 2).all()
    assert (returns["marginal"] < returns["return"]).all()
    assert_close(returns["best spend"].sum(), returns["spend"].sum())


def test_returns_and_the_best_budget_are_those_of_the_true_curves(demo):
    sales, truth = demo.simulate(seed=3, weeks=60)
    study = demo.Study(sales, holdout=5)
    # Two draws, of which the second has twice the effect of search.
    draws = {name: np.array([[x, x]]) for name, x in truth.in_model_units(study).items()}
    draws["effect"][0, 1, 1] *= 2
    posterior = {name: xr.DataArray(x) for name, x in draws.items()}
    response, spend = demo.Response({"posterior": posterior}, study), study.amounts[:, :55]

    def expected(multiple):
        return truth.added(spend, multiple) * [1, 1.5, 1]

    table = demo.returns(response)
    assert_close(table["return"].to_numpy(), expected(1) / spend.mean(axis=1))
    slope = (expected(1 + 1e-5) - expected(1 - 1e-5)) / 2e-5
    np.testing.assert_allclose(table["marginal"], slope / spend.mean(axis=1), rtol=1e-7)

    total, shares = 60_000, spend.sum(axis=1) / spend.sum()
    budget = demo.best_budget(response, total)

    def sales_of(plan):
        return expected(np.asarray(plan)[:, None] / spend.mean(axis=1, keepdims=True)).sum()

    assert_close(budget.best.sum(), float(total))
    assert_close(budget.gains.mean(), sales_of(budget.best) - sales_of(total * shares))
    assert (budget.best > 0.5 * total * shares).all() and (budget.best < 2 * total * shares).all()
    for giver, taker in itertools.permutations(np.eye(3), 2):
        assert sales_of(budget.best + 100 * (taker - giver)) < sales_of(budget.best)


def test_a_channel_whose_effect_is_as_wide_as_its_prior_is_named(demo):
    study = demo.Study(demo.simulate(seed=1)[0], holdout=5)
    scales = 0.5 * study.average_spend / study.average_spend.sum() * [0.1, 1, 0.5]
    draws = abs(np.random.default_rng(0).normal(0, scales, (2, 500, 3)))
    trace = {"posterior": {"effect": xr.DataArray(draws)}}
    assert demo.uninformed_channels(trace, study) == ["search"]


def test_geos_of_different_sizes_and_effects_are_fitted(demo, tmp_path):
    usual = importlib.import_module("media_simulation").EFFECTS
    tables, true = {}, {}
    for seed, (geo, size, factor) in enumerate([("N", 1, 1.5), ("S", 0.1, 0.6), ("E", 3, 1)]):
        sales, truth = demo.simulate(seed, 50, usual | {"effect": usual["effect"] * factor})
        tables[geo] = pd.concat([size * sales.target, size * sales.spend, sales.controls], axis=1)
        spend = sales.spend.to_numpy().T[:, :48]
        true[geo] = pd.Series(truth.added(spend) / spend.mean(axis=1), list(sales.spend))
    table = pd.concat(tables, names=["region", "week"]).sample(frac=1, random_state=0)
    table.to_csv(path := tmp_path / "sales.csv")
    columns = "--date week --geo region --target sales --channels tv search social --controls price"
    options = ["--output", str(tmp_path), "--draws", "200", "--holdout", "2"]
    demo.main([str(path), *columns.split(), *options])
    found = pd.read_csv(tmp_path / "geo_returns.csv", index_col=[0, 1])
    error = (found["return"] - pd.concat(true).loc[found.index].to_numpy()).abs()
    assert len(found) == 9 and (error < found["return 95%"] - found["return 5%"]).all()
    assert found.loc[("N", "tv"), "return 5%"] > found.loc[("S", "tv"), "return 95%"]
    whole = pd.read_csv(tmp_path / "returns.csv", index_col=0)
    parts = (found["return"] * found["spend"]).groupby("channel").sum()[whole.index]
    assert_close((whole["return"] * whole["spend"]).to_numpy(), parts.to_numpy())


def test_earlier_spend_carries_into_the_held_out_periods(demo):
    study = demo.Study(demo.simulate(seed=1)[0], holdout=5)
    parameters = np.full(3, 0.8), np.ones(3), np.ones(3)
    whole, late = (
        importlib.import_module("media_model")
        .media_effect(study.data(periods)["spend"], *parameters)
        .eval(mode="FAST_COMPILE")
        for periods in (slice(0, len(study.dates)), study.held_out)
    )
    assert_close(late, whole[:, -5:])


def test_held_out_periods_do_not_reach_the_fit(demo):
    sales, altered = demo.simulate(seed=1)[0], demo.simulate(seed=1)[0]
    for part in altered.target, altered.spend, altered.controls:
        part.iloc[-5:] *= 3
    one, other = (demo.Study(each, holdout=5) for each in (sales, altered))
    assert one.average_sales == other.average_sales
    for name, values in one.data(one.training).items():
        assert_close(other.data(other.training)[name], values)


def test_a_spreadsheet_is_fitted(demo, table, tmp_path):
    path = tmp_path / "umsatz.csv"
    table = table.rename(columns={"tv": "Fernsehen $ß_$"})
    table.to_csv(path, sep=";", decimal=",", date_format="%d.%m.%Y", encoding="cp1252")
    columns = ["--date", "week", "--target", "sales", "--channels", "Fern*", "search", "social"]
    demo.main([str(path), *columns, "--output", str(tmp_path), "--draws", "200", "--holdout", "1"])
    summary = pd.read_csv(tmp_path / "summary.csv", index_col=[0, 1])
    assert "true" not in summary
    assert abs(summary.loc[("retention", "Fernsehen $ß_$"), "mean"] - 0.7) < 0.2


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--channels", "radio"], "no column 'radio'"),
        (["--channels", "tv", "unused"], "'unused' is 0 in all 47 training rows"),
        (["--channels", "tv", "--holdout", "50"], "60 periods and 50 are held out"),
        ([], "channels is missing"),
    ],
)
def test_unusable_input_stops_with_a_message(demo, table, tmp_path, arguments, message):
    path, output = tmp_path / "sales.csv", tmp_path / "output"
    table.assign(unused=0).to_csv(path)
    common = [str(path), "--date", "week", "--target", "sales", "--output", str(output)]
    with pytest.raises(SystemExit, match=message):
        demo.main(common + arguments)
    assert not output.exists()
