vip: {address: 192.0.2.100/24, interface: eth0}
limits:
  value_size: 8MiB
  arguments: 1000
  line_length: 5000
  clients: 200
  client_buffer: 16MiB
  total_buffer: 1GiB
pools:
  sessions:
    protocol: redis
    listen: 127.0.0.1:6380
    nodes:
      - {name: a, addr: '127.0.0.1:7001', weight: 2, replicas: ['[::1]:7101']}
      - {name: "007", addr: 'cache.example.com:7002'}
    vnodes: 100
    hash: murmur
    hash_tag: ""
    timeout: 250ms
    database: 3
    on_failure: rehash
    failure_limit: 5
    retry_timeout: 10s
    failed_reads: miss
    replication: sync
    promote: any
    read_from: replicas
    cross_node_multi: refuse
    password: ${CACHE_PASSWORD}
    backend_user: proxy
    backend_password: ${file:/etc/passwords}
    tls:
      cert: proxy.pem
      key: proxy.key
      ca: clients.pem
    backend_tls:
      server_name: cache.example.com
    rules:
      - {prefix: 'café:', together: true}
  pages:
    protocol: memcached
    listen: /run/pages.sock
    listen_mode: "0660"
    nodes:
      - {name: a, addr: /run/a.sock, slots: [0-99, 16000-16383]}
      - {name: b, addr: /run/b.sock, slots: [100-15999]}
    distribution: slots
    timeout: 0s
    long_keys: hash
