# Prometheus alert rules. They expect one scrape job for each cluster, whose name
# starts with "ringproxy". prometheus.yml has the scrape settings.
groups:
  - name: ringproxy-proxies
    rules:
      - alert: RingproxyDown
        expr: up{job=~"ringproxy.*"} == 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} does not answer scrapes"
          remedy: "Start it. If it runs, check that the scrape job sends a viewer's token, and that proxyctl token lists it as not expired."
      - alert: RingproxyAllDown
        expr: max by (job) (up{job=~"ringproxy.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No proxy of {{ $labels.job }} answers scrapes"
          remedy: "Start them. If they run, check that the scrape job sends a viewer's token, and that proxyctl token lists it as not expired."
      - alert: RingproxyNotReady
        expr: ringproxy_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} runs but serves nothing"
          remedy: "Run proxyctl status against it."
      - alert: RingproxyNoLeader
        expr: max by (job) (ringproxy_raft_is_leader) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has no leader, so nothing can change or fail over"
          remedy: "Start or reconnect a majority of the voters. If they are gone for good, see ringproxy recover --help."
      - alert: RingproxyTopologyStale
        expr: ringproxy_topology_current == 0 and on (job) max by (job) (ringproxy_raft_is_leader) == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} is cut off from the leader, or cannot serve the newest topology"
          remedy: "Run proxyctl status, which names the cause."
      - alert: RingproxyFrequentElections
        expr: max by (job) (changes(ringproxy_raft_term[15m])) > 5
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }} keeps holding elections"
          remedy: "Check the network between the proxies, their disks, and that they have CPU to spare."
      - alert: RingproxyNoLease
        expr: ringproxy_lease_held == 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "Proxy {{ $labels.instance }} cannot serve pool {{ $labels.pool }}"
          remedy: "It reaches neither a leader nor most of the pool's servers. Send clients elsewhere and reconnect it."
      - alert: RingproxyVIPMisplaced
        expr: sum by (job) (ringproxy_vip_held) != 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} proxies of {{ $labels.job }} hold the VIP"
          remedy: "Run proxyctl status, and check the VIP's interface on each host."
      - alert: RingproxyRefusingClients
        expr: increase(ringproxy_clients_refused_total[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} turns clients away"
          remedy: "Raise limits.clients or the open-file limit, or find the app that leaks connections."
      - alert: RingproxyClosingClients
        expr: increase(ringproxy_client_disconnects_total{cause="buffer_limit"}[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} closes clients of pool {{ $labels.pool }} at a buffer limit"
          remedy: "Its log names the client and the limit."
      - alert: RingproxyReloadRejected
        expr: ringproxy_reload_rejected == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} rejected its topology file, and may not start from it"
          remedy: "Correct the file, check it with proxyctl validate, and send SIGHUP."

  - name: ringproxy-pools
    rules:
      - alert: RingproxyRequestsFailing
        expr: >-
          sum by (job, pool) (rate(ringproxy_request_failures_total[5m]))
          / sum by (job, pool) (rate(ringproxy_requests_total[5m])) > 0.01
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the requests to pool {{ $labels.pool }} fail"
          remedy: "Run proxyctl status."
      - alert: RingproxyNodeDown
        expr: max by (job, pool, node) (ringproxy_node_up) == 0 unless on (job, pool, node) ringproxy_node_drained == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No proxy reaches node {{ $labels.node }} of pool {{ $labels.pool }}"
          remedy: "Bring its server back, or run proxyctl replace-node with --cold."
      - alert: RingproxyNodeUnreachable
        expr: ringproxy_node_up == 0 and on (job, pool, node) max by (job, pool, node) (ringproxy_node_up) == 1 unless on (job, pool, node) ringproxy_node_drained == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Proxy {{ $labels.instance }} cannot reach node {{ $labels.node }} of pool {{ $labels.pool }}, though others can"
          remedy: "Check the network and the backend password on that host."
      - alert: RingproxyReplicaOutOfSync
        expr: min by (job, pool, node) (ringproxy_node_replicas - ringproxy_node_replicas_in_sync) > 0 unless on (job, pool, node) ringproxy_node_drained == 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} of pool {{ $labels.pool }} has a replica that cannot be promoted"
          remedy: "Check that the replica runs and can reach its primary."
      - alert: RingproxyNodeSlow
        expr: histogram_quantile(0.99, sum by (job, pool, node, le) (rate(ringproxy_node_latency_seconds_bucket[5m]))) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Node {{ $labels.node }} of pool {{ $labels.pool }} has a p99 of {{ $value | humanizeDuration }}"
          remedy: "Run proxyctl top for its hot keys and slow requests."
      - alert: RingproxyMoveFailed
        expr: max by (job, pool) (ringproxy_move_failed) == 1 and max by (job, pool) (changes(ringproxy_epoch[1h])) > 0
        labels: {severity: warning}
        annotations:
          summary: "A move in pool {{ $labels.pool }} failed; the placement is unchanged"
          remedy: "Run proxyctl status for the cause, remove it, and repeat the change."
      - alert: RingproxyMoveHolding
        expr: max by (job, pool) (ringproxy_move_holding) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A move has held requests in pool {{ $labels.pool }} for a minute"
          remedy: "Restore a leader, or run proxyctl abort."

  # Each of these waits longer than its window, so that one slip or one burst does not fire it.
  - name: ringproxy-users
    rules:
      - alert: RingproxyWrongPasswords
        expr: sum by (job, pool) (rate(ringproxy_wrong_passwords_total[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of pool {{ $labels.pool }} keep giving a wrong name or password"
          remedy: "The proxies' logs name the client. It has an old password, or is guessing."
      - alert: RingproxyRequestsDenied
        expr: sum by (job, pool) (rate(ringproxy_refusals_total{cause="not_permitted"}[5m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Clients of pool {{ $labels.pool }} keep sending requests that their user may not"
          remedy: "Run proxyctl top --show errors for the client and the command. Correct the app or its user's acl, or else the servers' ACL for backend_user."
      - alert: RingproxyUserHeld
        expr: sum by (job, pool, user) (rate(ringproxy_user_held_seconds_total[5m])) > 0.5
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "User {{ $labels.user }} of pool {{ $labels.pool }} is slowed by its rate most of the time"
          remedy: "Run proxyctl top --show clients to see what it sends. Raise its rate if that load is wanted."
