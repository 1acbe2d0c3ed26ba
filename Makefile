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
options_clang = $(options_host) -DCMAKE_C_COMPILER=clang
# With the release build's -O2 -g, instrumented code takes far longer to compile.
options_sanitizer = $(options_host) -DCMAKE_BUILD_TYPE=None "-DCMAKE_C_FLAGS=-O1 -g1"
options_asan = $(options_sanitizer) -DTUTTI_SANITIZE=address,undefined
options_tsan = $(options_sanitizer) -DTUTTI_SANITIZE=thread

# The test programs of test-asan and test-tsan: for each layer, those that allocate or parse the
# most, and those with the most threads. With ALL=1, every test target leaves nothing out.
tests_asan = reduce_combine plan_mutations plan_planner net_sockets net_unauthenticated \
    shm_fork_memory control_mesh bootstrap_init_faults bootstrap_variables stats_counters \
    transport_partial_io host_pair_pipeline gpu_lifetimes gpu_streams health_allocations \
    health_mismatch health_shrink host_channels comm_grow comm_split api_property api_send_recv \
    nccl_calls
tests_tsan = net_dials shm_fork bootstrap_init stats_counters gpu_streams health_abort health_cycle \
    health_shrink host_channels comm_grow comm_requests comm_split api_send_recv nccl_communicators

configure = cmake -S . -B build/$1 $(options_$1) $(CMAKE_OPTIONS)
build = $(configure) && cmake --build build/$1 --parallel $(JOBS) --target $2
# A program's tests: on each network, or on the simulated GPU.
tests_of = -R '^($(subst $() ,|,$(subst gpu_,simulated_,$1)))(_over_.*)?$$'
tutti = build/release/bin/tutti
train = $(tutti) run -n "$$RANKS" build/release/bin/train

.PHONY: all host-only demo build-tests test test-asan test-tsan test-python test-clang test-aarch64 \
    test-all test-gpu test-clients lint install deb wheel clean
.NOTPARALLEL:

all: setup-build
	$(call build,release,installable examples)

host-only: setup-build
	$(call build,host,all)

demo: all
	$(train) "$$TEXT"
	@echo
	$(tutti) bench -n "$$RANKS" --memory auto --sizes 8:16M:8
	@printf '\nAn undisturbed run on one rank, and then one on three that loses and replaces rank 0:\n'
	$(tutti) run -n 1 build/release/bin/elastic "$$TEXT"
	$(tutti) run -n 3 --replace 1 build/release/bin/elastic --kill 120 "$$TEXT"

build-tests: setup-test
	$(call build,release,all)

# Many tests mostly sleep, so more of them run at once than a small machine has cores.
test: build-tests
	scripts/test.sh build/release -j 6 -LE '$(if $(ALL),torch,torch|exhaustive)'

test-asan test-tsan: test-%: setup-test
	$(call build,$*,$(if $(ALL),all,$(addprefix test_,$(tests_$*))))
	scripts/test.sh build/$* $(if $(ALL),-j 2,-j 3 -LE exhaustive $(call tests_of,$(tests_$*)))

# The C build has the emulated hosts, and the launcher tests that need PyTorch.
test-python: setup-python build-tests
	PATH="$$PATH:$$PWD/build/release/bin" scripts/test-python.sh $(if $(ALL),all)
	$(if $(ALL),PATH="$$PWD/build/envs/newest/bin:$$PATH" scripts/test.sh build/release -L torch)

test-clang: setup-clang build-tests
	$(call build,clang,all)
	build/release/bin/fingerprint >build/clang/expected.txt
	build/clang/bin/fingerprint | diff build/clang/expected.txt -

test-aarch64: setup-aarch64
	$(call build,release,fingerprint)
	scripts/test-aarch64.sh $(JOBS) build/release

test-all: setup-all
	$(MAKE) --keep-going ALL=1 lint test test-asan test-tsan test-clang test-aarch64 test-python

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

wheel: setup-wheel
	scripts/build-wheel.sh

clean:
	rm -rf build

setup-%:
	@scripts/setup.sh $*
