"""A long run: `python -m tests.fuzz.run KIND FIRST COUNT [MODE ...]`. See `main` for the kinds."""

import gc
import sys
import traceback
from collections import Counter

from tests.fuzz.checks import check_batching, check_gradient, check_values
from tests.fuzz.integers import check_integers
from tests.fuzz.like_terms import check_like_terms
from tests.fuzz.model_checks import check_model
from tests.fuzz.models import RandomModel
from tests.fuzz.programs import Program
from tests.fuzz.row_sums import check_row_sum
from tests.support import MODES

CHECKS = [check_values, check_gradient, check_values, check_batching, check_values]


def run_program(seed, modes):
    check = CHECKS[seed % len(CHECKS)]
    check(Program(seed, 2 + seed % 11, smooth=check is not check_values), modes)


def run_model(seed, modes):
    check_model(RandomModel(seed), modes)


def main(kind, first, count, *modes):
    run_seed = {
        "programs": run_program,
        "models": run_model,
        "sums": check_row_sum,
        "copies": check_like_terms,
        "integers": check_integers,
    }[kind]
    outcomes = Counter()
    gc.freeze()  # Graphs are cycles, and each collection of them would also walk all of SciPy.
    for seed in range(int(first), int(first) + int(count)):
        try:
            run_seed(seed, modes or MODES)
            outcomes["passed"] += 1
        except KeyboardInterrupt:
            break
        except BaseException as error:
            outcomes["failed"] += 1
            checks = [frame.name for frame in traceback.extract_tb(error.__traceback__)[1:5]]
            print(f"seed {seed}, in {checks}: {error!r:.600}", flush=True)
        if outcomes.total() % 500 == 0:
            print(f"up to seed {seed}: {dict(outcomes)}", flush=True)
    print(f"{outcomes['passed']} passed, {outcomes['failed']} failed")
    return outcomes["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
