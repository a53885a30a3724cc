# Every cargo command here selects the whole workspace: changing the selection changes features and rebuilds the SDKs.

TOOLS := $(CURDIR)/.tools
BIN := $(TOOLS)/env/bin
CONDA := $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))
GO := CGO_ENABLED=0 GOTOOLCHAIN=local GOFLAGS=-buildvcs=false $(BIN)/go
NODES := $(TOOLS)/nodes
SCRIPTS := .ci/run $(wildcard tools/*.sh tests/deploy/*.sh crates/testbed/nodes/*.sh)
# Runs each test binary in a network namespace that has no uplink.
ISOLATED := --config 'target."cfg(unix)".runner="$(CURDIR)/crates/testbed/nodes/isolate.sh"'
CLOUD ?= aws
ROUNDS ?= 200
VERSION := $(shell sed -n 's/^version = "\(.*\)"/\1/p' Cargo.toml)
IMAGE ?= localhost/lifeboat:$(VERSION)
OCI_ARCHIVE := dist/lifeboat-$(VERSION)-image.tar
BUILDER ?= docker
# KUBERNETES=1.31 runs the control plane of that version, in place of the one in tools/environment.txt.
export TESTBED_KUBERNETES := $(if $(KUBERNETES),$(TOOLS)/kubernetes-$(KUBERNETES)/bin)
# End-to-end tests mostly wait. This is the most that run at once: beyond four, one starts only while the cores have time.
export RUST_TEST_THREADS ?= 16

.PHONY: build release tools test test-fast test-nodes test-beside beside-is-given simulate lint demo bench chaos soak generate image oci dist

build:
	cargo build --locked --workspace --all-targets

release:
	cargo build --locked --workspace --release

tools: $(TOOLS)/installed $(TOOLS)/pstest $(TOOLS)/sushy/installed $(TESTBED_KUBERNETES)

$(TOOLS)/installed: tools/environment.txt
	@test -n "$(CONDA)" || { echo "The testbed's programs come from conda-forge: install micromamba, mamba or conda." >&2; exit 1; }
	rm -rf $(TOOLS)/env
	$(CONDA) create --yes --quiet --prefix $(TOOLS)/env --override-channels --channel conda-forge --file $<
	touch $@

$(TOOLS)/kubernetes-%/bin:
	$(CONDA) create --yes --quiet --prefix $(@D) --override-channels --channel conda-forge kubernetes-server=$*

$(TOOLS)/pstest: $(wildcard crates/testbed/pstest/*) $(TOOLS)/installed
	cd crates/testbed/pstest && $(GO) build -o $@ .

# The Redfish emulator is not on conda-forge.
$(TOOLS)/sushy/installed: tools/sushy.txt $(TOOLS)/installed
	$(BIN)/python -m venv --clear $(@D)
	$(@D)/bin/pip install --quiet --disable-pip-version-check --requirement $<
	touch $@

# conda-forge's Prometheus lacks promtool. Unpacking Debian's package needs no root.
$(TOOLS)/promtool:
	mkdir -p $(TOOLS)/debian
	if command -v promtool; then ln -sf "$$(command -v promtool)" $@; \
	elif (cd $(TOOLS)/debian && apt-get download prometheus && dpkg -x prometheus_*.deb .); then mv $(TOOLS)/debian/usr/bin/promtool $@; \
	else echo "The alert tests need promtool on PATH: it comes with Prometheus." >&2; exit 1; fi
	rm -rf $(TOOLS)/debian

test: tools $(TOOLS)/promtool
	cargo test --locked --workspace --no-fail-fast
	tools/check-deploy.sh

# Everything that needs no control plane.
test-fast: tools $(TOOLS)/promtool
	cargo test --locked --workspace --no-fail-fast --lib --bins --test planner --test decode --test sim
	cargo test --locked --workspace --test e2e -- chart:: docs:: released::
	tools/check-deploy.sh

# Real kubelets in emulated machines. ONLY=name picks tests. Each takes every core, so they run one at a time.
# RELEASE=1 tests the release binary and the archive of its image.
test-nodes: tools $(NODES)/disk.raw $(NODES)/workload $(if $(RELEASE),oci)
	$(if $(RELEASE),TESTBED_BINARY=$(CURDIR)/target/release/lifeboat TESTBED_IMAGE=$(CURDIR)/$(OCI_ARCHIVE)) \
	cargo test --locked --workspace --no-fail-fast $(ISOLATED) --test nodes -- --test-threads=1 --nocapture $(ONLY)

# Tests against other people's programs, which you supply. Each program has a line here and a module in tests/beside,
# which reads the same variables. The modules of the programs that are given run, or else the tests that ONLY=name picks.
BESIDE :=
BESIDE += $(if $(KARPENTER)$(KARPENTER_CRDS),karpenter::)
BESIDE += $(if $(CLUSTER_AUTOSCALER),cluster_autoscaler::)
BESIDE += $(if $(DESCHEDULER),descheduler::)
BESIDE += $(if $(ARGO)$(ARGO_CRDS),argo::)

# Only Argo Rollouts has a test on real nodes. The others mostly wait, and each prints its figures after "===".
test-beside: beside-is-given tools $(if $(ARGO),$(NODES)/disk.raw $(NODES)/workload)
	cargo test --locked --workspace --no-fail-fast $(ISOLATED) --test beside -- --test-threads=3 --show-output $(or $(ONLY),$(BESIDE))

beside-is-given:
	@test -n "$(strip $(BESIDE))" || { \
		echo "make test-beside was given no program to test against, and builds none. Give it the paths of at least one:"; \
		echo "  Karpenter: KARPENTER=/path/to/karpenter-kwok KARPENTER_CRDS=/path/to/kwok/charts/crds"; \
		echo "  Cluster Autoscaler: CLUSTER_AUTOSCALER=/path/to/cluster-autoscaler"; \
		echo "  The descheduler: DESCHEDULER=/path/to/descheduler"; \
		echo "  Argo Rollouts: ARGO=/path/to/rollouts-controller ARGO_CRDS=/path/to/manifests/crds"; \
		exit 1; } >&2

$(NODES)/disk.raw: crates/testbed/nodes/build-disk.sh crates/testbed/nodes/node.service $(TOOLS)/installed
	crates/testbed/nodes/build-disk.sh $(NODES) $(BIN)

$(NODES)/workload: $(wildcard crates/testbed/nodes/workload/*) $(TOOLS)/installed
	cd crates/testbed/nodes/workload && $(GO) build -o $@ .

# SEEDS=n plays that many stories. SEED=n prints the history of one, and TRACE=1 adds all that the engine put out.
simulate:
	cargo test --locked --profile simulation --package lifeboat-engine --test sim -- --nocapture the_invariants_hold

lint: tools
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets --test nodes --test beside -- -D warnings
	$(BIN)/cargo-deny --locked --log-level error check licenses sources
	$(BIN)/shellcheck $(SCRIPTS)
	$(BIN)/ruff check deploy tests
	$(BIN)/ruff format --check deploy tests
	$(BIN)/mypy --strict deploy/fence tests/deploy
	PATH="$(BIN):$$PATH" actionlint
	for folder in pstest nodes/workload; do \
		(cd crates/testbed/$$folder && $(GO) vet . && test -z "$$($(BIN)/gofmt -l .)") || exit 1; \
	done

demo: tools
	cargo build --locked --workspace --bins
	@target/debug/testbed demo --cloud $(CLOUD)

# ONLY=name,name picks workloads. NTH and NTH_TUNED are paths of binaries to measure against. FLAGS=--help has more.
bench: tools release
	@target/release/testbed bench $(if $(ONLY),--only $(ONLY)) $(if $(NTH),--nth $(NTH)) $(if $(NTH_TUNED),--nth-tuned $(NTH_TUNED)) $(FLAGS)

chaos: tools release
	@target/release/testbed chaos --rounds $(ROUNDS) $(if $(SEED),--seed $(SEED))

soak: tools release
	@target/release/testbed soak

# Rewrites the files that are derived from the code and the chart.
generate: tools build
	target/debug/lifeboat crd > charts/lifeboat/files/crd.yaml
	target/debug/testbed schema
	tools/render-manifests.sh > deploy/lifeboat.yaml
	tools/render-commands.sh target/debug/lifeboat > docs/reference/commands.md

image:
	$(BUILDER) build --tag $(IMAGE) $(IMAGE_FLAGS) .

oci: release
	tools/image.sh target/release/lifeboat $(IMAGE) $(OCI_ARCHIVE)

dist: release
	tools/archive.sh target/release/lifeboat dist
