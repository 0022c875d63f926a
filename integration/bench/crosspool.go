package main

import (
	"fmt"
	"slices"
	"strconv"

	"ringproxy/integration/testbed"
)

// role is which of a cluster's proxies the clients use.
type role string

const (
	leader   role = "leader"
	follower role = "follower"
)

// manyPairs is so many more than the clients, who take pairs in turn, that no two meet on one.
const manyPairs = 2000

// crossPool is three proxies and three nodes, with the requests that cross those nodes.
type crossPool struct {
	t       testbed.T
	cluster *testbed.Cluster
	nodes   []*testbed.Server
	// homes has the server on which each key of a pair was found.
	homes map[string]*testbed.Server
	// pairs have their keys on two nodes. Transactions write these, and lists take the place of spare ones.
	pairs, spare [][2]string
}

func startCrossPool(t testbed.T, s setup) *crossPool {
	p := &crossPool{t: t, nodes: startNodes(t, testbed.Redis, usualNodes), homes: map[string]*testbed.Server{}}
	p.cluster = s.startCluster(t, p.nodes)
	p.findPairs()
	return p
}

// findPairs writes keys through a proxy, and asks the servers themselves where they went.
func (p *crossPool) findPairs() {
	const sparePairs = 2
	keys := make([]string, 3*manyPairs)
	for i := range keys {
		keys[i] = fmt.Sprintf("%d:pair", i*7919) // Twemproxy's hashes spread a plain series badly
	}
	client := p.cluster.Leader().Dial("bench")
	defer client.Close()
	client.Speaking(testbed.Redis).SetAll(keys, func(string) string { return "unwritten" })
	for _, node := range p.nodes {
		conn := node.Dial()
		for _, key := range keys {
			if conn.Do("DEL", key) == ":1\r\n" {
				p.homes[key] = node
			}
		}
		conn.Close()
	}
	var unpaired []string // all on one node
	for _, key := range keys {
		if len(unpaired) == 0 || p.homes[unpaired[0]] == p.homes[key] {
			unpaired = append(unpaired, key)
		} else {
			p.pairs, unpaired = append(p.pairs, [2]string{unpaired[0], key}), unpaired[1:]
		}
	}
	if len(p.homes) < len(keys) || len(p.pairs) < manyPairs+sparePairs {
		p.t.Fatalf("of %d keys, the servers had %d, which make only %d pairs across nodes", len(keys), len(p.homes), len(p.pairs))
	}
	p.pairs, p.spare = p.pairs[:manyPairs], p.pairs[manyPairs:]
}

// useLocks sends each proxy a transaction that only an atomic pool accepts.
func (p *crossPool) useLocks() *crossPool {
	for _, proxy := range p.cluster.Proxies {
		client, pair := proxy.Dial("bench"), p.pairs[0]
		if reply := client.Do("WATCH", pair[0], pair[1]); reply != "+OK\r\n" {
			p.t.Fatalf("the default pool is not atomic: WATCH across nodes got %q", reply)
		}
		e := transaction(pair)
		client.Exchange(string(e.request), string(e.reply))
		client.Close()
	}
	return p
}

// through gives a proxy in that role the core of the proxy under test, and moves the others to the load's.
func (p *crossPool) through(via role) rival {
	proxy := p.cluster.Leader()
	if via == follower {
		proxy = p.cluster.Others(proxy)[0]
	}
	pin(p.t, proxyCore, proxy)
	pin(p.t, loadCore, p.cluster.Others(proxy)...)
	return rival{proxy.Process, proxy.Addr("bench"), proxy.Admin}
}

// preloaded returns a plain workload whose keys have been written.
func (p *crossPool) preloaded(via role, w workload) entrant {
	e := entrant{p.through(via), w.script(testbed.Redis)}
	e.script.preload(p.t, e.addr)
	return e
}

// transaction sets both keys, and goes in one write.
func transaction(pair [2]string) exchange {
	request := testbed.RESP("MULTI")
	for _, key := range pair {
		request += testbed.RESP("SET", key, plain.value(key))
	}
	return exchange{[]byte(request + testbed.RESP("EXEC")), []byte("+OK\r\n+QUEUED\r\n+QUEUED\r\n*2\r\n+OK\r\n+OK\r\n")}
}

// transactions returns a script that writes so many pairs in turn. It deletes
// the first pair, so that expectWritten tells whether the script had an effect.
func (p *crossPool) transactions(w workload, pairs int) *script {
	for _, key := range p.pairs[0] {
		p.homes[key].Do("DEL", key)
	}
	w.pipeline = 1
	s := &script{workload: w}
	for _, pair := range p.pairs[:pairs] {
		s.cycle = append(s.cycle, transaction(pair))
	}
	return s
}

func (p *crossPool) expectWritten() {
	for _, key := range p.pairs[0] {
		if got := p.homes[key].Do("GET", key); got != testbed.Bulk(plain.value(key)) {
			p.t.Fatalf("after the transactions, the server of %s has %q", key, got)
		}
	}
}

// listMoves fills two lists on two nodes, and returns a script in which one
// client moves an element there and back. Both lists are long, so that copying
// the smaller would show. No two elements are alike, so a lost move shows too.
func (p *crossPool) listMoves(length int) *script {
	pair := p.spare[0]
	p.spare = p.spare[1:]
	for i, key := range pair {
		elements := make([]string, length)
		for j := range elements {
			elements[j] = strconv.Itoa(i*length + j)
		}
		conn := p.homes[key].Dial()
		for some := range slices.Chunk(elements, 10_000) {
			conn.Do(append([]string{"RPUSH", key}, some...)...)
		}
		conn.Exchange(testbed.RESP("LLEN", key), fmt.Sprintf(":%d\r\n", length))
		conn.Close()
	}
	moved := []byte(testbed.Bulk(strconv.Itoa(length - 1)))
	return &script{workload: workload{clients: 1, pipeline: 1}, cycle: []exchange{
		{[]byte(testbed.RESP("LMOVE", pair[0], pair[1], "RIGHT", "RIGHT")), moved},
		{[]byte(testbed.RESP("LMOVE", pair[1], pair[0], "RIGHT", "RIGHT")), moved},
	}}
}
