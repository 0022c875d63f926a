package proxy_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/lastcopy"
	"ringproxy/router"
)

// eventRig plays a move's leader and other proxies by writing to the servers, at
// chosen moments. The proxy reaches each server through a relay.
type eventRig struct {
	*rig
	relays          []*testbed.Relay
	receiver, giver *testbed.Conn
	subscriber      *testbed.Conn
	// staying is the receiver's from the start, and moving comes to it.
	staying, moving string
}

func newEventRig(t *testing.T) *eventRig {
	t.Parallel()
	r := &eventRig{rig: newRig(t, router.Redis, 2)}
	for i, s := range r.servers {
		s.Do("CONFIG", "SET", "notify-keyspace-events", "EA")
		r.relays = append(r.relays, testbed.StartRelay(t, s.Addr))
		r.pool.Nodes[i].Addr = r.relays[i].Addr
	}
	r.apply()
	r.receiver, r.giver, r.staying, r.moving = r.servers[0].Dial(), r.servers[1].Dial(), r.keyOn(0), r.keyOn(1)
	r.subscribe()
	return r
}

func (r *eventRig) subscribe() {
	r.subscriber = r.dial()
	r.subscriber.Do("PSUBSCRIBE", "*")
}

func (r *eventRig) hold() {
	r.startMove(true)
	r.drain()
}

func (r *eventRig) announce() {
	for _, server := range []*testbed.Conn{r.receiver, r.giver} {
		server.Do("PUBLISH", lastcopy.Channel, lastcopy.Notice("", r.pool.Epoch))
	}
}

// switchAndSweep switches, with the record of a sweep that is still to come.
func (r *eventRig) switchAndSweep() {
	r.pool.LastMove = &router.MoveRecord{Outcome: router.MoveSwitched, Leftovers: new(r.pool.Placement.Clone())}
	r.switchOver()
	r.drain()
}

// expire makes the moving key expire on a server.
func (r *eventRig) expire(server *testbed.Conn) {
	server.Do("SET", r.moving, "v", "PX", "1")
	testbed.Eventually(r.t, "the key to expire", func() bool { return server.Do("EXISTS", r.moving) == ":0\r\n" })
}

// heard returns the events since the last call, each as "NAME KEY". A change of
// subscriptions is confirmed only after all that the nodes have sent before.
func (r *eventRig) heard() (events []string) {
	r.subscriber.Send(testbed.RESP("UNSUBSCRIBE", "nothing"))
	for {
		lines := strings.Split(r.subscriber.ReadRESP(), "\r\n")
		if lines[2] == "unsubscribe" {
			return events
		}
		events = append(events, strings.TrimPrefix(lines[6], "__keyevent@0__:")+" "+lines[8])
	}
}

func (r *eventRig) expect(want ...string) {
	r.t.Helper()
	if got := r.heard(); !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		r.t.Errorf("heard %q, want %q", got, want)
	}
}

func TestOnlyTheOwnersEventsAreHeard(t *testing.T) {
	r := newEventRig(t)
	for _, server := range []*testbed.Conn{r.receiver, r.giver} {
		server.Do("SET", r.moving, "v")
		server.Do("SET", router.ReservedPrefix+"big", "v")
	}
	r.expect("set " + r.moving)

	c := r.dial()
	for i := range 8 { // whichever node the channel hashes to
		c.Exchange(testbed.RESP("PUBLISH", fmt.Sprint("__keyevent@0__:mine", i), r.moving), ":1\r\n")
		r.expect(fmt.Sprint("mine", i, " ", r.moving))
	}
	c.Exchange("PUBSUB CHANNELS\r\nMULTI\r\nPUBSUB CHANNELS\r\nEXEC\r\n", "*0\r\n+OK\r\n+QUEUED\r\n*1\r\n*0\r\n")

	r.pool.Databases = []int{0}
	r.apply()
	r.expect()
	r.giver.Do("SELECT", "5")
	r.giver.Do("SET", r.moving, "v")
	r.expect()
}

func TestEventsThatAreReadAfterTheSwitchAreJudgedAsOfBefore(t *testing.T) {
	for _, announced := range []bool{true, false} { // an older leader announces nothing
		t.Run(fmt.Sprint("announced=", announced), func(t *testing.T) {
			r := newEventRig(t)
			r.hold()
			r.relays[0].Stall()
			r.relays[1].Stall()
			r.giver.Do("SET", r.moving, "a client's")
			r.receiver.Do("RPUSH", r.moving, "the last copy")
			if announced {
				r.announce()
			}
			r.switchOver()
			r.relays[0].Restore()
			r.relays[1].Restore()
			r.drain()
			r.giver.Do("DEL", r.moving)
			r.expect("set " + r.moving)
			r.receiver.Do("LPOP", r.moving)
			r.expect("lpop "+r.moving, "del "+r.moving)
		})
	}
}

func TestEventsThatAreReadBeforeTheSwitchAreJudgedAsOfAfter(t *testing.T) {
	for _, late := range []bool{false, true} {
		t.Run(fmt.Sprint("subscribed after the notice=", late), func(t *testing.T) {
			r := newEventRig(t)
			r.giver.Do("SET", r.moving, "v")
			r.hold()
			r.receiver.Do("SET", r.moving, "v")
			r.expect("set " + r.moving)
			if r.announce(); late {
				r.subscribe()
			}
			r.receiver.Do("APPEND", r.moving, "through a proxy that has switched")
			r.giver.Do("DEL", r.moving)
			r.receiver.Do("INCR", r.staying)
			r.expect("incrby " + r.staying)
			r.switchAndSweep()
			r.expect("append " + r.moving)
		})
	}
}

func TestEventsAfterAHoldThatIsGivenUp(t *testing.T) {
	r := newEventRig(t)
	r.hold()
	r.receiver.Do("SET", r.moving, "v")
	r.announce()
	r.giver.Do("INCR", r.moving)
	r.receiver.Do("DEL", r.moving)
	r.expect()
	r.pool.Move = nil
	r.pool.Epoch++
	r.apply()
	r.expect("incrby " + r.moving)
}

func TestAnExpiryAroundTheSwitchIsHeardOnce(t *testing.T) {
	// The key expires on the giver at g and on the receiver at r. The switch is at |.
	for _, order := range []string{"gr|", "rg|", "g|r", "r|g", "|gr", "|rg"} {
		t.Run(order, func(t *testing.T) {
			r := newEventRig(t)
			r.hold()
			var events []string
			for _, step := range order {
				switch step {
				case 'g':
					r.expire(r.giver)
				case 'r':
					r.expire(r.receiver)
				default:
					r.announce()
					r.switchAndSweep()
				}
				events = append(events, r.heard()...)
			}
			if strings.Count(fmt.Sprint(events), "expired") != 1 {
				t.Errorf("heard %q", events)
			}
			r.expire(r.receiver)
			r.expect("set "+r.moving, "expire "+r.moving, "expired "+r.moving)
		})
	}
}

func TestEventsOfAStandInCountFromTheEjection(t *testing.T) {
	r := newEventRig(t)
	r.receiver.Do("SET", r.moving, "an old copy")
	r.pool.Nodes[1].Held = true
	r.apply()
	r.expect()
	r.receiver.Do("DEL", r.moving)
	r.receiver.Do("INCR", r.moving) // through a proxy that has ejected the node
	r.expect()
	r.pool.Nodes[1].Held, r.pool.Nodes[1].Ejected = false, true
	r.apply()
	r.expect("incrby " + r.moving)
}

func TestSubscriberThatMayNotHearNoticesHearsEvents(t *testing.T) {
	r := newEventRig(t)
	for _, server := range []*testbed.Conn{r.receiver, r.giver} {
		server.Exchange(testbed.RESP("ACL", "SETUSER", "default", "resetchannels", "&__keyevent@0__:*"), "+OK\r\n")
	}
	c := r.dial()
	c.Exchange("SUBSCRIBE __keyevent@0__:set\r\n", "*3\r\n"+testbed.Bulk("subscribe")+testbed.Bulk("__keyevent@0__:set")+":1\r\n")
	r.giver.Do("SET", r.moving, "v")
	c.Expect(testbed.RESP("message", "__keyevent@0__:set", r.moving))
}

func TestEveryServerInvalidatesAllButReservedKeys(t *testing.T) {
	r := newEventRig(t)
	cacher := r.dial()
	cacher.Do("HELLO", "3")
	cacher.Exchange("CLIENT TRACKING ON BCAST\r\n", "+OK\r\n")
	r.receiver.Do("SET", router.ReservedPrefix+"big", "v")
	r.receiver.Do("RENAME", router.ReservedPrefix+"big", r.moving)
	cacher.Expect(">2\r\n" + testbed.Bulk("invalidate") + testbed.RESP(r.moving))
}

func TestCopiesAreNeitherCountedNorListed(t *testing.T) {
	r := newEventRig(t)
	r.startMove(false)
	r.giver.Do("SET", r.moving, "v")
	r.receiver.Do("MSET", r.moving, "v", router.ReservedPrefix+"big", "v", r.staying, "v")
	c := r.dial()
	c.Exchange("DBSIZE\r\nKEYS *\r\n", ":2\r\n"+testbed.RESP(r.staying, r.moving))
	c.Exchange("DEL "+r.moving+"\r\n", ":1\r\n")
	for range 20 {
		c.Exchange("RANDOMKEY\r\n", testbed.Bulk(r.staying))
	}
}

func TestSizeOfALargePoolInAMoveIsClose(t *testing.T) {
	r := newEventRig(t)
	const keys = 40_000
	r.startMove(false)
	for _, server := range []*testbed.Conn{r.receiver, r.giver} {
		server.Exchange(testbed.RESP("DEBUG", "POPULATE", fmt.Sprint(keys)), "+OK\r\n")
	}
	var size int
	if _, err := fmt.Sscanf(r.dial().Do("DBSIZE"), ":%d", &size); err != nil || size < keys*0.94 || size > keys*1.06 {
		t.Errorf("DBSIZE is %d (%v), want about %d", size, err, keys)
	}
}
