package nutcracker

import (
	"context"
	"io"
	"net"
	"sync"
	"time"
)

const (
	// maxReaders are served at once; more wait their turn. Each has readerTime.
	maxReaders = 32
	readerTime = 5 * time.Second
	// maxIgnored is how much of an HTTP client's request is read and dropped.
	maxIgnored  = 64 << 10
	acceptPause = 100 * time.Millisecond
)

// Serve sends the report to whoever connects, until ctx ends. It closes the listener.
func (s *Stats) Serve(ctx context.Context, listener net.Listener) {
	var running sync.WaitGroup
	defer running.Wait()
	defer listener.Close()
	for range maxReaders {
		running.Go(func() {
			for ctx.Err() == nil {
				if conn, err := listener.Accept(); err == nil {
					s.answer(ctx, conn)
				} else if ctx.Err() == nil {
					time.Sleep(acceptPause) // out of descriptors
				}
			}
		})
	}
	for ctx.Err() == nil {
		table, changed := s.source.Watch()
		s.noteEjections(&table.Topology)
		select {
		case <-changed:
		case <-ctx.Done():
		}
	}
}

func (s *Stats) answer(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	_ = conn.SetDeadline(time.Now().Add(readerTime))
	if _, err := conn.Write(s.report()); err != nil {
		return
	}
	// Closing with a request unread would reset the connection, and could cost
	// curl the end of the report.
	if tcp, ok := conn.(*net.TCPConn); ok && tcp.CloseWrite() == nil {
		_, _ = io.CopyN(io.Discard, conn, maxIgnored)
	}
}
