package router

import "time"

const (
	// DefaultTimeout is the Timeout of a memcached pool that states none.
	DefaultTimeout = time.Second
	// SlowestCommand is how long one command may keep a Redis silent. It is past the
	// 5 s after which a script makes Redis answer BUSY, and it is the Timeout of a
	// Redis pool that states none.
	SlowestCommand = 6 * time.Second
)

// UseDefaultTimeout gives the pool the timeout of one whose file states none.
func (p *Pool) UseDefaultTimeout() {
	if p.Protocol == Memcached {
		p.Timeout, p.TimeoutUnstated = DefaultTimeout, false
	} else {
		p.Timeout, p.TimeoutUnstated = SlowestCommand, true
	}
}

// WaitsOutSlowCommands reports whether the pool's servers can be busy for seconds,
// and its operator has set no bound on the wait for them.
func (p *Pool) WaitsOutSlowCommands() bool {
	return p.Protocol != Memcached && (p.TimeoutUnstated || p.Timeout == 0)
}

// WaitLimit returns the bound on a request's waits that must have one, even in a
// pool whose Timeout is 0.
func (p *Pool) WaitLimit() time.Duration {
	switch {
	case p.Timeout != 0:
		return p.Timeout
	case p.Protocol == Memcached:
		return DefaultTimeout
	}
	return SlowestCommand
}

// BriefLimit is WaitLimit without the allowance for slow commands. It paces the
// detection of failures and the steps of a failover, which no request depends on
// while its server is only busy.
func (p *Pool) BriefLimit() time.Duration {
	if p.WaitsOutSlowCommands() {
		return DefaultTimeout
	}
	return p.WaitLimit()
}
