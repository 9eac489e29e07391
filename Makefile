# Every target sets up its own environment. PYTHON=... picks the interpreter for a new one, and
# ARGS="..." goes to the demo, pytest or the benchmarks.

BIN := .venv/bin
# Each worker takes a run of neighbouring tests, which share fixtures and expected values.
PYTEST := -m pytest -n auto --dist worksteal
SYSTEM_TESTS := @.ci/system-tests

.PHONY: demo test test-bridge test-newest-pytensor lint format docs fuzz limits
.PHONY: test-wine test-qemu test-clang sanitize installs benchmark lower-bounds clean

demo: .venv/has-demo
	$(BIN)/python examples/media_mix.py $(ARGS)

test: .venv/has-dev
	$(BIN)/python $(PYTEST) --ignore tests/bridge $(ARGS)

test-bridge: .venv-bridge/ready
	.venv-bridge/bin/python $(PYTEST) tests/bridge tests/test_api.py \
		tests/stored/test_catalogue.py::test_a_model_from_pymc \
		tests/test_docs.py::test_examples_with_pymc $(ARGS)

# pymc-marketing holds PyTensor at 3.3, so the newest one needs an environment without it.
test-newest-pytensor: .venv-newest/ready
	.venv-newest/bin/python $(PYTEST) tests/bridge --ignore tests/bridge/test_example.py \
		-k "not mmm_ and not clv_ and not bambi_" $(ARGS)

# The tests that depend most on the system: on Windows, on Arm, and with the other C compiler.
test-wine test-qemu: test-%:
	.ci/emulated $* -m pytest $(SYSTEM_TESTS) $(ARGS)

test-clang: .venv/has-dev
	CC=clang $(BIN)/python $(PYTEST) $(SYSTEM_TESTS) tests/tensor/test_table.py --modes C $(ARGS)

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports
	$(BIN)/mypy

format: .venv/has-dev
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/has-docs
	$(BIN)/python -m mkdocs build --strict

fuzz: .venv/has-dev
	$(BIN)/python -m tests.fuzz.run programs 0 18000 FAST_COMPILE NUMBA
	$(BIN)/python -m tests.fuzz.run programs 18000 2000
	$(BIN)/python -m tests.fuzz.run models 0 4500 NUMBA
	$(BIN)/python -m tests.fuzz.run models 4500 500
	$(BIN)/python -m tests.fuzz.run sums 0 2000 NUMBA
	$(BIN)/python -m tests.fuzz.run copies 0 2000 NUMBA
	$(BIN)/python -m tests.fuzz.run integers 0 1000 NUMBA

limits: .venv/has-dev
	$(BIN)/python -m pytest -m long --ignore tests/bridge $(ARGS)

# This needs GCC on Linux. test_memory.py measures memory, which the sanitizer distorts.
# Optimising instrumented code takes several times as long as all the rest.
SANITIZED := CC="env LD_PRELOAD= cc -O0 -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all" \
	ASAN_OPTIONS=detect_leaks=0:allocator_may_return_null=1 \
	LD_PRELOAD="$$(cc -print-file-name=libasan.so) $$(cc -print-file-name=libstdc++.so)" $(BIN)/python
sanitize: .venv/has-dev
	$(SANITIZED) -m pytest --modes C --by-mode --capture=sys --ignore tests/bridge \
		--ignore tests/robustness/test_memory.py $(ARGS)
	$(SANITIZED) -m tests.fuzz.run programs 20000 100 C

installs:
	.ci/installs $(ARGS)

benchmark: .venv-benchmark/ready
	.venv-benchmark/bin/python -m benchmarks.compare $(ARGS)

# The oldest release of each dependency that pyproject.toml allows, which needs Python 3.11 or 3.12.
lower-bounds: .venv/has-dev
	$(BIN)/uv venv --clear --python $(BIN)/python .venv-oldest
	$(BIN)/uv pip install --python .venv-oldest --resolution lowest-direct \
		--editable ".[jax,dask,store,demo]" "pytest>=8.3" "pytest-xdist>=3.6"
	.venv-oldest/bin/python $(PYTEST) tests/acceptance tests/compile tests/examples tests/linalg \
		tests/model tests/random tests/sampling $(ARGS)

clean:
	rm -rf .venv .venv-* build dist site *.egg-info

# Environments

# Without bytecode, each of the tests' many subprocesses would first compile tensorlib's source.
unexport PYTHONDONTWRITEBYTECODE

.venv/bin/python:
	python=$$(.ci/find-python 11) && "$$python" -m venv .venv

$(BIN)/uv: | .venv/bin/python
	-$(BIN)/python -m pip install --quiet uv

# uv is the quicker, and its environments share their files. But only pip reads pip's settings, such
# as the address of a mirror.
install = $(BIN)/uv pip install --quiet --compile-bytecode --python $(@D) --editable $(1) || \
	$(@D)/bin/python -m pip install --quiet --editable $(1)

.venv/has-%: pyproject.toml | $(BIN)/uv
	$(call install,".[$*]")
	touch $@

# PyMC needs Python 3.12, and holds back the versions of other packages.
.venv-bridge/ready: PACKAGES := ".[bridge,jax,store,demo]" pytest pytest-xdist pymc-marketing bambi \
	pymc-extras pymc-bart
.venv-newest/ready: PACKAGES := ".[bridge,jax]" "pytensor>=3.4" pytest pytest-xdist
.venv-benchmark/ready: PACKAGES := ".[jax]" pymc nutpie numpyro stanli matplotlib
.venv-%/ready: pyproject.toml | $(BIN)/uv
	python=$$(.ci/find-python 12) && "$$python" -m venv $(@D)
	$(call install,$(PACKAGES))
	touch $@
