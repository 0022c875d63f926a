package protocol

import (
	"slices"

	"github.com/tidwall/redcon"
)

// Pipeline is Redis commands to be sent together. Its zero value is empty.
type Pipeline struct {
	frames []byte
	count  int
}

// Add appends a command that is given as words.
func (p *Pipeline) Add(words ...string) {
	p.frames = redcon.AppendArray(p.frames, len(words))
	for _, word := range words {
		p.frames = redcon.AppendBulkString(p.frames, word)
	}
	p.count++
}

// AddBytes appends a command: its name, a key, and further arguments.
func (p *Pipeline) AddBytes(name string, key []byte, args ...[]byte) {
	p.frames = redcon.AppendArray(p.frames, 2+len(args))
	p.frames = redcon.AppendBulkString(p.frames, name)
	p.frames = redcon.AppendBulk(p.frames, key)
	for _, arg := range args {
		p.frames = redcon.AppendBulk(p.frames, arg)
	}
	p.count++
}

// Append appends the commands of another pipeline.
func (p *Pipeline) Append(other *Pipeline) {
	p.frames = append(p.frames, other.frames...)
	p.count += other.count
}

// Grow makes room for n more bytes of commands.
func (p *Pipeline) Grow(n int) { p.frames = slices.Grow(p.frames, n) }

// Len returns the number of commands, and so of replies.
func (p *Pipeline) Len() int { return p.count }

// Bytes returns the commands as they are sent.
func (p *Pipeline) Bytes() []byte { return p.frames }
