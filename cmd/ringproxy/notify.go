package main

import (
	"context"
	"log/slog"
	"time"

	systemd "github.com/coreos/go-systemd/v22/daemon"

	"ringproxy/internal/daemon"
)

// leaseWait bounds the wait for /ready. A proxy that cannot get a lease has
// started all the same, and being restarted would not help it.
const leaseWait = 5 * time.Second

// notifySystemd tells a unit of Type=notify when the proxy is ready, and when
// it begins to stop. Elsewhere it does nothing.
func notifySystemd(ctx context.Context, d *daemon.Daemon) {
	for began := time.Now(); !d.Ready() && ctx.Err() == nil && time.Since(began) < leaseWait; {
		time.Sleep(10 * time.Millisecond)
	}
	if ctx.Err() == nil {
		notifyStarted()
	}
	<-ctx.Done()
	notify(systemd.SdNotifyStopping)
}

func notifyStarted() { notify(systemd.SdNotifyReady) }

func notify(state string) {
	if _, err := systemd.SdNotify(false, state); err != nil {
		slog.Warn("cannot notify systemd", "error", err)
	}
}
