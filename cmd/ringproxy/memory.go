package main

import (
	"context"
	"log/slog"
	"sync/atomic"

	"ringproxy/internal/budget"
	"ringproxy/internal/daemon"
	"ringproxy/router"
)

// startDaemon starts the process's one proxy, within the memory that the process
// may use.
func startDaemon(ctx context.Context, config daemon.Config) (*daemon.Daemon, error) {
	memory, err := budget.Find()
	if err != nil {
		slog.Warn("cannot read a limit on memory, so the budget may be too high", "error", err, "remedy", "set GOMEMLIMIT")
	}
	config.Memory = memory.Bytes
	var started atomic.Pointer[daemon.Daemon]
	memory.Enforce(func() int {
		if d := started.Load(); d != nil {
			return d.Limits().TotalBuffer
		}
		return router.Limits{}.Within(memory.Bytes).TotalBuffer
	})
	d, err := daemon.Start(ctx, config)
	if err != nil {
		return nil, err
	}
	started.Store(d)
	limits := d.Limits()
	slog.Info("memory budget", "bytes", memory.Bytes, "from", memory.Source, "total_buffer", limits.TotalBuffer,
		"client_buffer", limits.ClientBuffer, "value_size", limits.ValueSize, "arguments", limits.Arguments, "clients", limits.Clients)
	return d, nil
}
