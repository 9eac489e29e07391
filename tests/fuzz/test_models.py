"""Random models agree with their graphs, SciPy and finite differences. `make fuzz` runs more."""

import operator

import numpy as np
import pytest

from tensorlib.graph.basic import Call
from tensorlib.model import density
from tensorlib.ops import reverse, scalar
from tensorlib.rewrite import algebra, program, sampling, stabilize
from tensorlib.rewrite.rules import RuleSet, rule
from tests.fuzz import programs, steps
from tests.fuzz.model_checks import check_explanation
from tests.fuzz.models import RandomModel
from tests.fuzz.run import run_model, run_program
from tests.support import MODES

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


@pytest.mark.parametrize("seed", range(40))
def test_a_random_model(seed):
    run_model(seed, [MODES[seed % 7 % 4]])


def test_an_expansion_does_not_slide_down_the_funnel_of_a_noise():
    run_model(2257, ["NUMBA"])


def ignoring_rounding(chosen):
    """The rules for densities, of which the `chosen` take every value to be free to round."""

    def careless(each):
        def function(*variables, context):
            return each.function(*variables, context=context._replace(exact=False))

        return each._replace(function=function)

    rules = sampling.AFTER_GRADIENT.rules
    return RuleSet(*(careless(each) if each in chosen else each for each in rules))


@rule(scalar.abs)
def abs_ignores_wrapping(out, x):
    match x:
        case Call(scalar.neg, (y,)):
            return abs(y)


def log_of_any_factor(x):
    return stabilize._SignedLog(scalar.log(x), None)


FUSED = RuleSet(*(r for r in algebra.SIMPLIFY.rules if r is not algebra.round_products_first))
RECIPROCALS = ignoring_rounding([sampling.multiply_by_reciprocal])
FACTORS = ignoring_rounding([sampling.gather_scalar_factors])

# What to replace to put a fault in, and a seed shortly before one that shows it.
FAULTS = {
    "signs_of_factors": (stabilize._SignedLog, "of", log_of_any_factor, 0),
    "reciprocals": (program, "AFTER_GRADIENT", RECIPROCALS, 19),
    "gathered_factors": (program, "AFTER_GRADIENT", FACTORS, 56),
    "fused_products": (program, "SIMPLIFY", FUSED, 8),
    "parts_written_twice": (stabilize, "same_expression", operator.is_, 40),
    "poles_in_the_data": (reverse, "levelling_nodes", lambda *_: set(), 5),
    "wrapping": (program, "SIMPLIFY", RuleSet(abs_ignores_wrapping) + algebra.SIMPLIFY, 0),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_rewrite_is_caught(fault, monkeypatch, tmp_path):
    *patch, first = FAULTS[fault]
    monkeypatch.setenv("TENSORLIB_CACHE_DIR", str(tmp_path))  # Faulty code must not outlive this.
    monkeypatch.setattr(*patch)
    # Among all the steps, each new one would move the rare program that shows a wrapping fault.
    monkeypatch.setattr(programs, "STEPS", [steps.signed])
    run = run_program if fault == "wrapping" else run_model
    with pytest.raises(AssertionError, match=r"[Nn]ot equal"):
        for seed in range(first, first + 400):
            run(seed, ["NUMBA" if fault == "fused_products" else "FAST_COMPILE"])


def test_an_explanation_of_another_program_is_caught(monkeypatch):
    """With careless rules, some compiled densities are not finite where all their terms are."""
    monkeypatch.setattr(program, "AFTER_GRADIENT", ignoring_rounding(sampling.AFTER_GRADIENT.rules))
    for seed in range(15, 400):
        compiled = RandomModel(seed).build().compile("FAST_COMPILE")
        points = compiled.initial_point() + np.random.default_rng(0).normal(size=(9, compiled.ndim))
        bad = [x for x in points if not np.isfinite(compiled.value_and_grad(x)[0])]
        if bad and "Each term alone is finite" in compiled.explain(bad[0]):
            break
    check_explanation(compiled, bad[0])
    monkeypatch.setattr(density, "reconcile", lambda report, *_: report)
    with pytest.raises(AssertionError, match="Every term and its gradient is finite"):
        check_explanation(compiled, bad[0])
