# `make help` lists the targets. docs/development.md says more.

PREFIX ?= /usr/local
PACKAGES ?= ./...
FUZZTIME ?= 10s
BIN = bin
DIST = dist
TARGETS = linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
VERSION = $(shell scripts/version.sh)

# Static everywhere, so that builds, packages and tests share Go's build cache.
BUILD = CGO_ENABLED=0 go build -trimpath -buildvcs=false
# The tests and the linter share it too. Watching the inner loops of ciphers for races only makes them slow.
RACE_FLAGS = $(shell go env GOFLAGS) -gcflags=crypto/internal/...=-race=false
DURATION ?= 20m
FAULTS ?= 200
SEED ?= 0
# make test leaves these to make soak and make test-moves. LONG= runs them too.
LONG ?= TestSoak|TestBigKeyEndsTheMoveOneWayOrAnother|TestSimulationNeedsEveryRule
SERVERS ?= redis6 redis7 redis72 redis74 redis8 valkey8 valkey

# scripts/install-deps.sh puts tools in .tools, and Debian puts nft and nutcracker in /usr/sbin.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin
# The linter caches findings with their full paths. From another checkout's cache, they miss the exclusions by path.
export GOLANGCI_LINT_CACHE := $(shell go env GOCACHE)-lint$(CURDIR)

.PHONY: build run install dist check test lint cross bench chaos test-failover test-locks test-moves test-servers soak fuzz clean help

build: ## build bin/ringproxy and bin/proxyctl
	$(BUILD) -ldflags '-w -X ringproxy/internal/cli.version=$(VERSION)' -o "$(BIN)/" ./cmd/...

run: build ## try it out, with embedded nodes and nothing but Go installed
	"$(BIN)/ringproxy" dev $(ARGS)

install: build ## copy both programs to PREFIX/bin
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 "$(BIN)/ringproxy" "$(BIN)/proxyctl" "$(DESTDIR)$(PREFIX)/bin"

dist: ## build archives, .deb and .rpm packages for TARGETS in dist/
	@scripts/install-deps.sh dist
	@scripts/dist.sh "$(VERSION)" "$(DIST)" $(TARGETS)

# The unit tests are those that sit beside their package: all but those under integration/.
check: ## run the Go linter and the unit tests, without the race detector
	@scripts/install-deps.sh check
	golangci-lint run $(PACKAGES)
	go test -vet=off -p 4 $(ARGS) $$(go list $(PACKAGES) | grep -v '^ringproxy/integration/')

# The race detector would otherwise sleep for a second at the end of each package, and map
# new memory for each large allocation, which can double a test's time in page faults.
test: ## run all but the LONG tests against real servers, fetching those if they are missing
	@scripts/install-deps.sh test
	GOFLAGS="$(RACE_FLAGS)" GORACE="atexit_sleep_ms=0 clear_shadow_mmap_threshold=67108864 $$GORACE" go test -race -vet=off -skip '^($(LONG))$$' $(ARGS) $(PACKAGES)

# It runs go vet's checks. With -race it shares compiled packages with the tests.
lint: ## run the linters and type checkers, installing those if they are missing
	@scripts/install-deps.sh lint
	GOFLAGS="$(RACE_FLAGS) -race" golangci-lint run $(PACKAGES)
	shellcheck scripts/*.sh packaging/*.sh .ci/run
	scripts/clients.sh lint

cross: ## type-check the programs for macOS and arm64
	CGO_ENABLED=0 go run -trimpath ./scripts/cross darwin/arm64 linux/arm64

bench: ## run the benchmarks; ARGS=-h shows how to pick some
	@scripts/install-deps.sh servers
	go run ./integration/bench $(ARGS)

chaos: ## cause FAULTS random faults under checked traffic, as root; SEED repeats a run
	@scripts/install-deps.sh servers flavours
	CI=true go test -count=1 -timeout 0 -v ./integration/chaos -faults $(FAULTS) -seed $(SEED) -crossing-pace 10ms $(ARGS)

test-failover: ## simulate 100,000 schedules of faults on one node's servers
	RINGPROXY_TEST_SEEDS=100000 go test -count=1 -v -run Simulat ./ha/failover $(ARGS)

test-locks: ## simulate requests across nodes: every fault at every step, and 10,000 random schedules
	RINGPROXY_TEST_SEEDS=10000 go test -count=1 -timeout 30m -run Simulat ./ha/lock $(ARGS)

test-moves: ## simulate 20,000 moves, and run every failure at every step of a real one; needs root
	@scripts/install-deps.sh servers
	RINGPROXY_TEST_SEEDS=20000 go test -count=1 -timeout 30m -run Simulat ./ha/move
	go test -count=1 -timeout 30m ./integration/moves -args -all $(ARGS)

test-servers: ## test each release in SERVERS, and each memcached program in MEMCACHED; SAMPLE=1 runs a few tests
	@scripts/install-deps.sh releases
	@GOFLAGS="$(RACE_FLAGS)" SERVERS="$(SERVERS)" MEMCACHED="$(MEMCACHED)" SAMPLE="$(SAMPLE)" scripts/test-servers.sh $(ARGS)

soak: ## move keys and reconnect for DURATION, and check that nothing leaks
	@scripts/install-deps.sh servers
	go test -count=1 -timeout 0 -v -run Soak ./integration/scale -args -soak $(DURATION)

fuzz: ## run each fuzz target for FUZZTIME
	scripts/fuzz.sh $(FUZZTIME) $(PACKAGES)

clean: ## remove what was built or installed in the checkout
	rm -rf bin dist .tools

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-13s %s\n", $$1, $$2 }' Makefile
