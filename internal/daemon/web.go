package daemon

import (
	"errors"
	"log/slog"
	"net"
	"net/http"
	"sync/atomic"
	"time"

	"ringproxy/internal/admin/access"
)

// maxAdminConnections keeps the admin address from using up the descriptors
// that clients and nodes need.
const maxAdminConnections = 256

// serveHTTP serves in the background until the result is closed.
func serveHTTP(listener net.Listener, handler http.Handler, log *slog.Logger) *http.Server {
	var open atomic.Int32
	server := &http.Server{
		Handler:           handler,
		ConnContext:       access.ConnContext,
		ReadHeaderTimeout: 5 * time.Second,
		ReadTimeout:       time.Minute,
		IdleTimeout:       time.Minute,
		MaxHeaderBytes:    64 << 10,
		ErrorLog:          slog.NewLogLogger(log.Handler(), slog.LevelWarn),
		ConnState: func(conn net.Conn, state http.ConnState) {
			if state == http.StateNew && open.Add(1) > maxAdminConnections {
				_ = conn.Close()
			} else if state == http.StateClosed {
				open.Add(-1)
			}
		},
	}
	go func() {
		if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
			log.Error("the admin API has stopped", "error", err)
		}
	}()
	return server
}
