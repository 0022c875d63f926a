# `make help` lists the targets. docs/development.md says more.

PREFIX ?= /usr/local
PACKAGES ?= ./...
FUZZTIME ?= 10s
FAULTS ?= 200
SEED ?= 0

# scripts/install-deps.sh puts tools in .tools, and Debian puts nft and nutcracker in /usr/sbin.
export PATH := $(CURDIR)/.tools/bin:$(PATH):/usr/sbin

.PHONY: build run install test lint cross bench chaos fuzz clean help

build: ## build bin/ringproxy and bin/proxyctl
	go build -trimpath -o bin/ ./cmd/...

run: build ## try it out, with embedded nodes and nothing but Go installed
	bin/ringproxy dev $(ARGS)

install: build ## copy both programs to PREFIX/bin
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/ringproxy bin/proxyctl "$(DESTDIR)$(PREFIX)/bin"

test: ## run all tests against real servers, installing those if they are missing
	@scripts/install-deps.sh test
	go test -race $(ARGS) $(PACKAGES)

lint: ## run the linters and type checkers, installing those if they are missing
	@scripts/install-deps.sh lint
	golangci-lint run $(PACKAGES)
	shellcheck scripts/*.sh .ci/run
	scripts/clients.sh lint

cross: ## check that the programs compile for macOS and arm64
	GOOS=darwin GOARCH=arm64 go build ./cmd/...
	GOOS=linux GOARCH=arm64 go build ./cmd/...

bench: ## run the benchmarks; ARGS=-h shows how to pick some
	@scripts/install-deps.sh bench
	go run ./integration/bench $(ARGS)

chaos: ## cause FAULTS random faults under checked traffic, as root; SEED repeats a run
	@scripts/install-deps.sh test
	CI=true go test -count=1 -timeout 0 -v ./integration/chaos -faults $(FAULTS) -seed $(SEED)

fuzz: ## run each fuzz target for FUZZTIME
	scripts/fuzz.sh $(FUZZTIME) $(PACKAGES)

clean: ## remove what was built or installed in the checkout
	rm -rf bin .tools

help: ## list the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "make %-11s %s\n", $$1, $$2 }' Makefile
