"""What is built for users is whole, and works without the optional JAX and C compiler."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import tensorlib as tl

ROOT = Path(__file__).parents[1]

FIT = """
import numpy as np
import tensorlib as tl
from tensorlib import distributions as dist
from tensorlib.signal import geometric_adstock

rng = np.random.default_rng(0)
spend = rng.gamma(1.0, size=80)
sales = rng.normal(2 * np.convolve(spend, 0.6 ** np.arange(4))[:80], 0.1)
m = tl.Model()
carried = geometric_adstock(m.data("spend", spend), m.param("retention", dist.Beta(2, 2)), l_max=4)
m.observe("sales", dist.Normal(m.param("effect", dist.HalfNormal(3)) * carried, 0.1), sales)
posterior = tl.sample(m, draws=200, tune=200, chains=2, seed=1, progressbar=False)["posterior"]
assert abs(posterior["retention"].mean() - 0.6) < 0.02
assert abs(posterior["effect"].mean() - 2) < 0.05
"""


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The unpacked wheel. It is built from the sdist, so what it holds, both hold."""
    folder = tmp_path_factory.mktemp("install")
    source = folder / "source"
    shutil.copytree(ROOT / "tensorlib", source / "tensorlib")
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True)
    (wheel,) = (source / "dist").glob(f"tensorlib-{tl.__version__}-py3-none-any.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder / "site")
    return folder / "site"


def run_bare(installed, code):
    """Run `code` on the wheel, where JAX cannot be imported and no program can be found."""
    prelude = (
        "import sys; sys.modules['jax'] = None\n"
        f"import tensorlib; assert tensorlib.__file__.startswith({str(installed)!r})\n"
    )
    environment = os.environ | {"PATH": str(installed), "PYTHONPATH": str(installed), "CC": "cc"}
    done = subprocess.run(
        [sys.executable, "-c", prelude + code],
        cwd=installed.parent,
        env=environment,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_holds_every_file_of_the_package(installed):
    def files(root):
        paths = (path for path in (root / "tensorlib").rglob("*") if path.is_file())
        return {
            path.relative_to(root).as_posix() for path in paths if "__pycache__" not in path.parts
        }

    assert files(installed) == files(ROOT)
    assert {"tensorlib/py.typed", "tensorlib/native/prelude.h"} <= files(installed)


def test_the_default_mode_fits_a_model_without_jax_or_a_compiler(installed):
    assert run_bare(installed, FIT + "print(posterior.sizes['draw'])").strip() == "200"


@pytest.mark.parametrize(("missing", "remedy"), [("C", "gcc or clang"), ("JAX", "[jax]")])
def test_a_missing_back_end_says_what_to_install(installed, missing, remedy):
    code = f"""
from tensorlib import distributions, errors, tensor
x, m = tensor.vector(), tensorlib.Model()
m.param("a", distributions.Normal())
for attempt in (
    lambda: tensorlib.function([x], x + 1, mode={missing!r}),
    lambda: tensorlib.sample(m, mode={missing!r}),
):
    try:
        attempt()
    except errors.BackendUnavailableError as error:
        print(error)
"""
    assert run_bare(installed, code).count(remedy) == 2


def test_importing_loads_no_back_end(installed):
    loaded = run_bare(installed, "print(*sys.modules)").split()
    assert "tensorlib.tensor" in loaded
    assert not {"tensorlib.compile", "tensorlib.linalg", "tensorlib.rewrite"}.intersection(loaded)
    assert not {"arviz", "llvmlite", "numba", "pytensor", "xarray"}.intersection(loaded)
