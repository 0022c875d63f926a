package testbed

import (
	"fmt"
	"strings"

	"gopkg.in/yaml.v3"

	"ringproxy/router"
)

// Topology joins pools into the text of a topology file. Top-level keys such
// as limits can be appended to it.
func Topology(pools ...string) string {
	return "pools:\n" + strings.Join(pools, "")
}

// Pool returns the YAML of a pool that listens on a free port, with nodes
// named a, b, c and so on. Each setting is a line such as "timeout: 200ms".
func Pool(t T, name string, servers []*Server, settings ...string) string {
	t.Helper()
	return PoolAt(FreeAddr(t), name, servers[0].Protocol, Addrs(servers), settings...)
}

// PoolAt is Pool with the addresses given.
func PoolAt(listen, name string, protocol router.Protocol, nodes []string, settings ...string) string {
	var text strings.Builder
	fmt.Fprintf(&text, "  %s:\n    protocol: %s\n    listen: %q\n    nodes:\n", name, protocol, listen)
	for i, addr := range nodes {
		fmt.Fprintf(&text, "      - {name: %s, addr: %q}\n", NodeName(i), addr)
	}
	for _, setting := range settings {
		fmt.Fprintf(&text, "    %s\n", setting)
	}
	return text.String()
}

// NodeName returns the name that Pool gives its node number i, counting from 0.
func NodeName(i int) string {
	const letters = "abcdefghijklmnopqrstuvwxyz"
	if i < len(letters) {
		return letters[i : i+1]
	}
	return fmt.Sprint("n", i)
}

// Addrs returns the servers' addresses.
func Addrs(servers []*Server) []string {
	addrs := make([]string, len(servers))
	for i, s := range servers {
		addrs[i] = s.Addr
	}
	return addrs
}

// Nodes returns nodes of weight 1 with the names that Pool gives them, for a test
// that writes a router.Pool itself.
func Nodes(addrs []string) (nodes []router.Node) {
	for i, addr := range addrs {
		nodes = append(nodes, router.Node{Name: NodeName(i), Addr: addr, Weight: 1})
	}
	return nodes
}

// LoginPool returns a pool with no nodes, whose settings log in to a server.
func LoginPool(server *Server, user, password string) *router.Pool {
	return &router.Pool{Name: "p", Protocol: server.Protocol,
		Settings: router.Settings{BackendUser: user, BackendPassword: password, Timeout: Patience}}
}

// listenAddrs maps each pool to its address, in either format of topology file.
func listenAddrs(t T, topology string) map[string]string {
	t.Helper()
	var file map[string]map[string]any
	Must(t, yaml.Unmarshal([]byte(topology), &file))
	addrs := map[string]string{}
	for name, pool := range file["pools"] {
		addrs[name], _ = pool.(map[string]any)["listen"].(string)
	}
	for name, nutcrackerPool := range file {
		if listen, ok := nutcrackerPool["listen"].(string); ok {
			addrs[name] = listen
		}
	}
	return addrs
}
