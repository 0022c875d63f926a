package admin

import (
	"regexp"
	"slices"
	"strings"

	"ringproxy/internal/admin/api"
)

// forViewer returns an answer with no key name or prefix in it. It refuses a type that it
// does not know, so a route cannot be opened to viewers by mistake.
func (s *Server) forViewer(answer any, err error) (any, error) {
	c := s.newCensor()
	if err != nil {
		return nil, refuse(classify(err).Code, "%s", c.text(err.Error()))
	}
	switch a := answer.(type) {
	case api.About, api.Caller, []api.Route, api.RemapReport:
		return a, nil
	case api.Status:
		return c.status(a), nil
	case api.Live:
		return c.live(a), nil
	case api.Move:
		return c.move(a), nil
	case api.History:
		return c.history(a), nil
	}
	return nil, refuse(api.Forbidden, "that needs the role operator, since the answer may name keys")
}

// censor makes copies that name no key. What it is given may be shared, and is left alone.
type censor struct {
	// names are those of the pools, nodes and proxies, which messages quote as they do keys.
	names map[string]bool
}

func (s *Server) newCensor() censor {
	c := censor{map[string]bool{}}
	for _, p := range s.Cluster.Status().Proxies {
		c.names[p.ID] = true
	}
	if table := s.Cluster.Table(); table != nil {
		for _, pool := range table.Topology.Pools {
			c.names[pool.Name] = true
			for _, n := range pool.Nodes {
				c.names[n.Name] = true
			}
		}
	}
	return c
}

// quotation matches where one opens. An apostrophe within a word opens none.
var quotation = regexp.MustCompile("\"|`|\\B'")

// text cuts a message at its first quotation that is not a known name. Both our messages and
// the servers' put every key in quotes, and a message that was cut short may not close them.
func (c censor) text(text string) string {
	for from := 0; ; {
		found := quotation.FindStringIndex(text[from:])
		if found == nil {
			return text
		}
		open := from + found[0]
		name, _, closed := strings.Cut(text[open+1:], `"`)
		if text[open] != '"' || !closed || !c.names[name] {
			return text[:open] + api.Hidden
		}
		from = open + len(name) + len(`""`)
	}
}

func each[T any](all []T, change func(T) T) []T {
	changed := slices.Clone(all)
	for i := range changed {
		changed[i] = change(changed[i])
	}
	return changed
}

// loggedProblem comes before the message in a problem that is a logged warning, whose details may name a key.
const loggedProblem = ", within the last minute: "

func (c censor) status(s api.Status) api.Status {
	s.Problems = each(s.Problems, func(p api.Problem) api.Problem {
		if before, logged, isLogged := strings.Cut(p.Problem, loggedProblem); isLogged {
			message, details, _ := strings.Cut(logged, " (")
			p.Problem = before + loggedProblem + message + " (" + harmlessDetails(details) + ")"
		}
		p.Problem, p.Remedy = c.text(p.Problem), c.text(p.Remedy)
		return p
	})
	s.Advice = each(s.Advice, func(a api.Advice) api.Advice {
		if a.Prefixes != nil {
			a.Advice, a.Prefixes, a.Command = c.text(a.Advice), nil, "proxyctl status"
			a.Steps = []string{"an operator sees the prefixes, and the command that gathers them, with: " + a.Command}
		}
		return a
	})
	s.Pools = each(s.Pools, func(p api.Pool) api.Pool {
		p.Nodes = each(p.Nodes, func(n api.Node) api.Node {
			n.Error = c.text(n.Error)
			return n
		})
		if p.Move != nil {
			p.Move = new(c.move(*p.Move))
		}
		return p
	})
	return s
}

func (c censor) move(m api.Move) api.Move {
	m.Changes, m.Warnings, m.Error, m.Dropped = each(m.Changes, c.text), each(m.Warnings, c.text), c.text(m.Error), nil
	m.Losses = slices.Clone(m.Losses)
	for i := range m.Losses {
		m.Losses[i].What = c.text(m.Losses[i].What)
	}
	return m
}

// keylessCauses are what a slow request can wait behind, other than a command and its key.
var keylessCauses = []string{"a change of topology", "the proxy's lease", "a lock across nodes"}

func hideKey(key string) string {
	if key == "" {
		return ""
	}
	return api.Hidden
}

func (c censor) live(l api.Live) api.Live {
	l.Status = c.status(l.Status)
	l.Events = each(l.Events, func(e api.Event) api.Event {
		e.Message, e.Details = c.text(e.Message), harmlessDetails(e.Details)
		return e
	})
	l.Pools = each(l.Pools, func(p api.PoolTraffic) api.PoolTraffic {
		p.HotKeys = each(p.HotKeys, func(k api.HotKey) api.HotKey {
			k.Key, k.Digest = api.Hidden, ""
			return k
		})
		p.BiggestValues = each(p.BiggestValues, func(v api.BigValue) api.BigValue {
			v.Key, v.Digest = api.Hidden, ""
			return v
		})
		p.Slow = each(p.Slow, func(s api.Slow) api.Slow {
			if s.Key = hideKey(s.Key); !slices.Contains(keylessCauses, s.Behind) {
				s.Behind = hideKey(s.Behind)
			}
			return s
		})
		return p
	})
	return l
}

// harmlessAttribute matches, at the start of an event's details, one that is known to hold no key.
var harmlessAttribute = regexp.MustCompile(`^(pool|node|addr|proxy|leader|primary|replica|from|to|term|epoch|version|format|release|admin)=[^ "]*( |$)`)

// harmlessDetails keeps the attributes that come before the first one that may hold a key.
func harmlessDetails(details string) string {
	rest := details
	for rest != "" {
		attribute := harmlessAttribute.FindString(rest)
		if attribute == "" {
			return details[:len(details)-len(rest)] + api.Hidden
		}
		rest = rest[len(attribute):]
	}
	return details
}

func (c censor) history(h api.History) api.History {
	h.Entries = each(h.Entries, func(e api.HistoryEntry) api.HistoryEntry {
		e.Target, e.Details = c.text(e.Target), nil
		return e
	})
	return h
}
