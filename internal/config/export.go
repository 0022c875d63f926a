package config

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"

	"gopkg.in/yaml.v3"

	"ringproxy/router"
)

// Export writes a topology in our own format, without the settings that have
// their default. Parsing the result gives the same topology, but for literal
// passwords, which are masked (see Inherit), and the cluster's own state.
func Export(t router.Topology) ([]byte, error) {
	t = Masked(t)
	top := newMapping(0)
	if t.VIP != nil {
		top.set("vip", newMapping(yaml.FlowStyle).changed(vipFields(t.VIP), vipFields(&router.VIP{})).Node)
	}
	if t.Limits != (router.Limits{}) {
		top.set("limits", newMapping(0).changed(limitFields(&t.Limits), limitFields(&router.Limits{})).Node)
	}
	pools := newMapping(0)
	for _, p := range t.Pools {
		pools.set(p.Name, exportPool(p, exportedCrossNode(&p, &t)))
	}
	return encode(top.set("pools", pools.Node).Node)
}

func encode(top *yaml.Node) ([]byte, error) {
	var file bytes.Buffer
	encoder := yaml.NewEncoder(&file)
	encoder.SetIndent(2)
	if err := errors.Join(encoder.Encode(top), encoder.Close()); err != nil {
		return nil, fmt.Errorf("export the topology: %w", err)
	}
	return file.Bytes(), nil
}

func exportPool(p router.Pool, crossNode router.CrossNode) *yaml.Node {
	fillDefaults(&p.Placement)
	defaults := NewPool("", p.Protocol, "")
	defaults.Placement = WithDistribution(defaults.Placement, p.Distribution, "")
	defaults.Distribution = defaultDistribution(p.Protocol)
	if defaults.TimeoutUnstated && !p.TimeoutUnstated {
		defaults.Timeout = -1 // a stated timeout differs from the default even if it is as long
	}
	if hasReplicas(&p) {
		// State it either way, since applying a file without it changes nothing.
		defaults.SyncReplication = !p.SyncReplication
	}
	var usualCrossNode router.CrossNode // none, so that it too is stated either way
	if p.Protocol == router.Memcached {
		usualCrossNode = crossNode
	}

	slots := map[string][]string{}
	for _, r := range p.Slots {
		slots[r.Node] = append(slots[r.Node], fmt.Sprintf("%d-%d", r.First, r.Last))
	}
	pool := newMapping(0).changed(listenerFields(&p), listenerFields(&router.Pool{}))
	pool.set("nodes", list(0, p.Nodes, func(n router.Node) *yaml.Node { return exportNode(n, slots[n.Name]) }))
	pool.changed(settingFields(&p, &crossNode), settingFields(&defaults, &usualCrossNode))
	if len(p.Databases) > 0 {
		pool.set("databases", list(yaml.FlowStyle, p.Databases, leaf))
	}
	if len(p.Users) > 0 {
		pool.set("users", list(0, p.Users, exportUser))
	}
	if len(p.ProxyProtocol) > 0 {
		pool.set("proxy_protocol", list(yaml.FlowStyle, p.ProxyProtocol, leaf))
	}
	pool.setTLS("tls", p.TLS)
	pool.setTLS("backend_tls", p.BackendTLS)
	if rules := joinRules(&p.Placement, p.Rules); len(rules) > 0 {
		pool.set("rules", list(0, rules, exportRule))
	}
	return pool.Node
}

func exportNode(n router.Node, slots []string) *yaml.Node {
	n.Weight = n.EffectiveWeight()
	node := newMapping(yaml.FlowStyle).changed(nodeFields(&n), nodeFields(&router.Node{Weight: 1}))
	if len(n.Replicas) > 0 {
		node.set("replicas", list(yaml.FlowStyle, n.Replicas, leaf))
	}
	if len(slots) > 0 {
		node.set("slots", list(yaml.FlowStyle, slots, leaf))
	}
	return node.Node
}

// mapping is a YAML mapping that keeps its keys in the order set.
type mapping struct{ *yaml.Node }

func newMapping(style yaml.Style) mapping {
	return mapping{&yaml.Node{Kind: yaml.MappingNode, Style: style}}
}

func (m mapping) set(key string, value *yaml.Node) mapping {
	m.Content = append(m.Content, leaf(key), value)
	return m
}

// changed sets those of fields that differ from their counterpart in defaults.
func (m mapping) changed(fields, defaults []field) mapping {
	for i, f := range fields {
		if shown := f.show(); shown != defaults[i].show() {
			m.set(f.key, leaf(shown))
		}
	}
	return m
}

func (m mapping) setTLS(key string, t *router.TLS) {
	if t != nil {
		m.set(key, newMapping(0).changed(tlsFields(t), tlsFields(&router.TLS{})).Node)
	}
}

func list[T any](style yaml.Style, items []T, export func(T) *yaml.Node) *yaml.Node {
	n := &yaml.Node{Kind: yaml.SequenceNode, Style: style}
	for _, item := range items {
		n.Content = append(n.Content, export(item))
	}
	return n
}

// leaf returns a scalar, quoted if YAML would otherwise read it as something else.
func leaf[T any](v T) *yaml.Node {
	n := &yaml.Node{Kind: yaml.ScalarNode, Value: fmt.Sprint(v)}
	switch any(v).(type) {
	case int, bool:
	default:
		n.Tag = "!!str"
		if n.Value == "<<" || !strconv.CanBackquote(n.Value) {
			n.Style = yaml.DoubleQuotedStyle
		}
	}
	return n
}
