# Every target does the set-up that it needs.

# Azure's recorded exchanges and signing vectors. Without them, those tests are reported as skipped.
export ZONEQ_REFERENCE ?= $(abspath ../shared)

CARGO := scripts/cargo
PYTHON := target/python/tests/bin
STUBS := examples/python/zoneq/.ready
AZURE_CLI := target/python/azure-cli/bin

.PHONY: run build test bench lint setup

## Starts a three-zone cluster in one process. ARGS go to `zoneq dev`.
run: build
	@exec target/release/zoneq dev $(ARGS)

## Leaves an optimized target/release/zoneq.
build: setup
	@$(CARGO) build --release --locked

test: build $(STUBS) $(AZURE_CLI)/.ready
	$(CARGO) test --locked -- $(if $(wildcard $(ZONEQ_REFERENCE)/signing-vectors.json),--include-ignored)
	$(PYTHON)/pytest cluster-tests

## Measures zoneq, RabbitMQ and NATS in one run, and rewrites the figures in docs/performance.md.
bench: build
	python3 bench/compare.py $(ARGS)

lint: setup $(STUBS)
	@scripts/system-packages shellcheck
	cargo fmt --check
	$(CARGO) clippy --locked --all-targets -- -D warnings
	$(PYTHON)/ruff check
	$(PYTHON)/ruff format --check
	$(PYTHON)/mypy
	shellcheck scripts/* bench/peers .ci/run

setup:
	@scripts/system-packages g++ libclang-dev libsnappy-dev liblz4-dev libzstd-dev zlib1g-dev
	@scripts/prebuilt-rocksdb

# The Azure CLI pins its own version of the SDK, so it has an environment of its own.
target/python/%/bin/.ready: cluster-tests/requirements/%.txt
	@scripts/system-packages python3-venv
	python3 -m venv --clear target/python/$*
	$(@D)/pip install --quiet --disable-pip-version-check --no-compile --requirement $<
	@touch $@

$(STUBS): $(PYTHON)/.ready $(wildcard proto/zoneq/v1/*.proto)
	$(PYTHON)/python -m grpc_tools.protoc -I proto proto/zoneq/v1/*.proto \
		$(addsuffix _out=examples/python,--python --pyi --grpc_python)
	@touch $@
