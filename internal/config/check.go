package config

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"ringproxy/router"
)

// The bounds of a topology, beside those of package ring.
const (
	maxPools         = 1024
	maxPoints        = 1 << 24 // of all rings together, at about 16 bytes each
	maxPoolName      = 64      // escaped, it must fit in a memcached key
	maxNodeName      = 512
	maxReplicas      = 16
	maxRules         = 256
	maxInterfaceName = 15
	maxValueSize     = 1 << 30
	maxBuffer        = 1 << 40
)

// Check applies the rules of a file to a topology that was built some other
// way, such as by a change over the API. An error is of type Problems.
func Check(t router.Topology) error {
	var problems Problems
	for _, f := range inspect(&t) {
		if !f.warning {
			problems = append(problems, Problem{Message: f.message})
		}
	}
	if problems == nil {
		return nil
	}
	return problems.tidy()
}

// finding is a problem with a topology, not yet tied to a line.
type finding struct {
	path    path
	message string
	warning bool
}

// inspector collects the findings about a topology.
type inspector struct {
	findings []finding
	subject  string // what messages start with
	points   int    // of the rings so far
}

func (in *inspector) fail(at path, format string, args ...any) {
	in.findings = append(in.findings, finding{at, in.subject + fmt.Sprintf(format, args...), false})
}

func (in *inspector) warn(at path, format string, args ...any) {
	in.findings = append(in.findings, finding{at, in.subject + fmt.Sprintf(format, args...), true})
}

func inspect(t *router.Topology) []finding {
	const pools path = "/pools"
	var in inspector
	if t.VIP != nil {
		in.vip("/vip", t.VIP)
	}
	in.limits("/limits", t.Limits)
	switch {
	case len(t.Pools) == 0:
		in.fail(pools, `there are no pools; list at least one under "pools:"`)
	case len(t.Pools) > maxPools:
		in.fail(pools, "there are %d pools; the limit is %d", len(t.Pools), maxPools)
		return in.findings
	}
	tenants, claimants := map[string]tenant{}, map[string][]*router.Pool{}
	for i := range t.Pools {
		p := &t.Pools[i]
		in.subject = "pool " + quote(p.Name) + ": "
		in.pool(pools.item(i), p)
		for j := range i {
			switch other := &t.Pools[j]; {
			case other.Name == p.Name:
				in.fail(pools.item(i), "another pool has that name; rename one")
			case clash(p.Listen, other.Listen):
				in.fail(pools.item(i).key("listen"), "pool %s already listens on %s; choose another address", quote(other.Name), quote(other.Listen))
			default:
				continue
			}
			break
		}
		in.sharedReplication(pools.item(i).key("nodes"), p, tenants)
		in.sharedDatabases(pools.item(i).key("databases"), p, claimants)
	}
	return in.findings
}

// sharedReplication refuses a server that another pool has in other company.
// Attaching it as one pool's replica would erase the other's keys.
func (in *inspector) sharedReplication(at path, p *router.Pool, earlier map[string]tenant) {
	for i, n := range p.Nodes {
		servers := slices.Sorted(slices.Values(append([]string{n.Addr}, n.Replicas...)))
		for _, addr := range servers {
			if other, shared := earlier[addr]; !shared {
				earlier[addr] = tenant{p.Name, servers}
			} else if other.pool != p.Name && !slices.Equal(other.servers, servers) {
				in.fail(at.item(i), "%s also serves pool %s, with other replicas or as one; nodes that share a server must have all the same servers",
					quote(addr), quote(other.pool))
				break
			}
		}
	}
}

// tenant is the first pool to use a server, and all the servers of its node.
type tenant struct {
	pool    string
	servers []string
}

func (in *inspector) vip(at path, vip *router.VIP) {
	prefix, err := netip.ParsePrefix(vip.Address)
	switch addr := prefix.Addr(); {
	case err != nil:
		in.fail(at.key("address"), "vip: address is %s; give an address and its prefix length, such as 10.0.0.100/24", quote(vip.Address))
	case !addr.IsGlobalUnicast() || addr.Is4In6():
		in.fail(at.key("address"), "vip: %s cannot move between hosts; choose a free address on the proxies' network", addr)
	}
	if !isWord(vip.Interface, maxInterfaceName) {
		in.fail(at.key("interface"), "vip: interface is %s; name the one on the address's network, such as eth0", quote(vip.Interface))
	}
}

func (in *inspector) limits(at path, l router.Limits) {
	for _, limit := range []struct {
		key                string
		value, least, most int
	}{
		{"value_size", l.ValueSize, 1, maxValueSize},
		{"arguments", l.Arguments, 1, maxValueSize},
		{"line_length", l.LineLength, 1, maxValueSize},
		{"clients", l.Clients, 1, maxValueSize},
		{"client_buffer", l.ClientBuffer, 1 << 10, maxBuffer},
		{"total_buffer", l.TotalBuffer, 1 << 10, maxBuffer},
	} {
		if limit.value != 0 && (limit.value < limit.least || limit.value > limit.most) {
			in.fail(at.key(limit.key), "limits: %s is %d; use %d to %d", limit.key, limit.value, limit.least, limit.most)
		}
	}
	if raised := l.Effective().TotalBuffer; l.TotalBuffer > 0 && raised > l.TotalBuffer {
		in.warn(at.key("total_buffer"), "limits: total_buffer is raised to %v, to hold client_buffer and one value of value_size; lower those too",
			formatSize(raised))
	}
}

// isWord reports whether text can stand in a key, a log or a table as it is.
func isWord(text string, longest int) bool {
	return text != "" && len(text) <= longest && utf8.ValidString(text) &&
		!strings.ContainsFunc(text, func(r rune) bool { return r == ' ' || !unicode.IsPrint(r) })
}
