package keyspace

import (
	"errors"
	"slices"
	"strconv"
	"strings"
	"time"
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
	for _, group := range groups.items {
		if err := s.group(group); err != nil {
			return err
		}
	}
	switch ttl, err := s.read("PTTL", s.key); {
	case err != nil || ttl.n == -1:
		return err
	case expired(ttl.n):
		return errStreamChanged
	default:
		return s.write(new(pipeline), expiry{key: []byte(s.key), ttl: reading{ttl.n, time.Now()}})
	}
}

// entries copies the entries, and returns the id of the last, if any.
func (s streamCopy) entries(count int64) (last string, err error) {
	for from := "-"; ; from = "(" + last {
		piece, err := s.read("XRANGE", s.key, from, "+", "COUNT", strconv.FormatInt(count, 10))
		if err != nil || len(piece.items) == 0 {
			return last, err
		}
		var p pipeline
		for _, entry := range piece.items {
			last = string(entry.item(0).text)
			p.add("XADD", []byte(s.key), append([][]byte{entry.item(0).text}, entry.item(1).texts()...)...)
		}
		if err := s.write(&p); err != nil || int64(len(piece.items)) < count {
			return last, err
		}
		count = nextCount(count, len(p.frames))
	}
}

// setID carries over the stream's counters, and creates it if it is empty.
func (s streamCopy) setID(last string) error {
	info, err := s.read("XINFO", "STREAM", s.key)
	if err != nil {
		return err
	}
	id := string(info.field("last-generated-id").text)
	if slices.Compare(streamID(id), streamID(last)) < 0 {
		return errStreamChanged
	}
	var p pipeline
	if last == "" {
		p.addWords("XGROUP", "CREATE", s.key, "ringproxy", "0", "MKSTREAM")
		p.addWords("XGROUP", "DESTROY", s.key, "ringproxy")
	}
	words := []string{"XSETID", s.key, id}
	if added := info.field("entries-added"); !added.null() && s.to.major >= 7 {
		words = append(words, "ENTRIESADDED", string(decimal(added.n)), "MAXDELETEDID", string(info.field("max-deleted-entry-id").text))
	}
	p.addWords(words...)
	return s.write(&p)
}

func streamID(id string) []uint64 {
	first, second, _ := strings.Cut(id, "-")
	ms, _ := strconv.ParseUint(first, 10, 64)
	sequence, _ := strconv.ParseUint(second, 10, 64)
	return []uint64{ms, sequence}
}

func (s streamCopy) group(info reply) error {
	name := string(info.field("name").text)
	words := []string{"XGROUP", "CREATE", s.key, name, string(info.field("last-delivered-id").text)}
	if read := info.field("entries-read"); !read.null() && s.to.major >= 7 {
		words = append(words, "ENTRIESREAD", string(decimal(read.n)))
	}
	consumers, err := s.read("XINFO", "CONSUMERS", s.key, name)
	if err != nil {
		return err
	}
	var p pipeline
	p.addWords(words...)
	for _, consumer := range consumers.items {
		p.addWords("XGROUP", "CREATECONSUMER", s.key, name, string(consumer.field("name").text))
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
		if err != nil || len(piece.items) == 0 {
			return err
		}
		var p pipeline
		for _, entry := range piece.items {
			id, consumer := string(entry.item(0).text), string(entry.item(1).text)
			p.addWords("XCLAIM", s.key, group, consumer, "0", id,
				"IDLE", string(decimal(entry.item(2).n)), "RETRYCOUNT", string(decimal(entry.item(3).n)), "FORCE", "JUSTID")
			from = "(" + id
		}
		if err := s.write(&p); err != nil {
			return err
		}
	}
}

func (s streamCopy) read(words ...string) (reply, error) {
	answer, err := s.from.try(s.database, words...)
	switch {
	case err != nil || !answer.failed():
		return answer, err
	case answer.says("WRONGTYPE") || answer.says("NOGROUP") || answer.says("ERR no such key"):
		return answer, errStreamChanged
	default:
		return answer, s.from.refusal("to read stream "+Quote([]byte(s.key)), answer)
	}
}

func (s streamCopy) write(p *pipeline, expiries ...expiry) error {
	_, err := s.to.write(s.fence, s.database, p, expiries...)
	return err
}

// HaveGroups reports, for each key, whether it is a stream with consumer groups.
func (r *Redis) HaveGroups(database int, keys [][]byte) (have []bool, err error) {
	for run := range slices.Chunk(keys, batchKeys) {
		var p pipeline
		for _, key := range run {
			p.add("XINFO", []byte("GROUPS"), key)
		}
		replies, err := r.run(database, &p)
		if err != nil {
			return nil, err
		}
		for _, groups := range replies {
			have = append(have, len(groups.items) > 0 || groups.says("NOPERM"))
		}
	}
	return have, nil
}
