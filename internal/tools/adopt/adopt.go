// Package adopt finds out how clients or another proxy have been sharing keys among
// some servers, so that a pool can take the servers over with every key in place. It
// only reads them. It offers a placement only if that explains nearly all of a fair
// sample, no rival fits as well, and the keys show no sign of a further server:
//
//	report, err := adopt.Run(ctx, adopt.Request{Pool: pool, Servers: servers})
package adopt

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"ringproxy/internal/config"
	"ringproxy/ring"
	"ringproxy/router"
)

// The defaults and bounds of a Request.
const (
	DefaultSample = 1_000_000
	MaxSample     = 10_000_000
	// MinSample is the least Sample for each server.
	MinSample       = 200
	DefaultMinShare = 0.98
	LowestMinShare  = 0.8
	MaxServers      = 256
)

// Request is what to adopt.
type Request struct {
	// Pool has all but the nodes and their placement, and says how to log in to the servers.
	Pool    router.Pool
	Servers []Server
	// Sample is the most keys to keep, of all servers together. 0 means DefaultSample.
	Sample int
	// MinShare is the least share of the keys that a placement must explain. 0 means DefaultMinShare.
	MinShare float64
	// AllListed vouches that no server is missing from Servers, whatever the keys suggest.
	AllListed bool
	Known     Known
}

// Server is one of the servers, which may come in any order.
type Server struct {
	Addr string
	// Name is what the clients call it, or empty if that is Addr.
	Name string
	// Weight is 0 for every server if the weights are to be found.
	Weight int
}

// Known is what the operator knows of the placement. An empty field is searched for.
type Known struct {
	Distribution ring.Distribution
	Hash         string
	HashTag      *string
	VNodes       int
}

// Run samples the servers and judges every placement. An error means that they could
// not be read. A refusal is part of the report.
func Run(ctx context.Context, r Request) (*Report, error) {
	r.Sample, r.MinShare = cmp.Or(r.Sample, DefaultSample), cmp.Or(r.MinShare, DefaultMinShare)
	if _, err := r.topology(r.unplaced()); err != nil {
		return nil, err
	}
	servers, err := readServers(ctx, &r)
	if err != nil {
		return nil, err
	}
	return judge(&r, servers)
}

// judge is the part of Run that does no I/O.
func judge(r *Request, servers []server) (*Report, error) {
	report := newReport(r, servers)
	if report.Refusal = vet(servers); report.Refusal != nil {
		return report, nil
	}
	placement := r.unplaced()
	if len(servers) == 1 {
		report.Notes = append(report.Notes, "One server has every key under any placement, so none was tested. If the clients use other servers too, list them all.")
	} else {
		s := newSearch(r, servers)
		best := s.run()
		if s.conclude(best, report); report.Refusal != nil {
			return report, nil
		}
		placement = best.placement
	}
	if !r.AllListed {
		report.Notes = append(report.Notes, forgottenServer)
	}
	file, err := r.topology(placement)
	report.Topology = string(file)
	return report, err
}

// unplaced returns the servers under the pool's default placement, or the one that is Known.
func (r *Request) unplaced() router.Placement {
	p := config.WithDistribution(r.Pool.Placement, cmp.Or(r.Known.Distribution, r.Pool.Distribution), r.Known.Hash)
	p.VNodes = cmp.Or(r.Known.VNodes, p.VNodes)
	if r.Known.HashTag != nil {
		p.HashTag = *r.Known.HashTag
	}
	for _, s := range r.Servers {
		p.Nodes = append(p.Nodes, router.Node{Name: cmp.Or(s.Name, s.Addr), Addr: s.Addr, Weight: max(s.Weight, 1)})
	}
	return p
}

// topology returns the file of the pool under a placement, once a proxy would accept it.
func (r *Request) topology(p router.Placement) ([]byte, error) {
	for i, n := range r.Servers {
		// A URL may hold a password, and Check refuses it without showing it.
		if !strings.Contains(n.Addr, "://") && slices.ContainsFunc(r.Servers[:i], func(other Server) bool { return other.Addr == n.Addr }) {
			return nil, fmt.Errorf("%s is listed twice; list each server once, and give any weights with --weights", n.Addr)
		}
	}
	pool := r.Pool
	pool.Placement = p
	t := router.Topology{Pools: []router.Pool{pool}}
	if err := config.Check(t); err != nil {
		return nil, err
	}
	return config.Export(t)
}
