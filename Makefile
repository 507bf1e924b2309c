# Each target installs what it needs into .venv. They share one release build in target/.
PYTHON ?= python3
export PATH := $(CURDIR)/.venv/bin:$(PATH)
export CARGO_TARGET_DIR ?= $(CURDIR)/target
export VIRTUAL_ENV := $(CURDIR)/.venv

.PHONY: demo test lint bench plugins fuzz release-check install build

demo: .venv/group-demo install
	python examples/demo.py

test: lint install
	scripts/build-plugins --check
	cd plugins && ../scripts/plugin-toolchain cargo test --locked --quiet --target-dir target
	cargo test --locked --release --workspace --quiet
	npm ci --prefix examples/js --silent
	pytest

lint: .venv/group-test
	for project in . plugins fuzz; do (cd $$project && cargo fmt --all --check) || exit; done
	cargo clippy --locked --release --workspace --all-targets --quiet -- -D warnings
	cd plugins && cargo clippy --locked --all-targets --quiet -- -D warnings
	cd fuzz && cargo clippy --locked --release --quiet -- -D warnings
	ruff format --check --quiet
	ruff check --quiet
	mypy

bench: .venv/group-bench install
	python bench/run.py

# Rebuilds the standard plugins' committed components.
plugins: build
	scripts/build-plugins

fuzz:
	scripts/fuzz

release-check: .venv/group-demo
	scripts/release-check

install: build | .venv/bin/uv
	uv pip install --quiet --no-build-isolation --reinstall-package callbox .

build:
	PYO3_BUILD_EXTENSION_MODULE=1 cargo build --locked --release --workspace

.venv/group-%: pyproject.toml | .venv/bin/uv
	uv pip install --quiet --group $*
	touch $@

.venv/bin/uv:
	$(PYTHON) -m venv .venv
	.venv/bin/pip install --quiet --disable-pip-version-check uv
