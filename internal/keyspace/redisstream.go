package keyspace

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/protocol"
)

// errStreamChanged means that a stream was deleted or replaced under its copy.
var errStreamChanged = errors.New("the stream has changed")

// streamCopy copies one stream with ordinary commands.
type streamCopy struct {
	*redisCopy
	key string
}

// stream copies a stream's entries, ids, groups, consumers and pending entries
// to a receiver that does not have the key.
func (c *redisCopy) stream(key []byte, count int64) error {
	s := streamCopy{c, string(key)}
	c.Streams = append(c.Streams, key)
	err := s.copy(count)
	if errors.Is(err, errStreamChanged) {
		_, err = c.to.Delete(c.fence, c.database, [][]byte{key})
	} else if err == nil {
		c.Added++
	}
	return err
}

func (s streamCopy) copy(count int64) error {
	last, err := s.entries(count)
	if err != nil {
		return err
	}
	// Groups come before the last id, which none of them can then be ahead of.
	groups, err := s.read("XINFO", "GROUPS", s.key)
	if err != nil {
		return err
	}
	if err := s.setID(last); err != nil {
		return err
	}
	for _, group := range groups.Items {
		if err := s.group(group); err != nil {
			return err
		}
	}
	switch ttl, err := s.read("PTTL", s.key); {
	case err != nil || ttl.Int == -1:
		return err
	case expired(ttl.Int):
		return errStreamChanged
	default:
		return s.write(new(protocol.Pipeline), expiry{key: []byte(s.key), ttl: reading{ttl.Int, time.Now()}})
	}
}

// entries copies the entries, and returns the id of the last, if any.
func (s streamCopy) entries(count int64) (last string, err error) {
	for from := "-"; ; from = "(" + last {
		piece, err := s.read("XRANGE", s.key, from, "+", "COUNT", strconv.FormatInt(count, 10))
		if err != nil || len(piece.Items) == 0 {
			return last, err
		}
		var p protocol.Pipeline
		for _, entry := range piece.Items {
			last = string(entry.Item(0).Text)
			p.AddBytes("XADD", []byte(s.key), append([][]byte{entry.Item(0).Text}, entry.Item(1).Texts()...)...)
		}
		if err := s.write(&p); err != nil || int64(len(piece.Items)) < count {
			return last, err
		}
		count = nextCount(count, len(p.Bytes()))
	}
}

// setID carries over the stream's counters, and creates it if it is empty.
func (s streamCopy) setID(last string) error {
	info, err := s.read("XINFO", "STREAM", s.key)
	if err != nil {
		return err
	}
	id := string(info.Field("last-generated-id").Text)
	if slices.Compare(streamID(id), streamID(last)) < 0 {
		return errStreamChanged
	}
	var p protocol.Pipeline
	if last == "" {
		p.Add("XGROUP", "CREATE", s.key, "ringproxy", "0", "MKSTREAM")
		p.Add("XGROUP", "DESTROY", s.key, "ringproxy")
	}
	words := []string{"XSETID", s.key, id}
	if added := info.Field("entries-added"); !added.Null() && s.to.major >= 7 {
		words = append(words, "ENTRIESADDED", string(decimal(added.Int)), "MAXDELETEDID", string(info.Field("max-deleted-entry-id").Text))
	}
	p.Add(words...)
	return s.write(&p)
}

func streamID(id string) []uint64 {
	first, second, _ := strings.Cut(id, "-")
	ms, _ := strconv.ParseUint(first, 10, 64)
	sequence, _ := strconv.ParseUint(second, 10, 64)
	return []uint64{ms, sequence}
}

func (s streamCopy) group(info protocol.Reply) error {
	name := string(info.Field("name").Text)
	words := []string{"XGROUP", "CREATE", s.key, name, string(info.Field("last-delivered-id").Text)}
	if read := info.Field("entries-read"); !read.Null() && s.to.major >= 7 {
		words = append(words, "ENTRIESREAD", string(decimal(read.Int)))
	}
	consumers, err := s.read("XINFO", "CONSUMERS", s.key, name)
	if err != nil {
		return err
	}
	var p protocol.Pipeline
	p.Add(words...)
	for _, consumer := range consumers.Items {
		p.Add("XGROUP", "CREATECONSUMER", s.key, name, string(consumer.Field("name").Text))
	}
	if err := s.write(&p); err != nil {
		return err
	}
	return s.pending(name)
}

// pending copies a group's entries that are delivered and not acknowledged.
func (s streamCopy) pending(group string) error {
	for from := "-"; ; {
		piece, err := s.read("XPENDING", s.key, group, from, "+", strconv.Itoa(batchKeys))
		if err != nil || len(piece.Items) == 0 {
			return err
		}
		var p protocol.Pipeline
		for _, entry := range piece.Items {
			id, consumer := string(entry.Item(0).Text), string(entry.Item(1).Text)
			p.Add("XCLAIM", s.key, group, consumer, "0", id,
				"IDLE", string(decimal(entry.Item(2).Int)), "RETRYCOUNT", string(decimal(entry.Item(3).Int)), "FORCE", "JUSTID")
			from = "(" + id
		}
		if err := s.write(&p); err != nil {
			return err
		}
	}
}

func (s streamCopy) read(words ...string) (protocol.Reply, error) {
	answer, err := s.from.try(s.database, words...)
	switch {
	case err != nil || !answer.Failed():
		return answer, err
	case answer.Says("WRONGTYPE") || answer.Says("NOGROUP") || answer.Says("ERR no such key"):
		return answer, errStreamChanged
	default:
		return answer, s.from.refusal("to read stream "+Quote([]byte(s.key)), answer)
	}
}

func (s streamCopy) write(p *protocol.Pipeline, expiries ...expiry) error {
	_, err := s.to.write(s.fence, s.database, p, expiries...)
	return err
}

// HaveGroups reports, for each key, whether it is a stream with consumer groups.
func (r *Redis) HaveGroups(database int, keys [][]byte) (have []bool, err error) {
	for run := range slices.Chunk(keys, batchKeys) {
		var p protocol.Pipeline
		for _, key := range run {
			p.AddBytes("XINFO", []byte("GROUPS"), key)
		}
		replies, err := r.run(database, &p)
		if err != nil {
			return nil, err
		}
		for _, groups := range replies {
			have = append(have, len(groups.Items) > 0 || groups.Says("NOPERM"))
		}
	}
	return have, nil
}
