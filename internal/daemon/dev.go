package daemon

import (
	"fmt"
	"net"
	"strconv"

	"ringproxy/internal/config"
	"ringproxy/internal/devnode"
	"ringproxy/router"
)

// DevPool is a pool of three embedded nodes, named a, b and c, and a spare.
type DevPool struct {
	router.Pool
	// Spare is the address of the node that is not in the pool.
	Spare string

	nodes []*devnode.Node
}

// StartDevPool starts the nodes of a pool that is named after its protocol.
// They listen on loopback, from firstPort up where those ports are free, and
// on any free ports if firstPort is 0.
func StartDevPool(protocol router.Protocol, listen string, firstPort int) (*DevPool, error) {
	p := &DevPool{Pool: config.NewPool(string(protocol), protocol, listen)}
	p.SetCrossNode(router.CrossNodeSplit) // the embedded nodes have no EVAL, which atomic needs
	for i, name := range []string{"a", "b", "c", ""} {
		n, err := startNode(protocol, firstPort+min(firstPort, i))
		if err != nil {
			n, err = startNode(protocol, 0)
		}
		if err != nil {
			p.Close()
			return nil, fmt.Errorf("start an embedded node: %w", err)
		}
		if p.nodes = append(p.nodes, n); name == "" {
			p.Spare = n.Addr()
		} else {
			p.Nodes = append(p.Nodes, router.Node{Name: name, Addr: n.Addr(), Weight: 1})
		}
	}
	return p, nil
}

func startNode(protocol router.Protocol, port int) (*devnode.Node, error) {
	return devnode.Start(devnode.Config{Protocol: protocol, Listen: net.JoinHostPort("127.0.0.1", strconv.Itoa(port))})
}

// Close stops the nodes.
func (p *DevPool) Close() {
	for _, n := range p.nodes {
		_ = n.Close()
	}
}
