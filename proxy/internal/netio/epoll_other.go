//go:build !linux

package netio

import (
	"crypto/tls"
	"errors"
	"net"
	"time"
)

const haveEpoll = false

// ListenAhead listens on a TCP address, which on this system the host must have.
func ListenAhead(addr string) (net.Listener, error) { return net.Listen("tcp", addr) }

// Rest sleeps for about d while events pile up.
func (l *Loop) Rest(d time.Duration) { time.Sleep(d) }

// epoll is never made on this system; its methods only let Loop compile.
type epoll struct{}

func newEpoll() (*epoll, error)                        { return nil, errors.ErrUnsupported }
func (*epoll) wake()                                   {}
func (*epoll) wait(time.Duration) int                  { return 0 }
func (*epoll) dispatch()                               {}
func (*epoll) close()                                  {}
func (*epoll) adopt(int, Handler) (Socket, error)      { return nil, errors.ErrUnsupported }
func (*epoll) attach(rawConn, Handler) (Socket, error) { return nil, errors.ErrUnsupported }

func (*epoll) attachTLS(*tls.Conn, Handler) (Socket, error) { return nil, errors.ErrUnsupported }

func (*epoll) listen(*Loop, net.Listener, func(Incoming)) (func(), error) {
	return nil, errors.ErrUnsupported
}
