# The .deb and the .rpm. scripts/dist.sh sets the variables.
name: ringproxy
version: ${VERSION}
arch: ${ARCH}
section: database
maintainer: The ringproxy maintainers
description: |-
  Redis and memcached proxy whose nodes come and go without the cache going cold
  Proxies agree on the topology through Raft, and move keys while they serve.

contents:
  - {src: "${STAGE}/ringproxy", dst: /usr/bin/ringproxy, expand: true}
  - {src: "${STAGE}/proxyctl", dst: /usr/bin/proxyctl, expand: true}

  - {src: configs/ringproxy.service, dst: /usr/lib/systemd/system/ringproxy.service, file_info: {mode: 0644}}
  - {src: packaging/sysusers.conf, dst: /usr/lib/sysusers.d/ringproxy.conf, file_info: {mode: 0644}}
  - {dst: /etc/ringproxy, type: dir}
  - {src: packaging/ringproxy.yaml, dst: /etc/ringproxy/ringproxy.yaml, type: config|noreplace, file_info: {mode: 0644}}
  - {src: packaging/ringproxy.env, dst: /etc/ringproxy/ringproxy.env, type: config|noreplace, file_info: {mode: 0600}}

  - {src: "${STAGE}/completions/ringproxy.bash", dst: /usr/share/bash-completion/completions/ringproxy, expand: true}
  - {src: "${STAGE}/completions/proxyctl.bash", dst: /usr/share/bash-completion/completions/proxyctl, expand: true}
  - {src: "${STAGE}/completions/*.fish", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${STAGE}/completions/_*", dst: /usr/share/zsh/vendor-completions/, expand: true, packager: deb}
  - {src: "${STAGE}/completions/_*", dst: /usr/share/zsh/site-functions/, expand: true, packager: rpm}

  - {src: "${STAGE}/docs", dst: /usr/share/doc/ringproxy/docs, type: tree, expand: true}
  - {src: "${STAGE}/configs", dst: /usr/share/doc/ringproxy/configs, type: tree, expand: true}

scripts:
  postinstall: packaging/postinstall.sh
  preremove: packaging/preremove.sh
