package plan

import (
	"cmp"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/secret"
	"ringproxy/ring"
	"ringproxy/router"
)

// setting is one key of the topology file, and how to read it from a T.
type setting[T any] struct {
	key   string
	value func(*T) any
}

// password is a value that is compared and never shown.
type password string

var topologySettings = []setting[router.Topology]{
	{"vip", func(t *router.Topology) any { return t.VIP }},
	{"limits.value_size", func(t *router.Topology) any { return t.Limits.Effective().ValueSize }},
	{"limits.arguments", func(t *router.Topology) any { return t.Limits.Effective().Arguments }},
	{"limits.line_length", func(t *router.Topology) any { return t.Limits.Effective().LineLength }},
	{"limits.clients", func(t *router.Topology) any { return t.Limits.Effective().Clients }},
	{"limits.client_buffer", func(t *router.Topology) any { return t.Limits.Effective().ClientBuffer }},
	{"limits.total_buffer", func(t *router.Topology) any { return t.Limits.Effective().TotalBuffer }},
}

var poolSettings = []setting[router.Pool]{
	{"listen", func(p *router.Pool) any { return p.Listen }},
	{"listen_mode", func(p *router.Pool) any { return fmt.Sprintf("%#o", p.ListenMode) }},
	{"timeout", func(p *router.Pool) any { return p.Timeout.String() + either(p.TimeoutUnstated, " by default", "") }},
	{"database", func(p *router.Pool) any { return p.Database }},
	{"databases", func(p *router.Pool) any { return cmp.Or(numbers(p.Databases), "all") }},
	{"on_failure", func(p *router.Pool) any { return either(p.Rehash, "rehash", "fail") }},
	{"failure_limit", func(p *router.Pool) any { return p.FailureLimit }},
	{"retry_timeout", func(p *router.Pool) any { return p.RetryTimeout }},
	{"failed_reads", func(p *router.Pool) any { return either(p.FailedReadsMiss, "miss", "error") }},
	{"replication", func(p *router.Pool) any { return either(p.SyncReplication, "sync", "async") }},
	{"promote", func(p *router.Pool) any { return either(p.PromoteAny, "any", "current") }},
	{"read_from", func(p *router.Pool) any { return either(p.ReadFromReplicas, "replicas", "primary") }},
	{"cross_node_multi", func(p *router.Pool) any { return p.CrossNode() }},
	{"long_keys", func(p *router.Pool) any { return either(p.HashLongKeys, "hash", "refuse") }},
	{"rules", func(p *router.Pool) any { return ruleTexts(p.Rules) }},
	{"near_cache_memory", func(p *router.Pool) any { return p.NearCacheLimit() }},
	{"near_cache_eviction", func(p *router.Pool) any { return cmp.Or(p.NearCacheEviction, "lru") }},
	{"recent_keys", func(p *router.Pool) any { return p.RecentKeys }},
	{"password", func(p *router.Pool) any { return password(p.Password) }},
	{"backend_user", func(p *router.Pool) any { return p.BackendUser }},
	{"backend_password", func(p *router.Pool) any { return password(p.BackendPassword) }},
	{"tls", func(p *router.Pool) any { return p.TLS }},
	{"backend_tls", func(p *router.Pool) any { return p.BackendTLS }},
	{"proxy_protocol", func(p *router.Pool) any { return networkTexts(p.ProxyProtocol) }},
}

var userSettings = []setting[router.User]{
	{"password", func(u *router.User) any { return password(u.Password) }},
	{"acl", func(u *router.User) any { return strconv.Quote(u.ACL) }},
	{"rate", func(u *router.User) any { return either(u.Rate > 0, strconv.Itoa(u.Rate), "") }},
}

var methodSettings = []setting[router.Placement]{
	{"distribution", func(p *router.Placement) any { return p.Distribution }},
	{"hash", func(p *router.Placement) any { return p.Hash }},
	{"hash_tag", func(p *router.Placement) any { return p.HashTag }},
	{"together", func(p *router.Placement) any { return togetherTexts(p) }},
}

// ruleTexts is sorted, since the order of rules means nothing.
func ruleTexts(rules []router.Rule) (texts []string) {
	for _, rule := range rules {
		texts = append(texts, rule.String())
	}
	slices.Sort(texts)
	return texts
}

// networkTexts is sorted, since their order means nothing.
func networkTexts(networks []netip.Prefix) (texts []string) {
	for _, network := range networks {
		texts = append(texts, network.String())
	}
	slices.Sort(texts)
	return texts
}

// userDifferences has a line for each user who comes or goes, and for each setting of one who stays.
func userDifferences(from, to []router.User) (lines []string) {
	find := func(users []router.User, name string) int {
		return slices.IndexFunc(users, func(u router.User) bool { return u.Name == name })
	}
	for _, old := range from {
		if find(to, old.Name) < 0 {
			lines = append(lines, "remove user "+old.Name)
		}
	}
	for _, user := range to {
		i := find(from, user.Name)
		if i < 0 {
			rate := either(user.Rate > 0, fmt.Sprintf(" and rate %d", user.Rate), "")
			lines = append(lines, fmt.Sprintf("add user %s with acl %q%s", user.Name, user.ACL, rate))
			continue
		}
		for _, d := range differences(userSettings, &from[i], &user) {
			lines = append(lines, "user "+user.Name+": "+d)
		}
	}
	return lines
}

// numbers joins a list with commas.
func numbers(list []int) string {
	texts := make([]string, len(list))
	for i, n := range list {
		texts[i] = strconv.Itoa(n)
	}
	return strings.Join(texts, ",")
}

// databasesGivenUp names those that a pool could use and no longer can, or is "".
func databasesGivenUp(from, to *router.Settings) string {
	switch lost := slices.DeleteFunc(slices.Clone(from.Databases), to.MayUse); {
	case len(from.Databases) == 0 && len(to.Databases) > 0:
		return "any other database"
	case len(lost) > 0:
		return databaseNames(lost)
	}
	return ""
}

func databaseNames(list []int) string {
	return either(len(list) == 1, "database ", "databases ") + numbers(list)
}

func either(on bool, yes, no string) string {
	if on {
		return yes
	}
	return no
}

// differences has a line for each setting in which a and b differ.
func differences[T any](settings []setting[T], a, b *T) (lines []string) {
	for _, s := range settings {
		if from, to := s.value(a), s.value(b); !reflect.DeepEqual(from, to) {
			lines = append(lines, fmt.Sprintf("%s %s -> %s", s.key, show(from), show(to)))
		}
	}
	return lines
}

func show(value any) string {
	var text string
	switch v := value.(type) {
	case password:
		text = secret.Masked(string(v))
	case []string:
		text = strings.Join(v, ",")
	case *router.VIP:
		if v != nil {
			text = v.Address + " on " + v.Interface
		}
	case *router.TLS:
		if v != nil {
			text = fmt.Sprintf("%+v", *v)
		}
	default:
		text = fmt.Sprint(v)
	}
	return cmp.Or(text, "none")
}

// method returns p with its defaults spelt out.
func method(p router.Placement) router.Placement {
	p.Distribution = cmp.Or(p.Distribution, ring.VirtualNodes)
	p.Hash = cmp.Or(p.Hash, ring.DefaultHash(p.Distribution))
	p.VNodes = cmp.Or(p.VNodes, ring.DefaultVNodes)
	return p
}

// placementDifferences has a line for each difference that moves keys. Only
// adding nodes is not destructive.
func placementDifferences(from, to router.Placement) (lines []string, destructive bool) {
	from, to = method(from), method(to)
	lines = differences(methodSettings, &from, &to)
	if to.Distribution == ring.VirtualNodes && from.VNodes != to.VNodes {
		lines = append(lines, fmt.Sprintf("vnodes %d -> %d", from.VNodes, to.VNodes))
	}
	for _, old := range from.Nodes {
		n := to.Node(old.Name)
		if n == nil {
			lines = append(lines, fmt.Sprintf("remove node %s at %s", old.Name, where(old)))
			continue
		}
		if n.Addr != old.Addr {
			lines = append(lines, fmt.Sprintf("node %s: server %s -> %s", n.Name, where(old), where(*n)))
		}
		if n.EffectiveWeight() != old.EffectiveWeight() {
			lines = append(lines, fmt.Sprintf("node %s: weight %d -> %d", n.Name, old.EffectiveWeight(), n.EffectiveWeight()))
		}
	}
	destructive = len(lines) > 0
	for _, n := range to.Nodes {
		if from.Node(n.Name) == nil {
			lines = append(lines, fmt.Sprintf("add node %s at %s with weight %d", n.Name, where(n), n.EffectiveWeight()))
		}
	}
	if len(lines) == 0 && !slices.Equal(slotTable(from), slotTable(to)) {
		return []string{"reassign slots"}, true
	}
	return lines, destructive
}

func where(n router.Node) string {
	if len(n.Replicas) == 0 {
		return n.Addr
	}
	return fmt.Sprintf("%s (replicas %s)", n.Addr, show(n.Replicas))
}

// slotTable returns the table that a placement uses, or nil if it uses none.
func slotTable(p router.Placement) []ring.SlotRange {
	switch {
	case p.Distribution.SlotCount() == 0:
		return nil
	case len(p.Slots) > 0:
		return p.Slots
	}
	return p.Distribution.AssignSlots(nil, router.RingNodes(p.Nodes))
}
