version: "2"

run:
  timeout: 30m # .ci/run gives it only the time that the tests leave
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

    # Imports point one way:
    #
    #   cmd
    #   internal/{admin,cli,config,daemon,devnode,observe,tools}
    #   proxy and ha, which do not import each other
    #   internal/{acks,backend,budget,carrier,certs,erase,keyspace,lastcopy,protocol,secret,shell,store,txn}
    #   router
    #   ring
    #
    # Each rule lists all that its files may import of ours, and a file must pass every
    # rule that names it. An entry that ends in $ is one package, and one that ends in /
    # is all those under it. Tests may import anything.
    depguard:
      rules:
        # A new package outside these folders can import nothing of ours, and no list below lets it be imported.
        unplaced:
          files:
            - "$all"
            - "!${base-path}/{cachekit,ring,router,router/acl}/*.go"
            - "!${base-path}/{cmd/proxyctl,cmd/ringproxy,ha,integration,proxy}/**"
            - "!${base-path}/internal/{acks,backend,budget,carrier,certs,erase,keyspace,lastcopy,protocol,secret,shell,store,txn}/*.go"
            - "!${base-path}/internal/{admin,cli,config,daemon,devnode,observe,tools}/**"
            - "!$test"
          deny: [{pkg: ringproxy/, desc: "give this package a layer in .golangci.yml"}]
        public:
          files:
            - "${base-path}/{cachekit,ring}/*.go"
            - "!$test"
          deny: [{pkg: ringproxy/, desc: "ring and cachekit import nothing of ours"}]
        router:
          files:
            - "${base-path}/router/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/ring$, ringproxy/router/acl$]
          deny: [{pkg: ringproxy/, desc: "router imports only ring and its own acl"}]
        plain-types:
          files:
            - "${base-path}/proxy/stats/**"
            - "${base-path}/internal/admin/api/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/router$]
          deny: [{pkg: ringproxy/, desc: "packages of plain types import only router"}]
        below:
          files:
            - "${base-path}/internal/{acks,backend,budget,carrier,certs,erase,keyspace,lastcopy,protocol,secret,shell,store,txn}/*.go"
            - "${base-path}/ha/**"
            - "${base-path}/proxy/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/ha$
            - ringproxy/ha/
            - ringproxy/internal/acks$
            - ringproxy/internal/backend$
            - ringproxy/internal/budget$
            - ringproxy/internal/carrier$
            - ringproxy/internal/certs$
            - ringproxy/internal/erase$
            - ringproxy/internal/keyspace$
            - ringproxy/internal/lastcopy$
            - ringproxy/internal/protocol$
            - ringproxy/internal/secret$
            - ringproxy/internal/shell$
            - ringproxy/internal/store$
            - ringproxy/internal/txn$
            - ringproxy/proxy/
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "this lies below the package that it imports"}]
        # These three narrow the rule "below", which says what they get of internal/.
        leaves:
          files:
            - "${base-path}/internal/{acks,backend,budget,carrier,certs,erase,keyspace,lastcopy,protocol,secret,shell,store,txn}/*.go"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/internal/, ringproxy/ring$, ringproxy/router]
          deny: [{pkg: ringproxy/, desc: "the leaves lie below proxy and ha"}]
        ha:
          files:
            - "${base-path}/ha/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/ha$, ringproxy/ha/, ringproxy/internal/, ringproxy/ring$, ringproxy/router]
          deny: [{pkg: ringproxy/, desc: "ha reaches the request path only through ha.Proxy"}]
        proxy:
          files:
            - "${base-path}/proxy/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/internal/, ringproxy/proxy/, ringproxy/ring$, ringproxy/router]
          deny: [{pkg: ringproxy/, desc: "the request path knows nothing of ha"}]
        sockets:
          files:
            - "${base-path}/proxy/internal/netio/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/internal/]
          deny: [{pkg: ringproxy/, desc: "netio knows no protocol, route or topology"}]
        wire:
          files:
            - "${base-path}/proxy/internal/wire/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/internal/, ringproxy/proxy/stats$, ringproxy/ring$, ringproxy/router]
          deny: [{pkg: ringproxy/, desc: "wire lies below the protocols and the routes"}]
        redis:
          files:
            - "${base-path}/proxy/internal/redis/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/internal/
            - ringproxy/proxy/internal/redis$
            - ringproxy/proxy/internal/redis/
            - ringproxy/proxy/internal/wire$
            - ringproxy/proxy/stats$
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "a protocol knows no route, socket or other protocol"}]
        memcached:
          files:
            - "${base-path}/proxy/internal/memcached/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/internal/
            - ringproxy/proxy/internal/memcached$
            - ringproxy/proxy/internal/memcached/
            - ringproxy/proxy/internal/wire$
            - ringproxy/proxy/stats$
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "a protocol knows no route, socket or other protocol"}]
        routes:
          files:
            - "${base-path}/proxy/internal/route/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/internal/
            - ringproxy/proxy/internal/redis$
            - ringproxy/proxy/internal/redis/
            - ringproxy/proxy/internal/route$
            - ringproxy/proxy/internal/route/
            - ringproxy/proxy/internal/wire$
            - ringproxy/proxy/stats$
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "a route knows no worker and no socket"}]
        slow:
          files:
            - "${base-path}/proxy/internal/slow/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/proxy/internal/wire$, ringproxy/proxy/stats$]
          deny: [{pkg: ringproxy/, desc: "slow judges what it is given, and asks no server"}]
        unplaced-in-proxy:
          files:
            - "${base-path}/proxy/*/**"
            - "!${base-path}/proxy/stats/**"
            - "!${base-path}/proxy/internal/{memcached,netio,redis,route,slow,wire}/**"
            - "!$test"
          list-mode: lax
          allow: [ringproxy/internal/, ringproxy/ring$, ringproxy/router]
          deny: [{pkg: ringproxy/, desc: "give this package a rule in .golangci.yml"}]
        above:
          files:
            - "${base-path}/cmd/**"
            - "${base-path}/internal/{admin,cli,config,daemon,devnode,observe,tools}/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/cachekit$
            - ringproxy/ha$
            - ringproxy/ha/
            - ringproxy/internal/acks$
            - ringproxy/internal/admin$
            - ringproxy/internal/admin/
            - ringproxy/internal/backend$
            - ringproxy/internal/budget$
            - ringproxy/internal/carrier$
            - ringproxy/internal/certs$
            - ringproxy/internal/cli$
            - ringproxy/internal/config$
            - ringproxy/internal/daemon$
            - ringproxy/internal/devnode$
            - ringproxy/internal/erase$
            - ringproxy/internal/keyspace$
            - ringproxy/internal/lastcopy$
            - ringproxy/internal/observe/
            - ringproxy/internal/protocol$
            - ringproxy/internal/secret$
            - ringproxy/internal/shell$
            - ringproxy/internal/store$
            - ringproxy/internal/tools/
            - ringproxy/internal/txn$
            - ringproxy/proxy$
            - ringproxy/proxy/stats$
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "give the imported package a layer in .golangci.yml"}]
        # Only the daemon and its command put the request path together.
        engine:
          files:
            - "${base-path}/internal/{admin,cli,config,daemon,devnode,observe,tools}/**"
            - "!${base-path}/internal/daemon/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/cachekit$
            - ringproxy/ha$
            - ringproxy/ha/
            - ringproxy/internal/
            - ringproxy/proxy/stats$
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "only the daemon imports proxy; read its figures from proxy/stats"}]
        # These are all the packages above the leaves that proxyctl may link, so that it links no engine.
        proxyctl:
          files:
            - "${base-path}/cmd/proxyctl/**"
            - "${base-path}/internal/{cli,config,observe/recent,tools}/**"
            - "!$test"
          list-mode: lax
          allow:
            - ringproxy/cachekit$
            - ringproxy/internal/acks$
            - ringproxy/internal/admin/api$
            - ringproxy/internal/backend$
            - ringproxy/internal/budget$
            - ringproxy/internal/carrier$
            - ringproxy/internal/certs$
            - ringproxy/internal/cli$
            - ringproxy/internal/config$
            - ringproxy/internal/erase$
            - ringproxy/internal/keyspace$
            - ringproxy/internal/lastcopy$
            - ringproxy/internal/observe/recent$
            - ringproxy/internal/protocol$
            - ringproxy/internal/secret$
            - ringproxy/internal/shell$
            - ringproxy/internal/store$
            - ringproxy/internal/tools/
            - ringproxy/internal/txn$
            - ringproxy/proxy/stats$
            - ringproxy/ring$
            - ringproxy/router
          deny: [{pkg: ringproxy/, desc: "proxyctl links nothing of ha, and of proxy only its stats"}]

        # These keep libraries in their places.
        readers:
          files: ["${base-path}/ha/**", "${base-path}/proxy/**", "${base-path}/internal/erase/**", "!$test"]
          deny:
            - {pkg: bufio, desc: internal/protocol reads the replies of servers}
            - {pkg: github.com/bradfitz/gomemcache, desc: internal/backend talks to servers}
        raft:
          files: ["$all", "!${base-path}/ha/**", "!$test"]
          deny:
            - {pkg: github.com/hashicorp/raft, desc: the Raft library stays inside ha}

  exclusions:
    presets:
      - std-error-handling # Close, Flush and printing
    rules:
      # Open itself, and the links and the copier, which pace their own sockets.
      - {linters: [forbidigo], path: ^(proxy/server|internal/keyspace/conn|internal/backend/conn)\.go$}

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
