# Name your servers here before the first start. After it, edit this file and run:
#   proxyctl apply /etc/ringproxy/ringproxy.yaml
# Every setting is in /usr/share/doc/ringproxy/docs/configuration.md.
pools:
  cache:
    protocol: redis
    listen: 127.0.0.1:6380
    nodes:
      - {name: a, addr: 127.0.0.1:6379}
