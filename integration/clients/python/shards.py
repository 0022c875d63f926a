"""Stores keys with pymemcache or python-memcached, or counts those that it finds.

adopt_test.go has the usage.
"""

import sys
from pathlib import Path

import memcache
from pymemcache import serde
from pymemcache.client.hash import HashClient


def main(action: str, options: str, file: str, *servers: str) -> None:
    lines = Path(file).read_text(encoding="utf-8").splitlines()
    keys = [line.encode() if options == "bytes" else line for line in lines]
    if options == "python-memcached":
        # A server is HOST:PORT:WEIGHT.
        weighted = [server.rpartition(":") for server in servers]
        client = memcache.Client(
            [(addr, int(weight)) for addr, _, weight in weighted], socket_timeout=30
        )
    else:
        client = HashClient(
            servers,
            serde=serde.pickle_serde,
            allow_unicode_keys=True,
            default_noreply=False,
        )
    if action == "store":
        print(sum(bool(client.set(key, {"key": key})) for key in keys))
    else:
        print(sum(client.get(key) == {"key": key} for key in keys))


main(*sys.argv[1:])
