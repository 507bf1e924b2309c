# Each target installs what it needs into .venv. They share one release build in target/.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export VIRTUAL_ENV := $(CURDIR)/.venv
# The same for every cargo call, or each would rebuild the Python module.
export PYO3_BUILD_EXTENSION_MODULE := 1
# The tests start hundreds of programs, and each would compile its framework's sources again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test tools lint bench plugins numpy snapshots fuzz release-check install build

demo: .venv/group-demo install
	python examples/demo.py

# NumPy is built beside the host, with the CPU time that cargo leaves over.
test: tools .venv/group-test
	nice $(MAKE) numpy & $(MAKE) lint install; status=$$?; wait $$! && exit $$status
	scripts/build-plugins --check
	cd plugins && ../scripts/plugin-toolchain cargo test --locked --quiet --target-dir target
	cargo test --locked --release --workspace --quiet
	scripts/build-interpreters
	pytest -n 2 --dist loadfile

tools:
	@scripts/check-tools

lint: .venv/group-test
	cargo fmt --all --check
	cd plugins && cargo fmt --all --check
	cargo clippy --locked --release --workspace --all-targets --all-features --quiet -- -D warnings
	cd plugins && cargo clippy --locked --all-targets --quiet -- -D warnings
	ruff format --check --quiet
	ruff check --quiet
	mypy

# tfx-bsl's encoder needs none of the Beam and TensorFlow that its package asks for.
bench: .venv/group-bench install
	uv pip install --quiet --no-deps --only-binary :all: tfx-bsl==1.21.0
	python bench/run.py

plugins: build
	scripts/build-plugins

numpy: dist/numpy-built
	uv pip install --quiet --reinstall dist/callbox_numpy-*.whl
	@echo "NumPy for plugins is in .venv. For another environment: pip install" dist/callbox_numpy-*.whl

dist/numpy-built: $(filter-out %/__pycache__,$(wildcard plugins/numpy/*)) | .venv/group-numpy
	rm -f dist/callbox_numpy-*.whl
	python plugins/numpy/build.py dist
	touch $@

snapshots: .venv/group-test install
	UPDATE_SNAPSHOTS=1 cargo test --locked --release --workspace --quiet header
	UPDATE_SNAPSHOTS=1 pytest tests/python/test_cli.py

fuzz:
	scripts/fuzz

release-check: .venv/group-demo
	scripts/release-check

install: build | .venv/group-demo
	uv pip install --quiet --no-build-isolation --reinstall-package callbox .

build:
	cargo build --locked --release --workspace

.venv/group-%: pyproject.toml | .venv/bin/uv
	uv pip install --quiet --group $*
	touch $@

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check uv
