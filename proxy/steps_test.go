package proxy

import (
	"fmt"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// fakeRedis runs what one link sends, a command at a time, when the test says.
type fakeRedis struct {
	input  []byte
	values map[string]string
	// stored counts the runs of each SET, by the start of its value.
	stored map[string]int
}

// step runs one command, and returns its reply, or "" if none has come.
func (f *fakeRedis) step() string {
	whole, args, _, rest, _ := redcon.ReadNextCommand(f.input, nil)
	if !whole {
		return ""
	}
	f.input = rest
	get := func(key []byte) string {
		if value, found := f.values[string(key)]; found {
			return testbed.Bulk(value)
		}
		return "$-1\r\n"
	}
	switch string(args[0]) {
	case "GET":
		return get(args[1])
	case "MGET":
		reply := []string{fmt.Sprintf("*%d\r\n", len(args)-1)}
		for _, key := range args[1:] {
			reply = append(reply, get(key))
		}
		return strings.Join(reply, "")
	case "SET", "MSET":
		for i := 1; i < len(args) && !router.Reserved(args[1]); i += 2 {
			f.values[string(args[i])] = string(args[i+1])
			f.stored[fmt.Sprintf("%s %.8s", args[i], args[i+1])]++
		}
	}
	return "+OK\r\n"
}

// One client pipelines reads and writes of a few keys, while its nodes answer at their
// own pace, it stops and starts reading, the lease lapses and the epoch changes. Each read
// must fail or give what the writes before it left, no write may run twice, and nothing
// may be held at the end.
func TestEveryWayThroughTheStepsKeepsTheOrder(t *testing.T) {
	for seed := range uint64(48) {
		random := rand.New(rand.NewPCG(seed, 1))
		b := newTurns(t, router.Redis, 0, router.Limits{})
		if seed%3 == 0 { // other workers' clients leave so little room that reads are postponed
			b.proxy.buffered.Add(int64(b.limits.TotalBuffer / 2))
		}
		config := b.home.table.routes.Pool.Clone()
		config.Timeout = time.Hour
		config.Rules = [][]router.Rule{nil, {{NearCache: time.Hour}}, {{Prefix: b.keys[0], FillGuard: time.Hour}}, nil}[seed%4]
		setLease := func(held bool) {
			b.home.table.lease.until.Store(map[bool]int64{true: math.MaxInt64}[held])
			b.reconsider()
		}
		newEpoch := func() {
			config.Epoch++
			table, err := router.Compile(router.Topology{Pools: []router.Pool{config}}, router.Options{Leased: true})
			testbed.Must(t, err)
			b.home.advance(b.home.pool.advance(table.Pools[0]))
			setLease(true)
		}
		newEpoch()

		var nodes [2]fakeRedis
		for i := range nodes {
			nodes[i] = fakeRedis{values: map[string]string{}, stored: map[string]int{}}
		}
		answer := func(node, most int) (answered bool) {
			b.settleAll()
			nodes[node].input = append(nodes[node].input, b.asked(node)...)
			for ; most > 0; most-- {
				reply := nodes[node].step()
				if reply == "" {
					break
				}
				answered = true
				b.reply(node, reply)
			}
			return answered
		}

		var commands [][]string
		command := func() string {
			key, value := b.keys[random.IntN(2)], fmt.Sprintf("%08d", len(commands))+strings.Repeat("v", []int{0, 0, 2000, 200_000}[random.IntN(4)])
			words := [][]string{{"SET", key, value}, {"MSET", b.keys[0], value, b.keys[1], value}, {"MGET", key, b.keys[0], b.keys[1]}, {"GET", key}}[min(random.IntN(12), 3)]
			commands = append(commands, words)
			return testbed.RESP(words...)
		}
		for range 40 {
			switch random.IntN(10) {
			case 0:
				b.reading(random.IntN(2) == 0)
			case 1:
				setLease(random.IntN(2) == 0)
			case 2:
				setLease(random.IntN(2) == 0)
				newEpoch()
			case 3, 4, 5:
				var pipeline strings.Builder
				for range 1 + random.IntN(8) {
					pipeline.WriteString(command())
				}
				b.request(pipeline.String())
			default:
				answer(random.IntN(2), random.IntN(10))
			}
		}
		setLease(true)
		b.reading(true)
		for round := 0; b.client.pending > 0 || b.client.in != nil; round++ {
			if round > 1000 {
				t.Fatalf("seed %d: the first batch is stuck: %+v", seed, b.client.first.state)
			}
			if answered := answer(0, 100); !answer(1, 100) && !answered {
				b.now += roomPatience
				b.reconsider()
			}
		}
		b.settleAll()
		if err := checkReplies(commands, []byte(strings.Join(b.written(), "")), nodes[:]); err != nil {
			t.Fatalf("seed %d: %v", seed, err)
		}
		b.expectNothingHeld(t)
	}
}

func checkReplies(commands [][]string, output []byte, nodes []fakeRedis) error {
	values := map[string]string{}
	for i, words := range commands {
		n, reply := redcon.ReadNextRESP(output)
		if n == 0 {
			return fmt.Errorf("command %d has no reply", i)
		}
		output = output[n:]
		var got []string
		switch {
		case strings.HasSuffix(words[0], "SET"): // which runs even if its reply does not count
			for at := 1; at < len(words); at += 2 {
				values[words[at]] = words[at+1]
				if name := words[at] + " " + words[at+1][:8]; nodes[0].stored[name]+nodes[1].stored[name] != 1 {
					return fmt.Errorf("write %d did not run once", i)
				}
			}
		case reply.Type == redcon.Error && reply.String() != "ERR "+errOutdated.Error():
			return fmt.Errorf("read %d got %s", i, reply.String())
		case reply.Type == redcon.Array:
			reply.ForEach(func(element redcon.RESP) bool { got = append(got, element.String()); return true })
		case reply.Type == redcon.Bulk:
			got = append(got, reply.String())
		}
		for at, value := range got {
			if want := values[words[1+at]]; value != want {
				return fmt.Errorf("read %d got %.8q, want %.8q", i, value, want)
			}
		}
	}
	if len(output) > 0 {
		return fmt.Errorf("%s is left over", strconv.Quote(string(output[:min(len(output), 40)])))
	}
	return nil
}
