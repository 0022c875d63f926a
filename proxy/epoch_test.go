package proxy_test

import (
	"context"
	"reflect"
	"strings"
	"testing"
	"time"

	"ringproxy/integration/testbed"
	"ringproxy/router"
)

// startMove begins to move every key to the first node.
func (r *rig) startMove(hold bool) {
	to := r.pool.Placement.Clone()
	to.Nodes = to.Nodes[:1]
	r.pool.Move = &router.Move{ID: 7, To: to, Hold: hold, Participants: []string{"me"}}
	r.pool.Epoch++
	r.apply()
}

func (r *rig) switchOver() {
	r.pool.Placement, r.pool.Move = r.pool.Move.To, nil
	r.pool.Epoch++
	r.apply()
}

func (r *rig) drain() { testbed.Must(r.t, r.Drain(r.t.Context(), "p")) }

func TestOnlyWrittenMovingKeysAreNoted(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.startMove(false)
	staying, moving := r.keyOn(0), r.keyOn(1)
	c := r.dial()
	c.Exchange("GET "+moving+"\r\nSET "+staying+" 1\r\n", "$-1\r\n+OK\r\n")
	if notes := r.TakeMoveNotes("p", 7); notes.Lost || notes.Keys != nil {
		t.Errorf("notes = %+v, want none", notes)
	}
	c.Exchange("MSET "+staying+" 1 "+moving+" 2\r\nINCR "+moving+"\r\n", "+OK\r\n:3\r\n")
	want := router.Notes{Keys: []router.NotedKey{{Key: []byte(moving)}}}
	if notes := r.TakeMoveNotes("p", 7); !reflect.DeepEqual(notes, want) {
		t.Errorf("notes = %+v, want %+v", notes, want)
	}
	c.Exchange("MOVE "+moving+" 2\r\n", ":1\r\n")
	if keys := r.TakeMoveNotes("p", 7).Keys; len(keys) != 2 || keys[0].Database+keys[1].Database != 2 {
		t.Errorf("MOVE noted %+v, want the key in databases 0 and 2", keys)
	}
	if !r.TakeMoveNotes("p", 8).Lost {
		t.Error("the notes of another move are not lost")
	}
}

func TestDrainWaitsForAWriteAndNotesItsUnknownOutcome(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.apply()
	moving, c := r.keyOn(1), r.dial()
	c.Exchange("SET "+moving+" 0\r\n", "+OK\r\n")
	r.servers[1].Freeze()
	c.Send("SET " + moving + " 1\r\n")
	r.awaitArrival()
	r.startMove(false)
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if r.Drain(ctx, "p") == nil {
		t.Fatal("drained with a write in flight")
	}
	r.servers[1].Kill()
	r.drain()
	c.ExpectLine("-")
	want := router.Notes{Keys: []router.NotedKey{{Key: []byte(moving), Unsure: true}}}
	if notes := r.TakeMoveNotes("p", 7); !reflect.DeepEqual(notes, want) {
		t.Errorf("notes = %+v, want %+v", notes, want)
	}
}

func TestHeldRequestsGoToTheNewOwnerInOrder(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.startMove(true)
	staying, moving := r.keyOn(0), r.keyOn(1)
	c := r.dial()
	c.Exchange("INCR "+staying+"\r\nINCR "+moving+"\r\nINCR "+staying+"\r\nMGET "+moving+" "+staying+"\r\n", ":1\r\n")
	r.dial().Exchange("INCR "+staying+"\r\n", ":2\r\n")
	r.switchOver()
	c.Expect(":1\r\n:3\r\n*2\r\n$1\r\n1\r\n$1\r\n3\r\n")
	if got := r.servers[1].Do("DBSIZE"); got != ":0\r\n" {
		t.Errorf("the old owner's DBSIZE is %q", got)
	}
}

func TestAHeldPipelineTimesOutOnceAndNotOnceForEachRequest(t *testing.T) {
	r := newRig(t, router.Redis, 2)
	r.pool.Timeout = 200 * time.Millisecond
	r.startMove(true)
	const requests = 1000 // far more timeouts than a test connection would wait for
	c := r.dial()
	c.Send(strings.Repeat("GET "+r.keyOn(1)+"\r\n", requests))
	for range requests {
		if line := c.ReadLine(); !strings.Contains(line, "held") {
			t.Fatalf("got %q, want an error that names the hold", line)
		}
	}
}

func TestRequestsWaitForALease(t *testing.T) {
	r := newRig(t, router.Redis, 1)
	r.leased = true
	r.apply()
	r.Lease("p", 2, time.Now().Add(time.Hour))
	c := r.dial()
	c.Send("INCR a\r\n")
	r.awaitArrival()
	if got := r.servers[0].Do("DBSIZE"); got != ":0\r\n" || r.Ready() {
		t.Fatalf("with a lease on another epoch, DBSIZE is %q and Ready is %v", got, r.Ready())
	}
	r.Lease("p", 1, time.Now().Add(time.Hour))
	c.Expect(":1\r\n")
}

func TestRepliesThatComeWithoutALease(t *testing.T) {
	for _, epochEnds := range []bool{false, true} {
		r := newRig(t, router.Redis, 2)
		r.leased = true
		r.apply()
		r.Lease("p", 1, time.Now().Add(time.Hour))
		key, reader, splitter, writer := r.keyOn(1), r.dial(), r.dial(), r.dial()
		reader.Exchange("SET "+key+" old\r\n", "+OK\r\n")
		splitter.Exchange("EXISTS "+key+"\r\n", ":1\r\n")
		r.servers[1].Freeze()
		reader.Send("GET " + key + "\r\n")
		splitter.Send("MGET " + key + " " + r.keyOn(0) + "\r\n")
		writer.Send("EXPIRE " + key + " 1000\r\n")
		r.awaitArrival()
		r.Lease("p", 1, time.Now())
		r.servers[1].Thaw()
		if !epochEnds {
			r.apply()
			r.drain()
			r.Lease("p", 1, time.Now().Add(time.Hour))
			reader.Expect(testbed.Bulk("old"))
			splitter.Expect("*2\r\n" + testbed.Bulk("old") + "$-1\r\n")
			writer.Expect(":1\r\n")
			continue
		}
		r.servers[0].Do("SET", key, "new")
		r.startMove(true)
		r.switchOver()
		r.Lease("p", r.pool.Epoch, time.Now().Add(time.Hour))
		reader.Expect(testbed.Bulk("new"))
		splitter.Expect("*2\r\n" + testbed.Bulk("new") + "$-1\r\n")
		writer.ExpectLine("-")
	}
}

func TestWritesToAStandInAreNoted(t *testing.T) {
	r := newRig(t, router.Memcached, 2)
	r.pool.Nodes[1].Ejected = true
	r.apply()
	key := r.keyOn(1)
	r.dial().Exchange("set "+key+" 0 0 1\r\nx\r\ndelete "+r.keyOn(0)+"\r\n", "STORED\r\nNOT_FOUND\r\n")
	r.servers[0].Dial().Exchange("touch "+key+" 0\r\n", "TOUCHED\r\n")
	want := router.Notes{Keys: []router.NotedKey{{Key: []byte(key)}}}
	if notes := r.TakeStandInNotes("p", r.pool.Nodes[1].Name); !reflect.DeepEqual(notes, want) {
		t.Errorf("notes = %+v, want %+v", notes, want)
	}
}
