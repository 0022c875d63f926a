# A Twemproxy configuration is served as it is, with every key where it was.
#   ringproxy serve --config configs/nutcracker.yml
sessions:
  listen: 127.0.0.1:22121
  redis: true
  hash: fnv1a_64
  hash_tag: "{}"
  distribution: ketama
  timeout: 400
  servers:
    - 127.0.0.1:7001:1 a
    - 127.0.0.1:7002:1 b
    - 127.0.0.1:7003:2 c

pages:
  listen: 127.0.0.1:22122
  distribution: modula
  servers:
    - 127.0.0.1:11221:1
    - 127.0.0.1:11222:1
