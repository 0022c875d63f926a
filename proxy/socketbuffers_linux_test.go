package proxy

import (
	"net"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

func TestTheKernelHoldsLittleForAClientOfASmallHost(t *testing.T) {
	l, err := net.Listen("tcp", "127.0.0.1:0")
	testbed.Must(t, err)
	defer l.Close()
	limitSocketBuffers(l, 256<<20)
	testbed.Dial(t, l.Addr().String())
	conn, err := l.Accept()
	testbed.Must(t, err)
	defer conn.Close()
	testbed.Must(t, conn.SetWriteDeadline(time.Now().Add(200*time.Millisecond)))
	if taken, _ := conn.Write(make([]byte, 8<<20)); taken > 1<<20 {
		t.Errorf("the kernel took %d bytes that the client does not read", taken)
	}
}
