import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tensorlib.sampling import SamplingWarning


@pytest.mark.parametrize("thin", [1, 7])
def test_the_callback_is_given_what_the_trace_holds(
    schools, quick, assert_same_draws, on_transitions, thin
):
    expected, calls, threads = quick(schools, thin=thin), {0: [], 1: []}, set()

    def callback(chain, *arguments):
        threads.add(threading.current_thread())
        calls[chain].append(arguments)

    on_transitions(lambda state: None)
    trace = quick(schools, thin=thin, callback=callback, keep_warmup=True)
    assert_same_draws(trace, expected)
    assert threads == {threading.current_thread()}
    for chain, arguments in calls.items():
        iterations, is_warmup, values, stats = zip(*arguments, strict=True)
        assert iterations == (*range(200), *range(199 + thin, 500, thin))
        assert is_warmup == tuple(iteration < 200 for iteration in iterations)
        for group, name, given in [("posterior", "theta", values), ("sample_stats", "lp", stats)]:
            held = np.concatenate([trace[g][name][chain] for g in (f"warmup_{group}", group)])
            np.testing.assert_array_equal([each[name] for each in given], held)


def test_an_interrupting_callback_gets_the_draws_it_saw(schools, quick, assert_same_draws):
    def stop(chain, iteration, is_warmup, values, stats):
        if iteration == 249:
            raise KeyboardInterrupt

    with pytest.warns(SamplingWarning, match="interrupted"):
        trace = quick(schools, chains=1, callback=stop)
    assert_same_draws(trace, quick(schools, chains=1), draw=slice(50))


def test_an_error_in_the_callback_reaches_the_caller(schools, quick):
    with pytest.raises(ZeroDivisionError):
        quick(schools, callback=lambda *arguments: 1 / 0)


def test_warm_up_draws_are_labelled_and_alike_on_an_executor(schools, quick):
    trace = quick(schools, keep_warmup=True)
    assert trace["warmup_posterior"]["theta"].dims == ("chain", "draw", "school")
    assert trace["warmup_sample_stats"]["step_size"].shape == (2, 200)
    with ThreadPoolExecutor(1) as executor:
        other = quick(schools, keep_warmup=True, executor=executor)
    assert other["warmup_posterior"]["theta"].equals(trace["warmup_posterior"]["theta"])
