package across

import (
	"fmt"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

const (
	// samples is how many elements MEMORY USAGE weighs. It is exact for most values, and
	// still quick for a huge one that stays where it is.
	samples = 1024
	// elementSize stands for an element's bytes where MEMORY USAGE is denied.
	elementSize = 64

	remedy = "keep the keys on one node with `proxyctl together PREFIX` or a hash tag"
)

// survey returns the kind and size of each key, without its value. It reads b along with
// them, and returns those replies too.
func (p *planner) survey(b *batch, keys ...[]byte) ([]*parcel, []txn.Replies, error) {
	parcels, places := make([]*parcel, len(keys)), make([]struct{ kind, ttl, size Place }, len(keys))
	for i, key := range keys {
		node, at := p.Owner(key), &places[i]
		parcels[i] = &parcel{key: key, node: node}
		at.ttl, at.size, at.kind = b.add(node, "PTTL", key), askSize(b, node, key), b.add(node, "TYPE", key)
	}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return nil, nil, err
	}
	var unmeasured []*parcel
	for i, v := range parcels {
		at := places[i]
		if err := firstError(at.kind.in(replies), at.ttl.in(replies)); err != nil {
			return nil, nil, err
		}
		v.kind = string(resp.Text(at.kind.in(replies)))
		_, v.expires = ttlOf(at.ttl.in(replies))
		if v.size, _ = resp.Number(at.size.in(replies)); resp.IsError(at.size.in(replies)) {
			p.unmeasured, unmeasured = true, append(unmeasured, v)
		}
	}
	return parcels, replies, p.guessSizes(unmeasured)
}

func askSize(b *batch, node string, key []byte) Place {
	return b.add(node, "MEMORY", "USAGE", key, "SAMPLES", samples)
}

func (p *planner) guessSizes(parcels []*parcel) error {
	b, lengths := p.batch(), map[*parcel]Place{}
	for _, v := range parcels {
		if s, spellable := spellings[v.kind]; spellable {
			lengths[v] = b.add(v.node, s.length, v.key)
		} else if v.kind == "stream" {
			lengths[v] = b.add(v.node, "XLEN", v.key)
		}
	}
	replies, err := p.Read(b.steps...)
	if err != nil {
		return err
	}
	for v, at := range lengths {
		v.guessSize(at.in(replies))
	}
	return nil
}

// guessSize goes by a reply that gives the value's length.
func (v *parcel) guessSize(length []byte) {
	if v.size, _ = resp.Number(length); v.kind != "string" {
		v.size *= elementSize
	}
}

func sizeOf(parcels []*parcel) (size int) {
	for _, v := range parcels {
		size += v.size
	}
	return size
}

// bytesOf returns how much has been read, which a sample or a guess may have understated.
func bytesOf(parcels []*parcel) (size int) {
	for _, v := range parcels {
		for _, word := range v.words {
			size += len(word)
		}
	}
	return size
}

// admit refuses a command that would copy too much.
func (p *planner) admit(size int) error {
	if size <= p.MostBorrowed {
		return nil
	}
	return fmt.Errorf("'%s' would copy about %d bytes between nodes, over the limit of %d, and nothing was changed; %s",
		p.Spec.Name, size, p.MostBorrowed, remedy)
}
