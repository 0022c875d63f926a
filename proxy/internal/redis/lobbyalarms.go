package redis

import (
	"time"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// alarms is the part of a lobby that learns of changes to keys, whoever makes them. It has
// a connection to each node with CLIENT TRACKING on, where reading a key has the node
// report the next change to it, in any database.
type alarms struct {
	unsifted
	mesh *mesh // nil without users
	// users are the open sessions that have set an alarm.
	users map[*session]struct{}
}

// alarm is one request for a report.
type alarm struct {
	addr string
	// set says that the node has taken the request.
	set bool
}

// backstop is how often the first of a line looks at a key whose alarm is set. A node
// reports no change to a stream's groups.
const backstop = time.Second

// watch sets the alarms of the lines that a seat leads, and wakes it once they are set,
// since a change may come first. It returns how soon the seat should look unwoken, or 0.
func (l *lobby) watch(s *session, st *seat) (within time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	routes, _ := s.peer.Routes()
	unset := map[string][]string{}
	for _, key := range st.keys {
		k := l.keys[key]
		if k.lines[st.demand][0] != st {
			continue
		}
		if k.alarm == nil {
			addr := routes.Pool.Nodes[routes.Owner([]byte(key))].Addr
			unset[addr] = append(unset[addr], key)
		}
		if k.alarm == nil || !k.alarm.set {
			within = slowestPoll
		} else if within == 0 {
			within = backstop
		}
	}
	for addr, keys := range unset {
		if l.mesh == nil {
			l.mesh, l.users = newMesh(s.peer, resp.RESP3, l), map[*session]struct{}{}
		}
		l.users[s] = struct{}{}
		a := &alarm{addr: addr}
		for _, key := range keys {
			l.keys[key].alarm = a
		}
		go l.set(l.mesh, a, keys, routes.Pool.WaitLimit())
	}
	return within
}

func (l *lobby) set(m *mesh, a *alarm, keys []string, patience time.Duration) {
	m.mu.Lock()
	st := m.strands[a.addr]
	m.mu.Unlock()
	err := errSilent
	if st != nil {
		err = st.ask(m.ctx, patience, order{frame: resp.Request(append([]string{"EXISTS"}, keys...)...)})
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	a.set = err == nil
	for _, key := range keys {
		switch k := l.keys[key]; {
		case k == nil || k.alarm != a:
		case a.set:
			k.wake(nil)
		default:
			k.alarm = nil
		}
	}
}

// forget closes the connections with their last user.
func (l *lobby) forget(s *session) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if delete(l.users, s); len(l.users) == 0 && l.mesh != nil {
		l.mesh.close()
		l.alarms = alarms{}
		l.ringAll("")
	}
}

// ring needs the lobby's lock, as does ringAll.
func (k *awaitedKey) ring() {
	k.alarm = nil
	k.wake(nil)
}

// ringAll rings the alarms on the server at addr, or all if that is empty.
func (l *lobby) ringAll(addr string) {
	for _, k := range l.keys {
		if addr == "" || k.alarm != nil && k.alarm.addr == addr {
			k.ring()
		}
	}
}

func (l *lobby) hear(message [][]byte, _ []byte) {
	if string(resp.Text(message[0])) != "invalidate" {
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if resp.IsNull(message[1]) { // a flush
		l.ringAll("")
	}
	for _, key := range resp.Elements(message[1]) {
		if k := l.keys[string(resp.Text(key))]; k != nil {
			k.ring()
		}
	}
}

func (l *lobby) missed(_ *router.Routes, addr string, _ bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.ringAll(addr)
}

func (*lobby) greeting() []byte { return resp.Request("CLIENT", "TRACKING", "ON") }

func (l *lobby) attend(string, *router.Routes) listener { return l }
