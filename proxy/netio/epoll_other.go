//go:build !linux

package netio

import (
	"errors"
	"net"
	"time"
)

const haveEpoll = false

// epoll is never made on this system; its methods only let Loop compile.
type epoll struct{}

func newEpoll() (*epoll, error)                        { return nil, errors.ErrUnsupported }
func (*epoll) wake()                                   {}
func (*epoll) wait(time.Duration)                      {}
func (*epoll) dispatch() bool                          { return true }
func (*epoll) close()                                  {}
func (*epoll) adopt(int, Handler) (Socket, error)      { return nil, errors.ErrUnsupported }
func (*epoll) attach(rawConn, Handler) (Socket, error) { return nil, errors.ErrUnsupported }

func (*epoll) listen(*Loop, net.Listener, func(Incoming)) (func(), error) {
	return nil, errors.ErrUnsupported
}
