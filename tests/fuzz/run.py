"""A long run of random programs: `python -m tests.fuzz.run FIRST_SEED COUNT [MODE ...]`."""

import sys
import traceback
from collections import Counter

from tests.fuzz.checks import check_batching, check_gradient, check_values
from tests.fuzz.programs import Program
from tests.support import MODES

CHECKS = [check_values, check_gradient, check_values, check_batching, check_values]


def run_seed(seed, modes):
    check = CHECKS[seed % len(CHECKS)]
    check(Program(seed, 2 + seed % 11, smooth=check is not check_values), modes)


def main(first, count, *modes):
    outcomes = Counter()
    for seed in range(int(first), int(first) + int(count)):
        try:
            run_seed(seed, modes or MODES)
            outcomes["passed"] += 1
        except KeyboardInterrupt:
            break
        except BaseException:
            outcomes["failed"] += 1
            print(f"seed {seed}:", traceback.format_exc(-2)[-700:], flush=True)
        if outcomes.total() % 500 == 0:
            print(f"up to seed {seed}: {dict(outcomes)}", flush=True)
    print(f"{outcomes['passed']} passed, {outcomes['failed']} failed")
    return outcomes["failed"] > 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
