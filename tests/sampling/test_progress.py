import re
import sys
import types

import pytest

from tensorlib.sampling import SamplingWarning

DONE = r"{} +done +\S+ +300/300 +\d+ +\d\.\d+ +\d+\.\d"


def plain(text):
    return re.sub(r"\x1b\[[\d;?]*[A-Za-z]", "", text)


@pytest.fixture(autouse=True)
def plain_environment(monkeypatch):
    for name in ("FORCE_COLOR", "NO_COLOR", "TTY_COMPATIBLE", "TTY_INTERACTIVE"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("COLUMNS", "80")


def test_a_log_gets_plain_lines(schools, quick, capsys):
    trace = quick(schools, progressbar=True)
    out, err = capsys.readouterr()
    divergences = int(trace["sample_stats"]["diverging"].sum())
    assert not out and "\x1b" not in err and "\r" not in err
    expected = f"sample: 1000/1000 draws with warm-up; chains: 2 done; divergences: {divergences};"
    assert err.splitlines()[-1].startswith(expected)


def test_a_terminal_gets_a_row_for_each_chain(schools, quick, capsys, monkeypatch, on_transitions):
    monkeypatch.setenv("FORCE_COLOR", "1")
    on_transitions(lambda cursor: 1 / (cursor.chain != 1))
    with pytest.warns(SamplingWarning, match="Chain 1 failed"):
        trace = quick(schools, chains=3, progressbar=True)
    last = plain(capsys.readouterr().err).rpartition("Chain")[2]
    assert re.search(DONE.format(0), last) and re.search("1 +failed", last)
    assert f"{float(trace['sample_stats']['step_size'][0, -1]):.3g}" in last


def test_a_notebook_gets_one_display_that_is_updated(schools, quick, capsys, monkeypatch):
    shown, updates = [], []

    def display(table, display_id):
        shown.append(table)
        return types.SimpleNamespace(update=updates.append)

    monkeypatch.setattr("rich.console._is_jupyter", lambda: True)
    monkeypatch.setitem(sys.modules, "IPython.display", types.SimpleNamespace(display=display))
    quick(schools, progressbar=True)
    forms = updates[-1]._repr_mimebundle_(None, None)
    assert len(shown) == 1 and "Divergences" in forms["text/html"]
    assert re.search(DONE.format(1), plain(forms["text/plain"]))
    assert capsys.readouterr() == ("", "")


def test_a_log_that_cannot_be_written_costs_no_draws(schools, quick, monkeypatch):
    def write(text):
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", types.SimpleNamespace(write=write, flush=lambda: None))
        assert quick(schools, progressbar=True)["posterior"]["mu"].shape == (2, 300)
