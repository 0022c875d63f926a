package daemon

import (
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// Stats returns the request path's figures.
func (d *Daemon) Stats() stats.Proxy { return d.proxy.Stats() }

// Watch returns the table being served, and a channel that is closed when
// there is a newer one.
func (d *Daemon) Watch() (*router.Table, <-chan struct{}) { return d.cluster.Watch() }
