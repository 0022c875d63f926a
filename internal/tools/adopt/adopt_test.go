package adopt

import (
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"testing"

	"ringproxy/ring"
)

// expectFound checks the adopted placement on keys that the servers never had.
func expectFound(t *testing.T, c ring.Config, f *fleet, texts ...string) {
	t.Helper()
	addrOf := f.adopt(t, texts...)
	truth, _ := ring.New(c)
	for _, key := range slices.Concat(counted("other-%d", 300), counted("o{%d}", 50), counted("ñ%d", 50)) {
		if got, want := addrOf(key), address(truth.Owner([]byte(key))); got != want {
			t.Fatalf("key %q would go to %s, want %s", key, got, want)
		}
	}
}

func TestPlacementsAreFound(t *testing.T) {
	t.Parallel()
	for _, tt := range []struct {
		name string
		c    ring.Config
		keys int
		text string
	}{
		{"Dalli with weights", ring.Config{Distribution: ring.Dalli, Nodes: named(byAddress, 2, 3, 7)}, 1000, "weights 3,7,2 were worked out"},
		{"ketama without port 11211", ring.Config{Distribution: ring.Ketama, HashTag: "{}", Nodes: named(byHost, 1, 1, 1)}, 600, "Twemproxy"},
		{"ketama with weights", ring.Config{Distribution: ring.Ketama, Hash: "md5", Nodes: named(byHost, 1, 2, 1, 1, 1, 1)}, 1000, "100%"},
		{"modulo with weights", ring.Config{Distribution: ring.Modulo, Hash: "cmemcache", Nodes: named(byNumber, 1, 3, 2)}, 600, "python-memcached"},
		{"modulo with large weights", ring.Config{Distribution: ring.Modulo, Hash: "md5", Nodes: named(byNumber, 20, 30, 20)}, 1500, "Twemproxy"},
		{"modulo of twelve", ring.Config{Distribution: ring.Modulo, Hash: "java", Nodes: named(byNumber, slices.Repeat([]int{1}, 12)...)}, 600, "spymemcached"},
		{"modulo that a slot table can copy", ring.Config{Distribution: ring.Modulo, Hash: "crc32a", Nodes: named(byNumber, 1, 1, 1, 1)}, 600, "gomemcache"},
		{"our ring", ring.Config{Distribution: ring.VirtualNodes, Nodes: named(byAddress, 1, 2)}, 600, "ringproxy"},
		{"a client's ring under our hash tag", ring.Config{Distribution: ring.Dalli, HashTag: "{}", Nodes: named(byAddress, 1, 1, 1)}, 400, "hash tag {}"},
		{"our slots", ring.Config{Distribution: ring.Slots, Nodes: named(byNumber, 1, 1, 1)}, 1000, "their nodes are guesses"},
		{"Codis in any assignment", scattered(ring.Codis, named(byNumber, 1, 1, 1)), 14_000, "Codis"},
	} {
		t.Run(tt.name, func(t *testing.T) {
			// A search of one distribution is quicker. The live fleets and TestRandomFleets search them all.
			f := fill(t, tt.c, varied(tt.keys))
			if tt.c.Hash != "crc32a" {
				f.Known.Distribution = tt.c.Distribution
			}
			expectFound(t, tt.c, f, tt.text)
		})
	}
}

// With RINGPROXY_TEST_SEEDS, this draws that many fleets. None may be refused, nor be
// adopted without a word once a server is left out.
func TestRandomFleets(t *testing.T) {
	t.Parallel()
	seeds, err := strconv.Atoi(os.Getenv("RINGPROXY_TEST_SEEDS"))
	if err != nil {
		seeds = 1
	}
	for seed := range seeds {
		random := rand.New(rand.NewPCG(uint64(seed), 0))
		pick := func(of ...string) string { return of[random.IntN(len(of))] }
		c := ring.Config{Distribution: ring.Distribution(pick(ring.KeyedDistributions()...))}
		c.Hash = pick(c.Distribution.Hashes()...)
		format, n := byAddress, 3+random.IntN(6)
		switch c.Distribution {
		case ring.Ketama: // the two others give some nodes next to no keys
			c.Hash = pick(slices.DeleteFunc(ring.TwemproxyHashes(), func(h string) bool { return h == "crc32" || h == "crc16" })...)
		case ring.Modulo:
			format = byNumber
		}
		c.Nodes = named(format, slices.Repeat([]int{1}, n)...)
		count := n * (300 + random.IntN(2*min(seeds, 1000)))
		keys := slices.Concat(counted(pick("user:%d", "%d/name", "session_%08x"), count/2), counted(pick("k%d:v", "page:%d:html"), count/2))
		t.Run(fmt.Sprintf("seed %d, %s with %s, %d keys on %d", seed, c.Distribution, c.Hash, count, n), func(t *testing.T) {
			f := fill(t, c, keys)
			addrOf := f.adopt(t)
			for _, s := range f.servers {
				if i := slices.IndexFunc(s.Keys, func(key []byte) bool { return addrOf(string(key)) != s.Addr }); i >= 0 {
					t.Fatalf("key %q would miss", s.Keys[i])
				}
			}
			if report := f.without(random.IntN(n)).judge(t); report.Refusal == nil && !slices.Contains(report.Notes, unsureOfServers) {
				t.Errorf("a missing server went unmentioned:\n%s", report.Text())
			}
		})
	}
}

func TestEveryHashOfTwemproxyIsFound(t *testing.T) {
	t.Parallel()
	for _, hash := range ring.TwemproxyHashes() {
		for d, format := range map[ring.Distribution]string{ring.Ketama: byHost, ring.Modulo: byNumber} {
			t.Run(fmt.Sprint(d, " ", hash), func(t *testing.T) {
				c := ring.Config{Distribution: d, Hash: hash, HashTag: "{}", Nodes: named(format, 1, 1, 1)}
				f := fill(t, c, varied(400))
				if f.Known.Distribution = d; d == ring.Ketama && hash == "crc32" { // which uses one node only
					f.refuse(t, "has no keys")
					return
				}
				expectFound(t, c, f, "100%")
			})
		}
	}
}

func TestAMissingServerIsNoticed(t *testing.T) {
	t.Parallel()
	four := []int{1, 1, 1, 1}
	for name, c := range map[string]ring.Config{
		"ring":            {Nodes: named(byAddress, four...)},
		"dalli":           {Distribution: ring.Dalli, Nodes: named(byAddress, four...)},
		"rendezvous":      {Distribution: ring.Rendezvous, Nodes: named(byAddress, four...)},
		"modulo":          {Distribution: ring.Modulo, Hash: "md5", Nodes: named(byNumber, four...)},
		"ranges of slots": {Distribution: ring.Slots, Nodes: named(byNumber, four...)},
		"scattered slots": scattered(ring.Codis, named(byNumber, four...)),
	} {
		t.Run(name, func(t *testing.T) {
			f := fill(t, c, varied(map[bool]int{false: 3000, true: 6000}[c.Slots != nil]))
			f.Known.Distribution = c.Distribution
			f.without(2, 3).refuse(t, "a server seems to be missing")
			if f.AllListed = true; c.Distribution == ring.Dalli {
				f.adopt(t, "Only --all-listed says")
			}
		})
	}
}

func TestItClaimsNoMoreThanItChecked(t *testing.T) {
	t.Parallel()
	dalli := ring.Config{Distribution: ring.Dalli, Nodes: named(byAddress, 1, 1, 1)}
	modulo := func(hash string, weights ...int) ring.Config {
		return ring.Config{Distribution: ring.Modulo, Hash: hash, Nodes: named(byNumber, weights...)}
	}
	t.Run("too few keys", func(t *testing.T) { fill(t, dalli, varied(150)).refuse(t, "too few keys", "150") })
	t.Run("too few hash tags", func(t *testing.T) {
		c, keys := modulo("md5", 1, 1), []string(nil)
		for i := range 8 {
			keys = append(keys, counted("{%d}"+strconv.Itoa(i), 60)...)
		}
		c.HashTag = "{}"
		fill(t, c, keys).refuse(t, "too few different hash tags")
	})
	t.Run("one server", func(t *testing.T) {
		f := fill(t, dalli, varied(600)).without(1, 2)
		if f.adopt(t, "none was tested"); f.judge(t).Placement != nil {
			t.Error("a placement was named")
		}
	})
	t.Run("a small sample leaves a missing server open", func(t *testing.T) { fill(t, dalli, varied(300)).adopt(t, unsureOfServers) })
	t.Run("keys at random, which a slot table could learn", func(t *testing.T) {
		fill(t, ring.Config{Distribution: ring.Random, Nodes: dalli.Nodes}, varied(400)).refuse(t, "than chance", "NAME=ADDR")
	})
	t.Run("too few keys for a scattered table", func(t *testing.T) {
		f := fill(t, scattered(ring.Codis, dalli.Nodes), varied(2000))
		f.Known.Distribution = ring.Codis
		f.refuse(t, "Closest: codis", "too few to learn the table")
	})
	t.Run("unread keys may be in unseen slots", func(t *testing.T) {
		f := fill(t, ring.Config{Distribution: ring.Codis, Nodes: dalli.Nodes}, varied(1000))
		f.servers[0].Complete, f.servers[0].Total = false, 1e6
		f.refuse(t, "raise --sample")
	})
	t.Run("two placements that differ", func(t *testing.T) {
		// Only keys on which two hashes agree.
		a, b := ring.HashFunc("md5"), ring.HashFunc("murmur")
		keys := slices.DeleteFunc(counted("k%d", 1500), func(key string) bool { return a([]byte(key))%3 != b([]byte(key))%3 })
		f := fill(t, modulo("murmur", 1, 1, 1), keys)
		f.refuse(t, "two placements fit", "--hash md5", "--hash murmur")
		f.Known.Hash = "murmur"
		expectFound(t, modulo("murmur", 1, 1, 1), f, "differs on keys with a hash tag in {}")
	})
	t.Run("two that differ only outside ASCII", func(t *testing.T) {
		fill(t, modulo("java", 1, 1), counted("k%d", 400)).adopt(t, "differs on keys that are not ASCII")
	})
	t.Run("strays", func(t *testing.T) {
		f := fill(t, dalli, varied(900)).put(0, counted("old%d", 90)...)
		f.Known.Distribution, f.Known.HashTag = ring.Dalli, new("")
		f.refuse(t, "Closest: dalli", "no placement explains 98%", "--min-share")
		f.MinShare = 0.85
		expectFound(t, dalli, f, "would look elsewhere", `"old`)
	})
	t.Run("one misnamed server among many", func(t *testing.T) {
		c := ring.Config{Distribution: ring.Rendezvous, Nodes: named(byAddress, slices.Repeat([]int{1}, 16)...)}
		c.Nodes[3].Name = "cache4:11211"
		f := fill(t, c, varied(800))
		f.MinShare, f.Known.Distribution = LowestMinShare, c.Distribution
		f.refuse(t, "of the keys on "+address(3), "NAME=ADDR")
		f.servers[3].Name = "cache4:11211"
		expectFound(t, c, f, "100%")
	})
	t.Run("given weights settle a long list", func(t *testing.T) {
		c := modulo("md5", 300, 500, 200)
		f := fill(t, c, varied(600))
		for i, n := range c.Nodes {
			f.servers[i].Weight = n.Weight
		}
		f.Known.Hash = c.Hash
		expectFound(t, c, f)
	})
}

func TestWeightsThatNearlyFitAreNotEnough(t *testing.T) {
	t.Parallel()
	c := ring.Config{Distribution: ring.Ketama, Hash: "md5", Nodes: named("127.0.0.1:2210%d", 33, 20, 33, 14)}
	f := fill(t, c, counted("user:%d", 4000)).addressed("127.0.0.1:2210%d")
	f.Known = Known{Distribution: c.Distribution, Hash: c.Hash, HashTag: new("")}
	f.adopt(t, "It explains 100%")

	c.Nodes = named(byAddress, 1, 2)
	strays := fill(t, c, counted("user:%d", 400)).put(0, counted("old%d", 6)...)
	strays.Known = f.Known
	expectFound(t, c, strays, "weights may be the cause")
}

func TestOneServerOfAnotherName(t *testing.T) {
	t.Parallel()
	for _, n := range []int{2, 3, 6} {
		c := ring.Config{Distribution: ring.Rendezvous, Nodes: named("127.0.0.1:700%d", slices.Repeat([]int{1}, n)...)}
		c.Nodes[1].Name = "localhost:7002"
		f := fill(t, c, varied(400)).addressed("127.0.0.1:700%d")
		f.Known = Known{Distribution: c.Distribution, HashTag: new("")}
		f.adopt(t, "It explains 100%")
	}
	c := equalNodes(ring.Dalli, 6)
	c.Nodes[3].Name = "cache4:11211"
	f := fill(t, c, varied(600))
	for i := range f.servers {
		f.servers[i].Weight = 1
	}
	f.Known = Known{Distribution: c.Distribution, HashTag: new("")}
	f.refuse(t, address(3)+" stands out")
}

func FuzzParseTrace(f *testing.F) {
	f.Add([]byte("ME a exp=-1 la=3 cas=17 fetch=no cls=1 size=63\r\n"))
	f.Fuzz(func(t *testing.T, line []byte) {
		if got, err := parseTrace(line); err != nil && got != (trace{}) || !got.there && got.recency != 0 {
			t.Errorf("%q gives %+v and %v", line, got, err)
		}
	})
}

func TestSpellings(t *testing.T) {
	for _, tt := range []struct {
		server Server
		ip     string
		want   []string
	}{
		{Server{Addr: "cache1:11211"}, "10.0.0.1", []string{"cache1:11211", "cache1", "10.0.0.1:11211", "10.0.0.1", "cache1/10.0.0.1:11211"}},
		{Server{Addr: "[::1]:7000"}, "::1", []string{"[::1]:7000", "::1:7000", "localhost:7000"}},
		{Server{Addr: "/run/a.sock"}, "", []string{"/run/a.sock", "/run/a.sock:", "/run/a.sock:0"}},
		{Server{Addr: "10.0.0.1:6379", Name: "alpha"}, "10.0.0.1", []string{"alpha"}},
	} {
		got := slices.Concat(spellings([]server{{Server: tt.server, ip: tt.ip}})...)
		for _, name := range tt.want {
			if !slices.Contains(got, name) {
				t.Errorf("%+v is spelt %q, and not %q", tt.server, got, name)
			}
		}
	}
}
