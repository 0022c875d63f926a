package backend

import (
	"context"

	"ringproxy/internal/protocol"
)

// Do runs a Redis command. An error reply becomes a Refusal.
func (c *Conn) Do(ctx context.Context, words ...string) (protocol.Reply, error) {
	var p protocol.Pipeline
	p.Add(words...)
	replies, err := c.Run(ctx, &p)
	if err != nil {
		return protocol.Reply{}, err
	}
	return replies[0], Check(words[0], replies[0])
}

// Run sends Redis commands in one write, and returns a reply for each. Error
// replies are among them.
func (c *Conn) Run(ctx context.Context, p *protocol.Pipeline) ([]protocol.Reply, error) {
	replies := make([]protocol.Reply, p.Len())
	err := c.exchange(ctx, p.Bytes(), func() (err error) {
		for i := 0; i < len(replies) && err == nil; i++ {
			replies[i], err = protocol.ReadReply(c.in)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return replies, nil
}

// Info returns the named sections of a Redis's INFO, or else the usual ones.
// The name of those is "default".
func (c *Conn) Info(ctx context.Context, sections ...string) (protocol.Info, error) {
	if len(sections) == 0 {
		sections = []string{"default"}
	}
	var text []byte
	for _, section := range sections { // before Redis 7, INFO takes one section at most
		words := []string{"INFO", section}
		if section == "default" {
			words = words[:1]
		}
		reply, err := c.Do(ctx, words...)
		if err != nil {
			return nil, err
		} else if reply.Kind != protocol.Bulk {
			return nil, refusal("INFO", nil)
		}
		text = append(append(text, reply.Text...), '\n')
	}
	return protocol.ParseInfo(string(text)), nil
}
