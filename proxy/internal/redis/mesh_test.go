package redis

import (
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/proxy/internal/wire"
)

// slowConn has a backlog of replies that come one a second, and never the PING's.
type slowConn struct {
	backlog int
	closed  chan struct{}

	mu    sync.Mutex
	heard time.Time
}

func (c *slowConn) Send([]byte) error { return nil }

func (c *slowConn) Close() error { return nil }

func (c *slowConn) Await(wire.Shape) ([]byte, func(), error) {
	if c.backlog--; c.backlog < 0 {
		<-c.closed
		return nil, nil, net.ErrClosed
	}
	time.Sleep(time.Second)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.heard = time.Now()
	return ok(), func() {}, nil
}

func (c *slowConn) Silence() time.Duration {
	c.mu.Lock()
	defer c.mu.Unlock()
	return time.Since(c.heard)
}

func TestAHeartbeatClosesASilentConnectionAndNotOneThatIsBehind(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const backlog = 12
		start, closed := time.Now(), make(chan struct{})
		p := &private{conn: &slowConn{backlog: backlog, closed: closed}, replies: make(chan received), closed: closed}
		p.close = sync.OnceFunc(func() { close(closed) })
		go p.read()
		(&mesh{audience: new(hub)}).test(&line{private: p}, nil)
		if lasted, want := time.Since(start), backlog*time.Second+heartbeat; lasted != want {
			t.Errorf("it was closed after %v, want %v", lasted, want)
		}
	})
}
