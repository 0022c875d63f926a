# The least that a topology needs: one Redis pool on three servers.
#   ringproxy serve --config configs/redis.yaml
pools:
  cache:
    protocol: redis
    listen: 127.0.0.1:6380
    nodes:
      # Keys follow a node's name, so its address can change without moving any.
      - {name: a, addr: 127.0.0.1:7001}
      - {name: b, addr: 127.0.0.1:7002}
      - {name: c, addr: 127.0.0.1:7003}
