# package.sh defines version, packaging (this directory) and tree (the files to install).
%global __os_install_post %{nil}
%global _build_id_links none

Name: ringproxy
Version: %{version}
Release: 1
Summary: Redis and memcached proxy whose nodes come and go without the cache going cold
License: Unspecified
AutoReqProv: no

%description
Proxies agree on the topology through Raft, and move keys while they serve.

%install
cp -R "%{tree}/." "%{buildroot}"

%post -f "%{packaging}/postinstall.sh"

%preun -f "%{packaging}/preremove.sh"

%files
%dir /etc/ringproxy
%config(noreplace) /etc/ringproxy/*
/usr/bin/*
/usr/lib/systemd/system/*
/usr/lib/sysusers.d/*
/usr/share/bash-completion/completions/*
/usr/share/fish/vendor_completions.d/*
/usr/share/zsh/site-functions/*
%doc /usr/share/doc/ringproxy
