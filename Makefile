# Every target does the set-up that it needs.

# Azure's recorded exchanges and signing vectors. Without them, those tests are reported as skipped.
export ZONEQ_REFERENCE ?= $(abspath ../shared)

CARGO := scripts/cargo
PYTHON := target/python/tests/bin
AZURE_CLI := target/python/azure-cli/bin

.PHONY: run build test lint setup

## Starts a three-zone cluster in one process. ARGS go to `zoneq dev`.
run: build
	@exec target/release/zoneq dev $(ARGS)

## Leaves an optimized target/release/zoneq.
build: setup
	@$(CARGO) build --release --locked

test: build $(PYTHON)/.ready $(AZURE_CLI)/.ready
	$(CARGO) test --locked -- $(if $(wildcard $(ZONEQ_REFERENCE)/signing-vectors.json),--include-ignored)
	$(PYTHON)/pytest cluster-tests

lint: setup $(PYTHON)/.ready
	@scripts/system-packages shellcheck
	cargo fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(PYTHON)/ruff check
	$(PYTHON)/ruff format --check
	shellcheck scripts/* .ci/run

setup:
	@scripts/system-packages g++ libclang-dev libsnappy-dev liblz4-dev libzstd-dev zlib1g-dev
	@scripts/prebuilt-rocksdb

# The Azure CLI pins its own version of the SDK, so it has an environment of its own.
target/python/%/bin/.ready: cluster-tests/requirements/%.txt
	@scripts/system-packages python3-venv
	python3 -m venv --clear target/python/$*
	$(@D)/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@
