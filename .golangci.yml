version: "2"

run:
  timeout: 10m
  build-tags: [movehooks]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [ringproxy]

linters:
  default: standard # errcheck, govet, ineffassign, staticcheck, unused
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errorlint
    - forbidigo
    - gocheckcompilerdirectives
    - intrange
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  settings:
    errorlint:
      errorf: false # %v is how an error is kept out of the chain
    forbidigo:
      analyze-types: true
      forbid:
        - {pattern: ^backend\.Dial$, msg: backend.Open also logs in and keeps to deadlines}
    nolintlint:
      require-explanation: true
      require-specific: true
    revive:
      rules:
        - name: context-as-argument
        - name: error-naming
        - name: error-return
        - name: indent-error-flow
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code

    # Imports point one way: cmd, then proxy and ha, then router, then ring.
    # Tests may import anything.
    depguard:
      rules:
        ring:
          files: ["${base-path}/ring/**", "!$test"]
          deny:
            - {pkg: ringproxy/, desc: ring imports nothing of ours}
        router:
          files: ["${base-path}/router/**", "!$test"]
          list-mode: lax
          allow: [ringproxy/ring]
          deny:
            - {pkg: ringproxy/, desc: router imports only ring}
        proxy:
          files: ["${base-path}/proxy/**", "!$test"]
          deny:
            - {pkg: ringproxy/ha/, desc: the request path knows only the interface in package ha}
        ha:
          files: ["${base-path}/ha/**", "!$test"]
          deny:
            - {pkg: ringproxy/proxy, desc: ha reaches the request path only through ha.Proxy}
        core:
          files: ["${base-path}/proxy/**", "${base-path}/ha/**", "!$test"]
          deny:
            - {pkg: ringproxy/internal/admin, desc: proxy and ha import only the leaves of internal}
            - {pkg: ringproxy/internal/daemon, desc: proxy and ha import only the leaves of internal}
            - {pkg: ringproxy/internal/cli, desc: proxy and ha import only the leaves of internal}
        readers:
          files: ["${base-path}/ha/**", "${base-path}/proxy/**", "${base-path}/internal/erase/**", "!$test"]
          deny:
            - {pkg: bufio, desc: internal/protocol reads the replies of servers}
            - {pkg: github.com/bradfitz/gomemcache, desc: internal/backend talks to servers}
        raft:
          files: ["$all", "!${base-path}/ha/**", "!$test"]
          deny:
            - {pkg: github.com/hashicorp/raft, desc: the Raft library stays inside ha}
        product:
          files: ["$all", "!${base-path}/integration/**", "!${base-path}/integration/testbed/**", "!$test"]
          deny:
            - {pkg: ringproxy/integration/testbed, desc: testbed is for tests and benchmarks}
            - {pkg: ringproxy/integration, desc: integration is for tests and benchmarks}

  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing
    rules:
      # Open itself, and the links and the copier, which pace their own sockets.
      - {linters: [forbidigo], path: ^(proxy/server|internal/keyspace/conn|internal/backend/conn)\.go$}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
