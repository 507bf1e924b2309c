# Each target installs what it needs into .venv. They share one release build in target/.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export VIRTUAL_ENV := $(CURDIR)/.venv
# The same for every cargo call, or each would rebuild the Python module.
export PYO3_BUILD_EXTENSION_MODULE := 1
# The tests start hundreds of programs, and each would compile its framework's sources again.
unexport PYTHONDONTWRITEBYTECODE

ADAPTERS := keras lightgbm lightning torch transformers xgboost
NATIVE := host/python/callbox/_native.abi3.so
LIBRARY := $(CARGO_TARGET_DIR)/release/libcallbox_native.$(if $(filter Darwin,$(shell uname)),dylib,so)
# All that the native module is built from. The Python packages are imported where they are.
NATIVE_SOURCES := Cargo.toml Cargo.lock $(shell find host wit plugins/interpreter \
	\( -path host/python/callbox -o -path host/python/callbox_plugin -o -name __pycache__ \) \
	-prune -o -type f -print)
PYTEST := pytest -n auto

.PHONY: demo quick test $(ADAPTERS:%=test-%) lint bench plugins numpy wheels snapshots docs fuzz release-check \
	install install-c build format-check python-lint rust-lint plugins-check tools downloads background-numpy \
	interpreters test-programs prepared rust-tests light-tests quick-tests other-tests test-gpu

demo: .venv/group-demo install
	python examples/demo.py

# Testing

quick: format-check light-tests quick-tests

# Downloads and builds run side by side, so that no core waits for the network. Tests have
# deadlines, so they start when the builds are over.
test: tools format-check
	$(MAKE) --jobs python-lint rust-lint plugins-check prepared
	$(MAKE) --keep-going quick-tests rust-tests other-tests

$(ADAPTERS:%=test-%): test-%: .venv/group-test $(NATIVE) numpy
	$(PYTEST) --needs $*

# One process, since each test takes the first GPUs. With DEVICE=cpu the same tests need none.
DEVICE ?= cuda
test-gpu: .venv/group-test $(NATIVE)
	pytest --device $(DEVICE) -m ""

# The crates that need no wasmtime, Arrow or tokio. Unoptimized, they build in a fraction of the time.
light-tests:
	cargo test --locked --quiet $(addprefix --package callbox-,core records store engine)

quick-tests: .venv/group-test $(NATIVE)
	$(PYTEST) --needs nothing

other-tests:
	$(PYTEST) --needs something

rust-tests:
	cargo test --locked --release --workspace --quiet

release-check: tools
	$(MAKE) --jobs prepared
	scripts/release-check

snapshots: .venv/group-test install
	UPDATE_SNAPSHOTS=1 cargo test --locked --release --workspace --quiet header
	UPDATE_SNAPSHOTS=1 pytest tests/python/test_cli.py

docs: .venv/group-docs $(NATIVE)
	python scripts/build_docs.py

fuzz:
	scripts/fuzz

# tfx-bsl's encoder needs none of the Beam and TensorFlow that its package asks for.
bench: .venv/group-bench install
	uv pip install --quiet --no-deps --only-binary :all: tfx-bsl==1.21.0
	python bench/run.py

# Checking

lint: format-check python-lint rust-lint

format-check: .venv/group-lint
	cargo fmt --all --check
	cd plugins && cargo fmt --all --check
	rustfmt --edition 2024 --check examples/burn/src/main.rs
	ruff format --check --quiet
	ruff check --quiet

python-lint: .venv/group-test
	mypy

rust-lint: | .venv/bin/uv
	cd plugins && cargo clippy --locked --all-targets --quiet -- -D warnings
	cargo clippy --locked --release --workspace --all-targets --all-features --quiet -- -D warnings

plugins-check: build downloads | .venv/group-numpy
	scripts/build-speedups --check
	scripts/build-plugins --check
	cd plugins && ../scripts/plugin-toolchain cargo test --locked --quiet --target-dir target

# All that the tests need

prepared: test-programs interpreters

tools:
	@scripts/check-tools

downloads:
	scripts/plugin-toolchain true
	scripts/seaweedfs >/dev/null
	scripts/registry-tools >/dev/null

test-programs: build
	cargo test --locked --release --workspace --quiet --no-run

interpreters: install background-numpy
	scripts/build-interpreters

# NumPy's build also calls micromamba, so it waits for the downloads.
background-numpy: .venv/group-test downloads
	$(MAKE) numpy

# Building

plugins: build | .venv/group-numpy
	scripts/build-speedups
	scripts/build-plugins

numpy: dist/numpy-built
	uv pip install --quiet --reinstall dist/callbox_numpy-*.whl
	@echo "NumPy for plugins is in .venv. For another environment: pip install" dist/callbox_numpy-*.whl

PREFIX ?= /usr/local
install-c:
	DESTDIR='$(DESTDIR)' scripts/install-c '$(PREFIX)'

# On Linux this also builds for AArch64. `make wheels CROSS=` builds for this machine alone.
CROSS ?= $(if $(filter Linux-x86_64,$(shell uname -s)-$(shell uname -m)),aarch64-unknown-linux-gnu)
wheels: .venv/group-wheels dist/numpy-built
	rm -f dist/callbox-*.whl dist/callbox_interpreters-*.whl
	python scripts/build_wheels.py dist $(CROSS)

dist/numpy-built: $(filter-out %/__pycache__,$(wildcard plugins/numpy/*)) | .venv/group-numpy
	rm -f dist/callbox_numpy-*.whl
	python plugins/numpy/build.py dist
	touch $@

# `install` always asks cargo what is out of date. The module's own rule does so only after an edit
# to its sources, since cargo would also rebuild the copy of the Python SDK that other hosts embed.
install: build | .venv/in-place
	install $(LIBRARY) $(NATIVE)

$(NATIVE): $(NATIVE_SOURCES) | .venv/in-place
	$(MAKE) install

# PyO3 looks for Python in .venv.
build: | .venv/bin/uv
	cargo build --locked --release --workspace

.venv/in-place: scripts/install-in-place | .venv/bin/uv
	scripts/install-in-place
	touch $@

.venv/group-%: pyproject.toml | .venv/bin/uv
	uv pip install --quiet --group $*
	touch $@

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check uv
