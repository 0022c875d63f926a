package lock

import (
	"bytes"
	"net"
	"runtime"
	"sync"
	"time"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/internal/txn"
)

// kind says what a message is for. Adjacent releases share these, so never renumber one.
type kind uint8

const (
	// ping only shows that the sender is there.
	ping kind = iota
	// hello opens a stream from both ends. The leader's has its term, and the session's name.
	hello

	// From a proxy to the leader:
	acquire
	extend
	extendOrFail
	renew // for the node in Node, which has refused the fence in Text
	release
	abandon // with the last commit, if any
	drained // answers the shut that had Number
	goodbye

	// From the leader to a proxy:
	shut // wants an answer unless Number is 0
	lift
	grant // with the fence in Text, the pool's epoch in Number, and the unread Nodes
	deny  // with the reason in Text
	busy
	lost
	// reset ends the list of the pool's locks, so that those of earlier sessions can go.
	reset
	// rounds says that a proxy which knows the locks of the first knows those of all.
	rounds

	// gaveUp goes either way. It is a loss for want of Nodes, Number nanoseconds ago.
	gaveUp
)

type message struct {
	Kind   kind        `msgpack:"k"`
	Pool   string      `msgpack:"p,omitempty"`
	ID     string      `msgpack:"i,omitempty"`
	Scope  *txn.Scope  `msgpack:"s,omitempty"`
	Number uint64      `msgpack:"n,omitempty"`
	Node   string      `msgpack:"o,omitempty"`
	Text   string      `msgpack:"t,omitempty"`
	Rounds []uint64    `msgpack:"r,omitempty"`
	Nodes  []string    `msgpack:"u,omitempty"`
	Commit *txn.Commit `msgpack:"c,omitempty"`
}

func (m *message) scope() txn.Scope {
	if m.Scope == nil {
		return txn.Scope{}
	}
	return *m.Scope
}

const (
	pingInterval = 250 * time.Millisecond
	// silentAfter is how long either end of a stream may say nothing.
	silentAfter = 1250 * time.Millisecond
)

// outbox holds messages until one goroutine passes them on, many at a time.
type outbox struct {
	mu       sync.Mutex
	messages []message
	ready    chan struct{}
	// soon is nil until sendSoon is called, and waiting says that it runs.
	soon    *time.Timer
	waiting bool
	closed  chan struct{}
	close   func()
}

func newOutbox() *outbox {
	o := &outbox{ready: make(chan struct{}, 1), closed: make(chan struct{})}
	o.close = sync.OnceFunc(func() { close(o.closed) })
	return o
}

// send never blocks.
func (o *outbox) send(m message) {
	o.sendLater(m)
	notify(o.ready)
}

// company is how long a message that nobody waits for may wait for one that somebody does.
const company = 500 * time.Microsecond

// sendSoon is send for such a message. It spares the other end a wake-up.
func (o *outbox) sendSoon(m message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.messages = append(o.messages, m)
	if o.soon == nil {
		o.soon = time.AfterFunc(company, func() { notify(o.ready) })
	} else if !o.waiting {
		o.soon.Reset(company)
	}
	o.waiting = true
}

// sendLater is send for a message that changes nothing by itself. It goes with the next.
func (o *outbox) sendLater(m message) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.messages = append(o.messages, m)
}

func notify(ch chan struct{}) {
	select {
	case ch <- struct{}{}:
	default:
	}
}

// drain passes messages on until deliver fails, or the outbox is closed and empty. Each
// tick of pings adds one.
func (o *outbox) drain(pings <-chan time.Time, deliver func([]message) error) {
	var batch []message
	for open := true; open; {
		select {
		case <-o.ready:
		case <-pings:
			o.send(message{Kind: ping})
		case <-o.closed:
			open = false
		}
		runtime.Gosched() // so that those who are about to send join this batch
		o.mu.Lock()
		batch, o.messages = o.messages, batch[:0]
		if o.waiting {
			o.waiting = false
			o.soon.Stop()
		}
		o.mu.Unlock()
		if len(batch) > 0 && deliver(batch) != nil {
			return
		}
		clear(batch)
	}
}

// stream is one end of a connection between the leader and another proxy.
type stream struct {
	*outbox
	conn    net.Conn
	decoder *msgpack.Decoder
	// written is closed when nothing more will be sent.
	written chan struct{}
}

// newStream takes the connection over. Closing the outbox closes it.
func newStream(conn net.Conn) *stream {
	s := &stream{newOutbox(), conn, msgpack.NewDecoder(conn), make(chan struct{})}
	go s.write()
	return s
}

func (s *stream) write() {
	defer close(s.written)
	defer func() { _ = s.conn.Close() }()
	pings := time.NewTicker(pingInterval)
	defer pings.Stop()
	var frames bytes.Buffer
	encoder := msgpack.NewEncoder(&frames)
	s.drain(pings.C, func(batch []message) error {
		for i := range batch {
			if err := encoder.Encode(&batch[i]); err != nil {
				return err
			}
		}
		_ = s.conn.SetWriteDeadline(time.Now().Add(silentAfter))
		_, err := frames.WriteTo(s.conn)
		return err
	})
}

// read returns the next message but for pings.
func (s *stream) read() (m message, err error) {
	for m.Kind == ping && err == nil {
		_ = s.conn.SetReadDeadline(time.Now().Add(silentAfter))
		err = s.decoder.Decode(&m)
	}
	return m, err
}
