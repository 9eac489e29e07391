"""Run a Python script with tensorlib as the default sampler and compiler of PyMC."""

import argparse
import runpy
import sys
from pathlib import Path

from tensorlib.bridge import register


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m tensorlib.bridge",
        usage="%(prog)s script [argument ...]",
        description=__doc__,
    )
    parser.add_argument("script", type=Path, help="the script; all that follows is passed to it")
    script = parser.parse_args(sys.argv[1:2]).script
    if not script.is_file():
        parser.error(f"there is no file {str(script)!r}")
    register(default=True)
    # The script sees what it would under `python script`, and so can import its neighbours.
    sys.argv = sys.argv[1:]
    if not sys.flags.safe_path:
        sys.path[0] = str(script.resolve().parent)
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    main()
