package access

import (
	"context"
	"maps"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

const (
	// Each wrong credential is answered after failureDelay. An address may fail
	// failureBurst times at once, and from then on once a second.
	failureDelay = 200 * time.Millisecond
	failureBurst = 10
	// mostAddresses are told apart. Any more share one allowance.
	mostAddresses = 1024
	// sitePrefix is the part of an IPv6 address that one host cannot vary at will.
	sitePrefix = 64
)

// failures counts wrong credentials by where they come from.
type failures struct {
	mu         sync.Mutex
	allowances map[netip.Addr]*rate.Limiter
}

func origin(addr string) netip.Addr {
	from, _ := netip.ParseAddrPort(addr) // those that do not parse share the zero address
	ip := from.Addr().Unmap()
	if ip.Is6() {
		return netip.PrefixFrom(ip, sitePrefix).Masked().Addr()
	}
	return ip
}

// allowance returns an address's, which is nil if it is whole. f.mu must be held.
func (f *failures) allowance(ip netip.Addr) (key netip.Addr, _ *rate.Limiter) {
	if f.allowances[ip] == nil && len(f.allowances) >= mostAddresses {
		maps.DeleteFunc(f.allowances, func(_ netip.Addr, l *rate.Limiter) bool { return l.Tokens() >= failureBurst })
		if len(f.allowances) >= mostAddresses {
			ip = netip.Addr{}
		}
	}
	return ip, f.allowances[ip]
}

// spent reports whether an address has used up its allowance.
func (f *failures) spent(addr string) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, allowance := f.allowance(origin(addr))
	return allowance != nil && allowance.Tokens() < 1
}

// punish counts a failure and waits out its delay. It reports whether the allowance was spent.
func (f *failures) punish(ctx context.Context, addr string) (spent bool) {
	f.mu.Lock()
	key, allowance := f.allowance(origin(addr))
	if allowance == nil {
		if f.allowances == nil {
			f.allowances = map[netip.Addr]*rate.Limiter{}
		}
		allowance = rate.NewLimiter(1, failureBurst)
		f.allowances[key] = allowance
	}
	spent = !allowance.Allow()
	f.mu.Unlock()
	select {
	case <-time.After(failureDelay):
	case <-ctx.Done():
	}
	return spent
}
