# Short names for the CMake builds under build/. docs/tools.md lists the targets and variables.
PREFIX ?= /usr/local
TEXT ?= README.md
RANKS ?= 2
JOBS ?= $(shell nproc)

# These reach the recipes through the environment, unexpanded, so that any path stays a path.
override PREFIX := $(value PREFIX)
override TEXT := $(value TEXT)
export PREFIX TEXT RANKS
MAKEOVERRIDES =
export PATH := $(PATH):$(CURDIR)/build/venv/bin
export CMAKE_GENERATOR ?= $(if $(shell command -v ninja),Ninja,Unix Makefiles)

options_host = -DTUTTI_CUDA=OFF
options_asan = $(options_host) -DTUTTI_SANITIZE=address,undefined
options_tsan = $(options_host) -DTUTTI_SANITIZE=thread
suites = release asan tsan

configure = cmake -S . -B build/$1 $(options_$1) $(CMAKE_OPTIONS)
build = $(configure) && cmake --build build/$1 --parallel $(JOBS) --target $2
tutti = build/release/bin/tutti
train = $(tutti) run -n "$$RANKS" build/release/bin/train

.PHONY: all host-only demo test test-python test-aarch64 test-gpu test-clients lint install deb clean
.NOTPARALLEL:

all: setup-build
	$(call build,release,installable examples)

host-only: setup-build
	$(call build,host,all)

demo: all
	$(train) "$$TEXT"
	@echo
	$(tutti) bench -n "$$RANKS" --memory auto --sizes 8:16M:8

test: setup-test
	$(foreach suite,$(suites),$(call build,$(suite),all) &&) true
	@scripts/test.sh $(addprefix build/,$(suites))

# A build without kernels lends its test hosts, and its tests that need PyTorch.
test-python: setup-python
	$(call build,host,all)
	PATH="$$PATH:$$PWD/build/host/bin" scripts/test-python.sh
	PATH="$$PWD/build/envs/newest/bin:$$PATH" ctest --test-dir build/host -L torch --output-on-failure

test-aarch64: setup-aarch64
	$(call build,host,fingerprint)
	scripts/test-aarch64.sh $(JOBS) build/host

test-gpu: setup-build
	$(call build,release,all)
	ctest --test-dir build/release --label-regex gpu --output-on-failure
	$(train) --gpu "$$TEXT"
	$(tutti) bench -n 2 --memory gpu --threads --sizes 1K:16M:128

test-clients: setup-build
	$(call build,release,all)
	ctest --test-dir build/release --label-regex clients --output-on-failure

lint: setup-lint
	$(call configure,release) && $(call configure,host)
	scripts/lint.sh $(JOBS) build/release build/host

install: setup-install
	$(call build,release,installable)
	cmake --install build/release --prefix "$$PREFIX"

deb: setup-deb
	$(call build,release,installable)
	cd build/release && cpack

clean:
	rm -rf build

setup-%:
	@scripts/setup.sh $*
