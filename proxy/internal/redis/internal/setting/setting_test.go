package setting

import (
	"strconv"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

func shown(c *testbed.Conn, name string) string {
	return strings.Split(c.Do("CONFIG", "GET", name), "\r\n")[4]
}

// The server is the judge: a value keeps a setting if it is taken, and the setting then reads as before.
func TestKeepsAgreesWithTheServer(t *testing.T) {
	spellings := map[string][]string{
		"maxmemory": {"1073741824", "1gb", "1GB", "1g", "1024Mb", "1048576kb", "1000000k", "1073741824b", "01gb", "1 gb", "1tb", "+1gb",
			"0", "17179869185gb"},
		"maxmemory-policy":       {"allkeys-lru", "ALLKEYS-LRU", "noeviction", "lru"},
		"lazyfree-lazy-expire":   {"yes", "YES", "no", "No", "1", "true"},
		"maxmemory-samples":      {"1000", "1k", "5", "05", "+5"},
		"save":                   {"", "60 1", "60 2"},
		"notify-keyspace-events": {"", "Egx", "xgE", "EEgx", "egx", "Ex", "AKE", "KEAg$", "g$lshzxetdKE", "g$lshzxetdaKE", "AKEm", "E?"},
		"client-output-buffer-limit": {"pubsub 32mb 8mb 60", "PUBSUB 33554432 8mb 60", "pubsub 1mb 1mb 60", "pubsub 32mb 8mb",
			"replica 1gb 1gb 9 pubsub 32mb 8mb 60", "slave 1gb 1gb 9", "other 0 0 0"},
	}
	testbed.EachFlavour(t, func(t *testing.T, flavour testbed.Flavour) {
		server := flavour.Start(t)
		c := server.Dial()
		var version []int
		for part := range strings.SplitSeq(server.Stat("redis_version"), ".") {
			n, _ := strconv.Atoi(part)
			version = append(version, n)
		}
		for name, values := range spellings {
			for _, first := range values {
				for _, second := range values {
					// Redis wraps a size that overflows, which the proxy does not count on.
					if first == "17179869185gb" || c.Do("CONFIG", "SET", name, first) != "+OK\r\n" {
						break
					}
					before := shown(c, name)
					want := c.Do("CONFIG", "SET", name, second) == "+OK\r\n" && shown(c, name) == before && second != "17179869185gb"
					if got := KindOf(name).Keeps(before, second, version); got != want {
						t.Errorf("%s is %q: Keeps(%q) = %t", name, before, second, got)
					}
				}
			}
		}
	})
}

func TestEveryListedSettingExists(t *testing.T) {
	var servers []*testbed.Conn
	for _, flavour := range testbed.AllFlavours {
		servers = append(servers, flavour.Start(t).Dial())
	}
	for name := range kinds {
		found := false
		for _, c := range servers {
			found = found || c.Do("CONFIG", "GET", name) != "*0\r\n"
		}
		if !found {
			t.Errorf("no server has %s", name)
		}
	}
}

func FuzzKeeps(f *testing.F) {
	f.Add("1024", "1kb")
	f.Add("normal 0 0 0", "NORMAL 0b 0 0")
	f.Add("AKE", "EKA")
	f.Fuzz(func(t *testing.T, current, wanted string) {
		for kind := range listed {
			kind.Keeps(current, wanted, nil)
		}
		if Hidden.Keeps(current, wanted, nil) || Hidden.Keeps(current, current, nil) {
			t.Error("a hidden setting can be guessed")
		}
		if Events.Keeps(current, wanted, nil) != Events.Keeps(wanted, current, nil) {
			t.Error("the order of two sets of events matters")
		}
	})
}
