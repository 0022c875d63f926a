package move

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"regexp"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

const stockedKeys = 250

// stockedPool is a rig with keys of random types, sizes and names.
type stockedPool struct {
	*rig
	random *rand.Rand
	names  []string
	conns  map[string]*testbed.Conn // by address
}

func newStockedPool(t *testing.T, protocol router.Protocol, random *rand.Rand) *stockedPool {
	var args []string
	if protocol == router.Memcached { // whose limit cannot be lowered once it is filled
		args = []string{"-m", fmt.Sprint(24 + random.IntN(30)), "-f", "2"}
	}
	w := &stockedPool{rig: newRig(t, protocol, args...), random: random, conns: map[string]*testbed.Conn{}}
	for _, s := range w.servers {
		w.conns[s.Addr] = s.Dial()
	}
	home := w.homes()
	for i := range stockedKeys {
		name := w.oddName(i)
		if w.names = append(w.names, name); protocol == router.Redis {
			w.storeRedis(home(name), name)
		} else {
			w.storeMemcached(home(name), name)
		}
	}
	return w
}

// homes returns a function that gives a key's connection under the present placement.
func (w *stockedPool) homes() func(name string) *testbed.Conn {
	p := w.pool().Placement
	locator, err := router.NewLocator(p)
	testbed.Must(w.t, err)
	return func(name string) *testbed.Conn { return w.conns[p.Nodes[locator.Owner([]byte(name))].Addr] }
}

func (w *stockedPool) oddName(i int) string {
	odd := []string{"", "", " a b", "\r\n", "\x00", "\xff\xfe", "%41+", "*?[x]\\", "{tag}", "é€", strings.Repeat("k", 240), strings.Repeat("k ", 115)}
	return fmt.Sprint(i, ":", odd[w.random.IntN(len(odd))])
}

// text returns bytes that do not compress.
func (w *stockedPool) text(size int) string {
	text := make([]byte, 0, size+8)
	for len(text) < size {
		text = binary.LittleEndian.AppendUint64(text, w.random.Uint64())
	}
	return string(text[:size])
}

// size is mostly small, and now and then most of largest.
func (w *stockedPool) size(largest int) int {
	switch n := w.random.IntN(100); {
	case n < 2:
		return largest/2 + w.random.IntN(largest/2)
	case n < 30:
		return w.random.IntN(largest / 40)
	}
	return w.random.IntN(200)
}

func (w *stockedPool) storeRedis(c *testbed.Conn, name string) {
	do := func(args ...string) {
		if reply := c.Do(args...); reply[0] == '-' {
			w.t.Fatalf("%s: %s", args[0], reply)
		}
	}
	size := w.size(3 << 20)
	elements := 1 + w.random.IntN(min(size+1, 300))
	args := func(command string, each func(i int, element string) []string) []string {
		all := []string{command, name}
		for i := range elements {
			all = append(all, each(i, w.text(size/elements))...)
		}
		return all
	}
	switch w.random.IntN(7) {
	case 0:
		do(args("RPUSH", func(_ int, e string) []string { return []string{e} })...)
	case 1:
		do(args("SADD", func(_ int, e string) []string { return []string{e} })...)
	case 2:
		do(args("ZADD", func(i int, e string) []string { return []string{[]string{"-inf", "0.1", "1e300", "3"}[i%4], e} })...)
	case 3:
		do(args("HSET", func(i int, e string) []string { return []string{fmt.Sprint(i), e} })...)
		c.Do("HEXPIRE", name, "9000", "FIELDS", "1", "0") // where the server has it
	case 4:
		elements = min(elements, 20)
		for range elements {
			do("XADD", name, "*", "field", w.text(size/elements))
		}
		do("XGROUP", "CREATE", name, "group", "0")
		do("XREADGROUP", "GROUP", "group", "consumer", "COUNT", "10", "STREAMS", name, ">")
		do("XTRIM", name, "MAXLEN", fmt.Sprint(elements*3/4))
	default:
		do("SET", name, w.text(size))
	}
	if w.random.IntN(2) == 0 {
		do("EXPIRE", name, "9000")
	}
}

func (w *stockedPool) storeMemcached(c *testbed.Conn, name string) {
	const set = 1
	extras := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, w.random.Uint32()), 9000*w.random.Uint32N(2))
	size := w.size(1000 << 10)
	if w.random.IntN(2) == 0 {
		size = w.random.IntN(500 << 10)
	}
	if reply := c.DoPacket(testbed.Packet{Opcode: set, Extras: string(extras), Key: name, Value: w.text(size)}); reply.Status != 0 {
		w.t.Fatalf("%q: %s", name, reply.Body())
	}
}

var wholeSeconds = regexp.MustCompile(`:[1-9]\d*\r\n`)

// snapshot returns a digest of each key that its owner has.
func (w *stockedPool) snapshot() map[string]string {
	digests, home := map[string]string{}, w.homes()
	for _, name := range w.names {
		c := home(name)
		if w.servers[0].Protocol == router.Memcached {
			const get = 0
			if reply := c.DoPacket(testbed.Packet{Opcode: get, Key: name}); reply.Status == 0 {
				body := reply.Body()
				digests[name] = fmt.Sprint(len(body), crc32.ChecksumIEEE([]byte(body)))
			}
		} else if kind := c.Do("TYPE", name); kind != "+none\r\n" {
			// The digest has the value, and whether it expires.
			digests[name] = kind + c.Do("DEBUG", "DIGEST-VALUE", name) + c.Do("XINFO", "GROUPS", name) + c.Do("XPENDING", name, "group") +
				wholeSeconds.ReplaceAllString(c.Do("HTTL", name, "FIELDS", "1", "0"), "expires")
		}
	}
	return digests
}

// limitMemory leaves each Redis anything from almost no room to plenty.
func (w *stockedPool) limitMemory() {
	policies := []string{"allkeys-lru", "allkeys-lru", "allkeys-lfu", "allkeys-random", "volatile-lru", "noeviction"}
	for _, s := range w.servers {
		if s.Protocol == router.Redis {
			limit := s.StatInt("used_memory") + 400<<10 + w.random.Int64N(1<<(20+w.random.IntN(6)))
			w.conns[s.Addr].Do("CONFIG", "SET", "maxmemory-policy", policies[w.random.IntN(len(policies))])
			w.conns[s.Addr].Do("CONFIG", "SET", "maxmemory", fmt.Sprint(limit))
		}
	}
}

// liftLimits keeps the test's own reads from evicting.
func (w *stockedPool) liftLimits() {
	for _, s := range w.servers {
		if s.Protocol == router.Redis {
			w.conns[s.Addr].Do("CONFIG", "SET", "maxmemory", "0")
		}
	}
}
