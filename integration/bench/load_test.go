package main

import (
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

func TestEveryWorkloadRunsAgainstARealServer(t *testing.T) {
	for _, protocol := range protocols {
		server := testbed.StartServers(t, protocol, 1)[0]
		for _, c := range requestCases {
			t.Run(string(protocol)+"/"+c.name, func(t *testing.T) {
				c.keys = 4
				s := c.script(protocol)
				s.preload(t, server.Addr)
				latencies, err := drive(s, server.Addr, 10*time.Millisecond)
				if err != nil || len(latencies) < c.clients {
					t.Errorf("%d clients finished %d batches, with error %v", c.clients, len(latencies), err)
				}
			})
		}
	}
}

func TestEveryVariantRunsAgainstARealServer(t *testing.T) {
	for _, v := range variants {
		t.Run(string(v.protocol)+"/"+v.name, func(t *testing.T) {
			server, w := testbed.StartServers(t, v.protocol, 1)[0], v.workload
			w.clients, w.keys, w.rate = 2, 4, 1000
			stored := w
			stored.dialect = dialect{}
			stored.script(v.protocol).preload(t, server.Addr)
			if latencies, err := drive(w.script(v.protocol), server.Addr, 10*time.Millisecond); err != nil || len(latencies) < w.clients {
				t.Errorf("finished %d batches, with error %v", len(latencies), err)
			}
		})
	}
}

func TestLoadNoticesOneWrongByte(t *testing.T) {
	server := testbed.StartRedis(t)
	s := workload{clients: 2, pipeline: 4, valueSize: 100, keys: 4}.script(testbed.Redis)
	s.preload(t, server.Addr)
	server.Do("EVAL", "for _, key in ipairs(redis.call('KEYS', '*')) do redis.call('SETRANGE', key, 99, '!') end", "0")
	if _, err := drive(s, server.Addr, time.Second); err == nil || !strings.Contains(err.Error(), "wrong reply") {
		t.Errorf("got error %v, want a wrong reply", err)
	}
}
