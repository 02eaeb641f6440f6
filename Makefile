TARGET := $(or $(CARGO_TARGET_DIR),target)
WITH := scripts/with.sh
VENV := target/tools/venv
NPM := target/tools/npm
ASSETS := coordinator/src/web/assets
sources = $(shell find . \( -name target -o -name '.?*' \) -prune -o -name '*.$(1)' -print)

# These targets use private servers, whatever the environment names.
unexport $(filter BATCHLINE_%,$(.VARIABLES))

.PHONY: help demo test chaos lint cluster release bench unusual drills package

help:
	@echo 'make demo     run a small job on a private Postgres and show its rows'
	@echo 'make cluster  run a coordinator and two workers here until Ctrl-C'
	@echo 'make test     run every test'
	@echo 'make chaos    run jobs under seeded faults (make chaos SEED=1 RUNS=20 LANES=8 VARIANT=upsert HAVING=FreezeWorker)'
	@echo 'make lint     check formatting, lints and types'
	@echo 'make bench    race Spring Batch and the database alone (for options: make bench ARGS=--help)'
	@echo 'make unusual  time wide rows, tiny files, a distant database and the like, beside COPY alone'
	@echo 'make drills   measure memory, recovery times, load on a database, and the cost of many jobs and chunks'
	@echo 'make package  install the last commit from git and from its packaged crates, and build a crate on it'

demo:
	cargo build --locked -p batchline
	$(WITH) postgres -- "$(TARGET)/debug/batchline" run examples/demo/settle.yaml -p day=2026-01-01 --again
	$(WITH) postgres -- "$(TARGET)/debug/batchline" db -X -P pager=off -c 'SELECT * FROM settlements ORDER BY id'

# One more test at a time than there are cores, since many wait on a server.
test: export RUST_TEST_THREADS ?= $(shell expr $$(nproc) + 1)
test:
	$(WITH) postgres pgbouncer rabbitmq promtool python jq chromium openssl 'mongod?' 'weed?' 'grpcurl?' \
		'etcd?' 'kube-apiserver?' 'kubectl?' 'helm?' 'docker-compose?' -- cargo test --workspace --locked

chaos: SEED = 1
chaos: RUNS = 20
chaos: LANES = 8
chaos:
	CHAOS_SEED=$(SEED) CHAOS_RUNS=$(RUNS) CHAOS_LANES=$(LANES) CHAOS_VARIANT='$(VARIANT)' CHAOS_HAVING='$(HAVING)' \
		$(WITH) postgres rabbitmq 'mongod?' 'weed?' -- \
		cargo test --locked -p batchline --test it chaos::many_seeds -- --ignored --nocapture

lint: $(VENV)/installed $(NPM)/installed
	cargo fmt --all --check
	cargo clippy --workspace --all-targets --locked -- -D warnings
	$(WITH) shellcheck -- shellcheck .ci/run $(call sources,sh)
	$(WITH) python -- $(VENV)/bin/ruff check --no-cache --config scripts/ruff.toml $(call sources,py)
	$(WITH) python -- $(VENV)/bin/ruff format --no-cache --config scripts/ruff.toml --check $(call sources,py)
	$(WITH) python -- $(VENV)/bin/mypy --strict --explicit-package-bases --cache-dir target/tools/mypy $(call sources,py)
	$(WITH) node -- $(NPM)/node_modules/.bin/biome check --error-on-warnings --config-path scripts/web $(ASSETS)
	$(WITH) node -- $(NPM)/node_modules/.bin/tsc --allowJs --checkJs --strict --noUncheckedIndexedAccess --noEmit \
		--target esnext $(ASSETS)/*.js

$(NPM)/installed: scripts/web/package.json scripts/web/package-lock.json
	mkdir -p $(NPM)
	cp $^ $(NPM)
	$(WITH) node -- npm ci --prefix $(NPM) --ignore-scripts --no-audit --no-fund
	touch $@

$(VENV)/installed: scripts/lint-requirements.txt bench/requirements.txt
	$(WITH) venv -- python3 -m venv --clear $(VENV)
	$(WITH) venv -- $(VENV)/bin/pip install --quiet --disable-pip-version-check $(addprefix -r ,$^)
	touch $@

cluster:
	cargo build --locked -p batchline -p batchline-localpg --bins --example serve
	$(WITH) postgres rabbitmq python -- python3 -m scripts.cluster "$(TARGET)/debug"

release:
	cargo build --locked --release -p batchline -p batchline-localpg -p batchline-connectors -p batchline-testkit \
		--bins --example serve --example mongo_floor --example steady_api --example typed_load

bench: release $(VENV)/installed
	$(WITH) postgres rabbitmq python java 'mongod?' -- $(VENV)/bin/python -m bench --built "$(TARGET)/release" $(ARGS)

unusual: release $(VENV)/installed
	$(WITH) postgres rabbitmq python -- $(VENV)/bin/python -m bench.unusual --built "$(TARGET)/release" $(ARGS)

drills: release $(VENV)/installed
	$(WITH) postgres rabbitmq python 'mongod?' -- $(VENV)/bin/python -m bench.drills --built "$(TARGET)/release" $(ARGS)

package:
	cargo build --locked -p batchline-localpg --example serve
	$(WITH) postgres rabbitmq python -- python3 -m scripts.package "$(TARGET)/debug"
