# No single point of failure: three proxies behind one virtual address, and a
# replica for each Redis server. See docs/cluster.md and docs/vip.md.
vip: {address: 192.0.2.100/24, interface: eth0}
pools:
  sessions:
    protocol: redis
    listen: :6380 # every address of the host, so also the virtual one
    nodes:
      - {name: a, addr: 192.0.2.11:6379, replicas: [192.0.2.21:6379]}
      - {name: b, addr: 192.0.2.12:6379, replicas: [192.0.2.22:6379]}
      - {name: c, addr: 192.0.2.13:6379, replicas: [192.0.2.23:6379]}
    replication: sync # a failover loses no acknowledged write
    password: ${file:/etc/ringproxy/client-passwords}
    backend_password: ${REDIS_PASSWORD}
    rules:
      - {prefix: "bull:", together: true} # a job queue is faster with its keys on one node
