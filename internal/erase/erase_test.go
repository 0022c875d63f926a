package erase_test

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/erase"
	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// rig is one server, and the log of what was erased on it.
type rig struct {
	*testbed.Server
	t    *testing.T
	pool *router.Pool
	log  bytes.Buffer
}

func newRig(t *testing.T, protocol router.Protocol, args ...string) *rig {
	t.Parallel()
	return startRig(t, protocol, args...)
}

// startRig is newRig for a test that is parallel already.
func startRig(t *testing.T, protocol router.Protocol, args ...string) *rig {
	return &rig{Server: testbed.StartServers(t, protocol, 1, args...)[0], t: t, pool: &router.Pool{Name: "p", Protocol: protocol}}
}

func eachProtocol(t *testing.T, test func(*testing.T, *rig)) {
	testbed.EachProtocol(t, func(t *testing.T, protocol router.Protocol) { test(t, startRig(t, protocol)) })
}

func (r *rig) fill(prefix string, keys int) {
	var requests, replies strings.Builder
	for i := range keys {
		if name := fmt.Sprint(prefix, i); r.Protocol == router.Redis {
			requests.WriteString(testbed.RESP("SET", name, "x"))
			replies.WriteString("+OK\r\n")
		} else {
			requests.WriteString("set " + name + " 0 0 1\r\nx\r\n")
			replies.WriteString("STORED\r\n")
		}
	}
	r.Dial().Exchange(requests.String(), replies.String())
}

func (r *rig) survey() erase.Contents {
	r.t.Helper()
	found, err := erase.Survey(r.t.Context(), r.pool, r.Addr)
	testbed.Must(r.t, err)
	return found
}

func (r *rig) do(proof erase.Proof, act erase.Act) error {
	return erase.Do(r.t.Context(), slog.New(slog.NewTextHandler(&r.log, nil)), proof, act)
}

func (r *rig) empty(spared ...int) erase.Empty {
	return erase.Empty{Pool: r.pool, Addr: r.Addr, Spared: spared}
}

func (r *rig) expectKeys(want router.KeyCounts) {
	r.t.Helper()
	if got := r.survey().Keys; !maps.Equal(got, want) {
		r.t.Errorf("the server has %v, want %v", got, want)
	}
}

func (r *rig) expectOneLine(parts ...string) {
	r.t.Helper()
	for _, part := range append(parts, "addr="+r.Addr) {
		if log := r.log.String(); strings.Count(log, "\n") != 1 || !strings.Contains(log, part) {
			r.t.Errorf("the log is not one line with %q:\n%s", part, log)
		}
	}
}

func TestNothingIsErasedWithoutProof(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill("k", 3)
	for _, proof := range []erase.Proof{{}, erase.Worthless("")} {
		if err := r.do(proof, r.empty()); !errors.Is(err, erase.ErrNoProof) {
			t.Errorf("got %v", err)
		}
	}
	if err := r.do(erase.Agreed(router.Consent{}), r.empty()); !errors.Is(err, erase.ErrLapsed) {
		t.Errorf("a blank consent: %v", err)
	}
	r.expectKeys(router.KeyCounts{0: 3})
}

func TestConsentHoldsOnlyForWhatWasShown(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill("k", 200)
		beforeRestart := r.survey().Consent()
		r.Restart()
		r.fill("k", 200)
		beforeGain := r.survey().Consent()
		r.fill("more", 3)
		elsewhere := r.survey().Consent()
		elsewhere.Addr = "other:1"
		for _, consent := range []router.Consent{beforeRestart, beforeGain, elsewhere} {
			if err := r.do(erase.Agreed(consent), r.empty()); !errors.Is(err, erase.ErrLapsed) {
				t.Errorf("%+v: %v", consent, err)
			}
		}
		r.expectKeys(router.KeyCounts{0: 203})

		r.fill(router.MarkerKey("theirs", "p"), 1)
		text, err := json.Marshal(r.survey().Consent())
		testbed.Must(t, err)
		var consent router.Consent
		testbed.Must(t, json.Unmarshal(text, &consent))
		r.fill("few", 2)
		testbed.Must(t, r.do(erase.Agreed(consent), r.empty()))
		r.expectOneLine("keys=205", "an operator agreed to erase 203 keys")
		if left := r.survey(); len(left.Keys) > 0 || strings.Contains(fmt.Sprint(left.Reserved), "theirs") {
			t.Errorf("left %+v", left)
		}
	})
}

func TestDatabasesAreCountedAndSparedOneByOne(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill("k", 500)
	shown := r.survey().Consent()
	c := r.Dial()
	c.Do("SELECT", "3")
	c.Do("EVAL", "for i = 1, 100500 do redis.call('SET', i, 1) end", "0")
	c.Do("SET", router.MarkerKey("theirs", "p"), "v1 1")
	r.expectKeys(router.KeyCounts{0: 500, 3: 100_500})
	if err := r.do(erase.Agreed(shown), r.empty()); !errors.Is(err, erase.ErrLapsed) {
		t.Errorf("a database that was not shown: %v", err)
	}
	testbed.Must(t, r.do(erase.Agreed(shown), r.empty(3)))
	r.expectKeys(router.KeyCounts{3: 100_500})
}

func TestSelectedKeysGoBehindTheFenceAndAreLoggedOnce(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill("old", 3000)
		r.fill("new", 10)
		server, err := keyspace.Dial(t.Context(), r.pool, r.Addr)
		testbed.Must(t, err)
		deposed := errors.New("deposed")
		act := erase.Selected{
			Server: server, Databases: []int{0},
			Fence: keyspace.Fence{Key: "marker", Check: func(string, []byte) error { return deposed }},
			Choose: func(batch keyspace.Batch) (old [][]byte, _ error) {
				for _, key := range batch.Keys {
					if bytes.HasPrefix(key, []byte("old")) {
						old = append(old, key)
					}
				}
				return old, nil
			},
		}
		if err := r.do(erase.Worthless("they are old"), act); !errors.Is(err, deposed) {
			t.Errorf("behind a closed fence: %v", err)
		}
		act.Fence = erase.Unfenced()
		testbed.Must(t, r.do(erase.Worthless("they are old"), act))
		r.expectKeys(router.KeyCounts{0: 10})
		r.expectOneLine("keys=3000", "they are old")
	})
}

func TestOverwriteIsOrderedOnlyWithinTheConsent(t *testing.T) {
	r := newRig(t, router.Redis)
	r.fill("k", 5)
	orders := 0
	act := erase.Overwrite{Addr: r.Addr, Keys: 6, Order: func(context.Context) error { orders++; return nil }}
	proof := erase.Agreed(r.survey().Consent())
	if err := r.do(proof, act); !errors.Is(err, erase.ErrLapsed) || orders != 0 {
		t.Errorf("%d orders, and %v", orders, err)
	}
	act.Keys = 5
	if err := r.do(proof, act); err != nil || orders != 1 {
		t.Errorf("%d orders, and %v", orders, err)
	}
	r.expectOneLine("keys=5", "how=overwrite")
}

func TestAReplicaIsDetachedAndEmptiedEvenWithoutFlushCommands(t *testing.T) {
	r := newRig(t, router.Redis, "--rename-command", "FLUSHDB", "", "--rename-command", "FLUSHALL", "")
	primary := testbed.StartRedis(t, "--repl-diskless-sync-delay", "0")
	primary.Do("MSET", "a", "1", "b", "2")
	r.Do("REPLICAOF", "127.0.0.1", testbed.Port(primary.Addr))
	testbed.Eventually(t, "the link", func() bool { return r.Stat("master_link_status") == "up" })
	testbed.Must(t, r.do(erase.Agreed(r.survey().Consent()), r.empty()))
	r.expectKeys(router.KeyCounts{})
	r.expectOneLine("keys=2")
	primary.Dial().Exchange(testbed.RESP("DBSIZE"), ":2\r\n")
}

func TestShownDeletesNoMoreThanWasAgreed(t *testing.T) {
	eachProtocol(t, func(t *testing.T, r *rig) {
		r.fill("k", 5)
		consent := r.survey().Consent()
		server, err := keyspace.Dial(t.Context(), r.pool, r.Addr)
		testbed.Must(t, err)
		act := erase.Shown{Selected: erase.Selected{
			Server: server, Fence: erase.Unfenced(), Databases: []int{0},
			Choose: func(batch keyspace.Batch) ([][]byte, error) { return batch.Keys, nil },
		}}
		log := slog.New(slog.DiscardHandler)
		if err := erase.Do(t.Context(), log, erase.Worthless("no consent"), act); !errors.Is(err, erase.ErrNoProof) {
			t.Errorf("without a consent: %v", err)
		}
		r.fill("k", 6)
		if err := erase.Do(t.Context(), log, erase.Agreed(consent), act); !errors.Is(err, erase.ErrLapsed) || r.survey().Keys.Total() != 6 {
			t.Errorf("with one key more: %v, and %v are left", err, r.survey().Keys)
		}
	})
}
