# A memcached pool that carries on when a server dies.
#   ringproxy serve --config configs/memcached.yaml
pools:
  pages:
    protocol: memcached
    listen: 127.0.0.1:11212
    nodes:
      - {name: a, addr: 127.0.0.1:11221}
      - {name: b, addr: 127.0.0.1:11222}
      - {name: c, addr: 127.0.0.1:11223, weight: 2} # twice the memory
    timeout: 250ms
    on_failure: rehash # a dead node's keys go to the others until it returns
    failed_reads: miss # and until then, reading one is a miss, not an error
