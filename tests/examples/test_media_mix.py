"""The demo recovers what it simulated, predicts what it has not seen, and fits a user's file."""

import importlib

import arviz as az
import numpy as np
import pandas as pd
import pytest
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
    inside = capsys.readouterr().out.split("Held out: ")[1].split(" of 13 ")[0]
    assert int(inside) >= 9
    assert az.from_netcdf(tmp_path / "trace.nc")["posterior"]["effect"].shape == (4, 400, 3)
    assert imread(tmp_path / "media_mix.png").std() > 0


def test_earlier_spend_carries_into_the_held_out_periods(demo):
    study = demo.Study(demo.simulate(seed=1)[0], holdout=5)
    parameters = np.full(3, 0.8), np.ones(3), np.ones(3)
    whole, late = (
        demo.media_effect(study.data(periods)["spend"], *parameters).eval(mode="FAST_COMPILE")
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
        (["--channels", "tv", "--holdout", "50"], "60 rows and 50 are held out"),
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
