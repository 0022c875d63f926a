# For `promtool test rules`. Each case lists every alert that fires.
rule_files: [../../../configs/monitoring/alerts.yml]
evaluation_interval: 15s
tests:
  - name: a healthy cluster, with one election, a move's brief hold, a drained node that is down, and a user's slips
    interval: 1m
    input_series:
      - {series: 'up{job="ringproxy",instance="1"}', values: 1x20}
      - {series: 'up{job="other",instance="9"}', values: 0x20}
      - {series: 'ringproxy_raft_is_leader{job="ringproxy",instance="1"}', values: 1x9 0x10}
      - {series: 'ringproxy_raft_is_leader{job="ringproxy",instance="2"}', values: 0x9 1x10}
      - {series: 'ringproxy_raft_term{job="ringproxy",instance="1"}', values: 2x9 3x10}
      - {series: 'ringproxy_vip_held{job="ringproxy",instance="1"}', values: 1x20}
      - {series: 'ringproxy_vip_held{job="ringproxy",instance="2"}', values: 0x20}
      - {series: 'ringproxy_requests_total{job="ringproxy",pool="idle"}', values: 0x20}
      - {series: 'ringproxy_request_failures_total{job="ringproxy",pool="idle"}', values: 0x20}
      - {series: 'ringproxy_move_holding{job="ringproxy",pool="p"}', values: 0x14 1 0x4}
      - {series: 'ringproxy_node_drained{job="ringproxy",instance="1",pool="p",node="drained"}', values: 1x20}
      - {series: 'ringproxy_node_up{job="ringproxy",instance="1",pool="p",node="drained"}', values: 0x20}
      - {series: 'ringproxy_wrong_passwords_total{job="ringproxy",pool="p"}', values: 0x2 30x17}
      - {series: 'ringproxy_refusals_total{job="ringproxy",pool="p",cause="not_permitted"}', values: 0x2 30x17}
      - {series: 'ringproxy_refusals_total{job="ringproxy",pool="p",cause="wrong_type"}', values: 0+9x20}
      - {series: 'ringproxy_user_held_seconds_total{job="ringproxy",pool="p",user="burst"}', values: 0 900x19}
      - {series: 'ringproxy_user_held_seconds_total{job="ringproxy",pool="p",user="seldom"}', values: 0+3x20}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[20m])', eval_time: 20m, exp_samples: []}

  - name: trouble with the proxies
    interval: 1m
    input_series:
      - {series: 'up{job="ringproxy-a",instance="1"}', values: 0x20}
      - {series: 'ringproxy_raft_is_leader{job="ringproxy-b",instance="2"}', values: 0x20}
      - {series: 'ringproxy_topology_current{job="ringproxy-b",instance="2"}', values: 0x20}
      - {series: 'ringproxy_ready{job="ringproxy-b",instance="2"}', values: 0x20}
      - {series: 'ringproxy_lease_held{job="ringproxy-b",instance="2",pool="p"}', values: 0x20}
      - {series: 'ringproxy_vip_held{job="ringproxy-b",instance="2"}', values: 0x20}
      - {series: 'ringproxy_raft_term{job="ringproxy-b",instance="2"}', values: 1+1x20}
      - {series: 'ringproxy_raft_is_leader{job="ringproxy-c",instance="3"}', values: 1x20}
      - {series: 'ringproxy_topology_current{job="ringproxy-c",instance="4"}', values: 0x20}
      - {series: 'ringproxy_clients_refused_total{job="ringproxy-c",instance="3"}', values: 0+1x20}
      - {series: 'ringproxy_client_disconnects_total{job="ringproxy-c",instance="3",cause="buffer_limit"}', values: 0+1x20}
      - {series: 'ringproxy_reload_rejected{job="ringproxy-c",instance="3"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RingproxyDown",job="ringproxy-a"}', value: 1}
          - {labels: '{alertname="RingproxyAllDown",job="ringproxy-a"}', value: 1}
          - {labels: '{alertname="RingproxyNoLeader",job="ringproxy-b"}', value: 1}
          - {labels: '{alertname="RingproxyNotReady",job="ringproxy-b"}', value: 1}
          - {labels: '{alertname="RingproxyNoLease",job="ringproxy-b"}', value: 1}
          - {labels: '{alertname="RingproxyVIPMisplaced",job="ringproxy-b"}', value: 1}
          - {labels: '{alertname="RingproxyFrequentElections",job="ringproxy-b"}', value: 1}
          - {labels: '{alertname="RingproxyTopologyStale",job="ringproxy-c"}', value: 1}
          - {labels: '{alertname="RingproxyRefusingClients",job="ringproxy-c"}', value: 1}
          - {labels: '{alertname="RingproxyClosingClients",job="ringproxy-c"}', value: 1}
          - {labels: '{alertname="RingproxyReloadRejected",job="ringproxy-c"}', value: 1}

  - name: trouble with a pool
    interval: 1m
    input_series:
      - {series: 'ringproxy_node_up{job="j",instance="1",pool="p",node="a"}', values: 0x20}
      - {series: 'ringproxy_node_up{job="j",instance="2",pool="p",node="a"}', values: 0x20}
      - {series: 'ringproxy_node_up{job="j",instance="1",pool="p",node="b"}', values: 0x20}
      - {series: 'ringproxy_node_up{job="j",instance="2",pool="p",node="b"}', values: 1x20}
      - {series: 'ringproxy_node_replicas{job="j",pool="p",node="c"}', values: 2x20}
      - {series: 'ringproxy_node_replicas_in_sync{job="j",pool="p",node="c"}', values: 1x20}
      - {series: 'ringproxy_node_latency_seconds_bucket{job="j",pool="p",node="d",le="0.1024"}', values: 0+90x20}
      - {series: 'ringproxy_node_latency_seconds_bucket{job="j",pool="p",node="d",le="+Inf"}', values: 0+100x20}
      - {series: 'ringproxy_requests_total{job="j",pool="p"}', values: 0+100x20}
      - {series: 'ringproxy_request_failures_total{job="j",pool="p"}', values: 0+5x20}
      - {series: 'ringproxy_epoch{job="j",pool="p"}', values: 1x9 3x10}
      - {series: 'ringproxy_move_failed{job="j",pool="p"}', values: 0x9 1x10}
      - {series: 'ringproxy_move_holding{job="j",pool="q"}', values: 0x9 1x10}
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RingproxyNodeDown",node="a"}', value: 1}
          - {labels: '{alertname="RingproxyNodeUnreachable",node="b"}', value: 1}
          - {labels: '{alertname="RingproxyReplicaOutOfSync",node="c"}', value: 1}
          - {labels: '{alertname="RingproxyNodeSlow",node="d"}', value: 1}
          - {labels: '{alertname="RingproxyRequestsFailing"}', value: 1}
          - {labels: '{alertname="RingproxyMoveFailed"}', value: 1}
          - {labels: '{alertname="RingproxyMoveHolding"}', value: 1}

  - name: trouble with users
    interval: 1m
    input_series:
      - {series: 'ringproxy_wrong_passwords_total{job="j",pool="p"}', values: 0+1x20}
      - {series: 'ringproxy_refusals_total{job="j",pool="p",cause="not_permitted"}', values: 0+1x20}
      - {series: 'ringproxy_user_held_seconds_total{job="j",pool="p",user="batch"}', values: 0+55x20}
    promql_expr_test:
      - expr: count by (alertname, user) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="RingproxyWrongPasswords"}', value: 1}
          - {labels: '{alertname="RingproxyRequestsDenied"}', value: 1}
          - {labels: '{alertname="RingproxyUserHeld",user="batch"}', value: 1}
