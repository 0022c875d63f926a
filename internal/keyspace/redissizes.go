package keyspace

import (
	"slices"

	"ringproxy/internal/protocol"
)

const (
	// sizeSamples is how many of a collection's elements MEMORY USAGE looks at.
	// Its default of 5 misjudges uneven ones, and all could block for seconds.
	sizeSamples = "512"
	// Where MEMORY is denied, an element is taken for guessedElement bytes, and
	// a key other than a string for at least guessedCollection.
	guessedElement    = 256
	guessedCollection = 64 << 10
)

var lengthCommands = map[string]string{
	String: "STRLEN", "list": "LLEN", "set": "SCARD", "zset": "ZCARD", "hash": "HLEN", "stream": "XLEN",
}

// Sizes implements Server.
func (r *Redis) Sizes(database int, keys [][]byte) ([]int64, error) {
	usage, samples, count := []byte("USAGE"), []byte("SAMPLES"), []byte(sizeSamples)
	replies, err := r.lookAtEach(database, keys, func(p *protocol.Pipeline, i int) {
		p.AddBytes("MEMORY", usage, keys[i], samples, count)
	})
	if err != nil {
		return nil, err
	}
	sizes := make([]int64, len(keys))
	for i, answer := range replies {
		if sizes[i] = max(answer.Int, 0); answer.Failed() {
			sizes[i] = UnknownSize
		}
	}
	return sizes, nil
}

// shortCommand is about the bytes of a command of two words, less its key.
const shortCommand = 32

// lookAtEach returns the short reply to the one command that ask adds for each
// key, in as many round trips as the server's free memory calls for.
func (r *Redis) lookAtEach(database int, keys [][]byte, ask func(p *protocol.Pipeline, i int)) (replies []protocol.Reply, err error) {
	for len(keys) > 0 {
		budget, err := r.budget()
		if err != nil {
			return nil, err
		}
		var p protocol.Pipeline
		run := takeRun(&keys, budget, 2*batchKeys, argumentWeight)
		p.Grow(len(run) * (len(run[0]) + 2*shortCommand))
		for i := range run {
			ask(&p, len(replies)+i)
		}
		some, err := r.look(database, &p)
		if err != nil {
			return nil, err
		}
		if replies == nil {
			replies = some
		} else {
			replies = append(replies, some...)
		}
	}
	return replies, nil
}

// kinds returns each key's TYPE, which is "none" for one that does not exist.
func (r *Redis) kinds(database int, keys [][]byte) ([]string, error) {
	replies, err := r.lookAtEach(database, keys, func(p *protocol.Pipeline, i int) { p.AddBytes("TYPE", keys[i]) })
	kinds := make([]string, len(replies))
	for i, answer := range replies {
		if answer.Failed() {
			return nil, keyError(keys[i], r.refusal("TYPE", answer))
		}
		kinds[i] = string(answer.Text)
	}
	return kinds, err
}

// guessSizes returns sizes with a guess, from the key's length, for each that is
// UnknownSize. The guess for a string is exact: the key's and the value's bytes.
func (r *Redis) guessSizes(database int, keys [][]byte, sizes []int64) ([]int64, error) {
	if !slices.Contains(sizes, UnknownSize) {
		return sizes, nil
	}
	kinds, err := r.kinds(database, keys)
	if err != nil {
		return nil, err
	}
	lengths, err := r.lookAtEach(database, keys, func(p *protocol.Pipeline, i int) {
		if command := lengthCommands[kinds[i]]; command != "" {
			p.AddBytes(command, keys[i])
		} else {
			p.Add("PING") // keeps the replies in step with the keys
		}
	})
	if err != nil {
		return nil, err
	}
	sizes = slices.Clone(sizes)
	for i, length := range lengths {
		switch {
		case sizes[i] != UnknownSize:
		case kinds[i] == "none":
			sizes[i] = 0
		case kinds[i] == String && !length.Failed():
			sizes[i] = max(int64(len(keys[i]))+length.Int, 1)
		default:
			sizes[i] = max(length.Int*guessedElement, guessedCollection)
		}
	}
	return sizes, nil
}
