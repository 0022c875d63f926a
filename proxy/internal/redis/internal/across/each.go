package across

import (
	"slices"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
)

// This file has the commands that treat each of their keys alike.

// addEach gives each node a command with its share of words, which are keys that each
// take up stride of them. Each command ends with last.
func (p *planner) addEach(b *batch, name string, words [][]byte, stride int, last ...[]byte) (places []Place) {
	var nodes []string
	shares := map[string][][]byte{}
	for item := range slices.Chunk(words, stride) {
		node := p.Owner(item[0])
		if shares[node] == nil {
			nodes = append(nodes, node)
		}
		shares[node] = append(shares[node], item...)
	}
	for _, node := range nodes {
		for some := range slices.Chunk(shares[node], mostWords) {
			places = append(places, b.add(node, name, some, last))
		}
	}
	return places
}

func (p *planner) getEach() (Plan, error) { return p.gather("MGET") }

func (p *planner) getEachDocument() (Plan, error) {
	return p.gather("JSON.MGET", p.Args[len(p.Args)-1])
}

// gather plans a read that gives one value for each key, and takes some words after them.
func (p *planner) gather(name string, last ...[]byte) (Plan, error) {
	b, keys := p.clientBatch(), p.keys()
	places := p.addEach(b, name, keys, 1, last...)
	replies, err := p.Read(b.steps...)
	if err != nil {
		return Plan{}, err
	}
	values := map[string][][]byte{}
	for _, at := range places {
		if err := firstError(at.in(replies)); err != nil {
			return Plan{}, err
		}
		node := b.steps[at.Step].Node
		values[node] = append(values[node], resp.Elements(at.in(replies))...)
	}
	reply := redcon.AppendArray(nil, len(p.places))
	for _, key := range keys {
		node := p.Owner(key)
		if len(values[node]) == 0 {
			return Plan{}, answerf("ERR node %s gave %s too few values", node, name)
		}
		reply, values[node] = append(reply, values[node][0]...), values[node][1:]
	}
	return fixed(reply), nil
}

// count adds up the replies of EXISTS or TOUCH to the command's keys.
func (p *planner) count(name string) (int, error) {
	b := p.batch()
	sum := Reply{From: p.addEach(b, name, p.keys(), 1), Merge: Sum}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return 0, err
	}
	reply := sum.Of(replies)
	n, _ := resp.Number(reply)
	return n, firstError(reply)
}

func (p *planner) countEach() (Plan, error) {
	n, err := p.count(p.Spec.Name)
	return fixed(integer(n)), err
}

func (p *planner) deleteEach() (Plan, error) {
	b := p.batch()
	places := p.addEach(b, p.Spec.Name, p.Args[1:], 1)
	return Plan{b.steps, Reply{From: places, Merge: Sum}}, nil
}

// setEach plans MSET and MSETNX.
func (p *planner) setEach() (Plan, error) {
	if len(p.Args)%2 == 0 {
		return Plan{}, p.malformed()
	}
	reply := redcon.AppendOK(nil)
	if p.Spec.Name == "msetnx" {
		if n, err := p.count("EXISTS"); err != nil || n > 0 {
			return fixed(integer(0)), err
		}
		reply = integer(1)
	}
	b := p.batch()
	p.addEach(b, "MSET", p.Args[1:], 2)
	return Plan{b.steps, Reply{Fixed: reply}}, nil
}

// setEachExpiring plans MSETEX, whose options SET has on every release.
func (p *planner) setEachExpiring() (Plan, error) {
	options := p.Args[p.places[len(p.places)-1]+2:]
	if err := p.rehearse(p.Owner(p.key(0)), slices.Concat([][]byte{p.Args[0], []byte("1"), nil, nil}, options)); err != nil {
		return Plan{}, err
	}
	is := func(word string) func([]byte) bool { return func(arg []byte) bool { return resp.Is(arg, word) } }
	has := func(word string) bool { return slices.ContainsFunc(options, is(word)) }
	if has("nx") || has("xx") {
		if n, err := p.count("EXISTS"); err != nil || has("nx") && n > 0 || has("xx") && n < len(p.places) {
			return fixed(integer(0)), err
		}
	}
	// XX stays with KEEPTTL, or a key that expires meanwhile would come back for ever.
	kept := slices.DeleteFunc(slices.Clone(options), is("nx"))
	if !has("keepttl") {
		kept = slices.DeleteFunc(kept, is("xx"))
	}
	b := p.batch()
	for _, place := range p.places {
		b.add(p.Owner(p.Args[place]), "SET", p.Args[place:place+2], kept)
	}
	return Plan{b.steps, Reply{Fixed: integer(1)}}, nil
}
