# `make test FILTER=toolchains` runs only the tests with that in their names.
FILTER ?=
PYTHON ?= python3
# For `make fuzz` and `make soak`.
SECONDS_EACH ?= 600
SOAK_SECONDS ?= 900
# What `make dist` packs. Another path is taken as it is, and nothing is built.
BINARY ?= target/release/hotcell
# Where `make test-outside` keeps the suites that it fetches, with its logs.
OUTSIDE_DIR ?= target/outside
# The same for `make test-stacks`.
STACKS_DIR ?= target/stacks

VENV := $(CURDIR)/target/venv
export HOTCELL_VENV := $(VENV)

PYTHON_FILES = $(shell find tests -name '*.py')

.PHONY: build unit test test-build test-as-me test-as-ordinary-user test-vm test-outside test-stacks test-install fuzz soak lint bench dist venv debug

build:
	cargo build --locked --release -p hotcell

# `make unit LIB=policy`. With the other two named, most dependencies are shared with `make test`.
unit:
	cargo test --locked -p hotcell-$(LIB) -p hotcell -p hotcell-tests --lib -- $(FILTER)

# The walls differ for root, so root tests both kinds of user.
test: test-build
	@tests/scripts/run both $(FILTER)

test-as-me: test-build
	@tests/scripts/run me $(FILTER)

test-as-ordinary-user: test-build
	@tests/scripts/run ordinary $(FILTER)

# Builds the tests, and sets up what they need as far as this user may.
test-build:
	@tests/scripts/prepare

# Debian's kernel, with cgroup v2 and systemd. It needs root. VM_DIR moves its image from target/vm.
test-vm: debug
	tests/vm/run $(FILTER)

# pjdfstest and git's own suite, outside and in a cell. With HOTCELL_BIN, hotcell is not built.
test-outside: $(if $(HOTCELL_BIN),,debug)
	@tests/outside/fetch "$(OUTSIDE_DIR)"
	@$(PYTHON) -B tests/outside/compare.py \
		"$(or $(HOTCELL_BIN),$(or $(CARGO_TARGET_DIR),target)/debug/hotcell)" "$(OUTSIDE_DIR)" $(FILTER)

# Python, Node, Go, the JVM and C, outside and in a cell. HOTCELL_BIN works as above.
test-stacks: $(if $(HOTCELL_BIN),,debug)
	@tests/stacks/fetch "$(STACKS_DIR)"
	@PYTHONPATH=tests/outside $(PYTHON) -B tests/stacks/try_stacks.py \
		"$(or $(HOTCELL_BIN),$(or $(CARGO_TARGET_DIR),target)/debug/hotcell)" "$(STACKS_DIR)" $(FILTER)

# One release build, installed by cargo, from the tarball and from the .deb.
test-install:
	tests/scripts/install

fuzz:
	fuzz/run $(SECONDS_EACH) $(FILTER)

soak: debug
	SOAK_SECONDS=$(SOAK_SECONDS) cargo test --locked --workspace --test suite -- --ignored --nocapture soak::

dist: $(if $(filter file,$(origin BINARY)),build)
	dist/pack $(BINARY) target/dist

lint: venv
	cargo fmt --all --check
	cargo clippy --locked --workspace --all-targets --features hotcell-fuzz/targets -- -D warnings
	"$(VENV)/bin/ruff" check --no-cache tests
	"$(VENV)/bin/ruff" format --no-cache --check tests
	$(if $(PYTHON_FILES),"$(VENV)/bin/mypy" --cache-dir target/mypy $(PYTHON_FILES))

bench: build venv
	cargo run --locked --release -p hotcell-tests --bin bench -- $(FILTER)

# The suite drives this binary, and cargo does not know that.
debug:
	cargo build --locked --workspace

venv: target/venv/requirements.txt

target/venv/requirements.txt: tests/requirements.txt
	$(PYTHON) -m venv --clear target/venv
	target/venv/bin/python -m pip install --quiet --requirement $<
	cp $< $@
