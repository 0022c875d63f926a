package netns

import (
	"bytes"
	"net"
	"sync"

	"github.com/mdlayher/packet"

	"ringproxy/integration/testbed"
)

const (
	everyProtocol = 0x0003 // ETH_P_ALL
	// A frame is no larger than largestFrame, even before the kernel cuts it into segments.
	largestFrame  = 128 << 10
	captureBuffer = 32 << 20
)

// Capture is every frame that some hosts have sent or received on their links to the switch.
type Capture struct {
	t     testbed.T
	conns []*packet.Conn

	mu     sync.Mutex
	frames [][]byte
}

// Capture records the hosts' traffic until the test ends.
func (n *Network) Capture(hosts ...*Host) *Capture {
	n.t.Helper()
	c := &Capture{t: n.t}
	var readers sync.WaitGroup
	n.t.Cleanup(readers.Wait)
	for _, h := range hosts {
		var conn *packet.Conn
		testbed.Must(n.t, h.Do(func() error {
			link, err := net.InterfaceByName(Interface)
			if err == nil {
				conn, err = packet.Listen(link, packet.Raw, everyProtocol, nil)
			}
			return err
		}))
		n.t.Cleanup(func() { _ = conn.Close() })
		testbed.Must(n.t, forceBuffer(conn, captureBuffer))
		c.conns = append(c.conns, conn)
		readers.Go(func() { c.read(conn) })
	}
	return c
}

func (c *Capture) read(conn *packet.Conn) {
	frame := make([]byte, largestFrame)
	for {
		size, _, err := conn.ReadFrom(frame)
		if err != nil {
			return
		}
		c.mu.Lock()
		c.frames = append(c.frames, bytes.Clone(frame[:size]))
		c.mu.Unlock()
	}
}

// Count returns how many frames so far contain a text. It ends the test if any was missed.
func (c *Capture) Count(text string) (frames int) {
	c.t.Helper()
	for _, conn := range c.conns {
		stats, err := conn.Stats()
		if testbed.Must(c.t, err); stats.Drops > 0 {
			c.t.Fatalf("the capture missed %d frames", stats.Drops)
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, frame := range c.frames {
		if bytes.Contains(frame, []byte(text)) {
			frames++
		}
	}
	return frames
}
