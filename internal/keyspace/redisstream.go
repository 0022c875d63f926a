package keyspace

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/protocol"
)

// greatestStreamID is the id that no other can follow.
const greatestStreamID = "18446744073709551615-18446744073709551615"

// knownStreamFields are those of XINFO STREAM up to Redis 8.8 and Valkey 9.1.
var knownStreamFields = strings.Fields(`length radix-tree-keys radix-tree-nodes last-generated-id max-deleted-entry-id
	entries-added recorded-first-entry-id groups first-entry last-entry
	idmp-duration idmp-maxsize pids-tracked iids-tracked iids-added iids-duplicates`)

// stream copies a stream to a receiver that lacks it. Only RESTORE can set the
// times of consumers, so one that has any is copied in pieces only where RESTORE
// is not allowed.
func (c *redisCopy) stream(k sizedKey) error {
	inPieces := false
	if k.size >= bigKey {
		var err error
		if inPieces, err = c.suitsPieces(k.key); err != nil && !errors.Is(err, errKeyChanged) {
			return err
		}
	}
	if !inPieces {
		if err := c.whole(k); !errors.Is(err, errNoRestore) {
			return err
		}
	}
	c.Streams = append(c.Streams, k.key)
	return c.staged(k, "stream", (*stage).fillStream)
}

// suitsPieces reports whether ordinary commands can set all of a stream's state.
func (c *redisCopy) suitsPieces(key []byte) (bool, error) {
	info, err := c.read("XINFO", "STREAM", string(key))
	if err != nil {
		return false, err
	}
	if err := c.vetStream(info); errors.Is(err, ErrUnsupported) || errors.Is(err, errKeyChanged) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	groups, err := c.read("XINFO", "GROUPS", string(key))
	return !slices.ContainsFunc(groups.Items, func(group protocol.Reply) bool {
		return group.Field("consumers").Int > 0 || group.Field("pending").Int > 0
	}), err
}

// vetStream fails if XINFO STREAM shows state that no command can set on the receiver.
func (c *redisCopy) vetStream(info protocol.Reply) error {
	for pair := range slices.Chunk(info.Items, 2) {
		if name := string(pair[0].Text); !slices.Contains(knownStreamFields, name) {
			return c.needsRestore(fmt.Errorf("it has a property named %q", name))
		}
	}
	if info.Field("pids-tracked").Int > 0 || info.Field("iids-added").Int > 0 {
		return c.needsRestore(errHasIDMP)
	}
	if settings, has := idmpOf(info); has && !c.to.release.hasIDMP() {
		giver, err := c.from.settings()
		if err == nil && settings != giver.idmp {
			err = cannotCarry("%w, which server %s lacks", errHasSettings, c.to.addr)
		}
		return err
	}
	return nil
}

func idmpOf(info protocol.Reply) (settings idmpSettings, has bool) {
	duration := info.Field("idmp-duration")
	return idmpSettings{duration.Int, info.Field("idmp-maxsize").Int}, !duration.Null()
}

// needsRestore is the failure of a stream whose state only RESTORE can set. If
// RESTORE may work, the stream got that state during its copy.
func (c *redisCopy) needsRestore(state error) error {
	if obstacle := c.obstacle(); errors.Is(obstacle, errNoRestore) {
		return cannotCarry("%w, and %w", state, obstacle)
	}
	return errKeyChanged
}

// fillStream copies entries, ids, settings, groups, consumers and pending entries.
func (s *stage) fillStream() error {
	last, err := s.entries()
	if err != nil {
		return err
	}
	// Groups are read before the last id, which none of them can then be ahead of.
	groups, err := s.read("XINFO", "GROUPS", string(s.key))
	if err != nil {
		return err
	}
	if err := s.properties(last); err != nil {
		return err
	}
	for _, group := range groups.Items {
		if err := s.group(group); err != nil {
			return err
		}
	}
	return nil
}

// entries copies as many entries as there were at the start, and returns the id
// of the last, if any.
func (s *stage) entries() (last string, err error) {
	for from, left := "-", s.length; left > 0; from = "(" + last {
		size, count, err := s.nextPiece()
		if err != nil {
			return "", err
		}
		piece, err := s.read("XRANGE", string(s.key), from, "+", "COUNT", string(decimal(min(count, left))))
		if err != nil {
			return "", err
		}
		entries := make([]element, len(piece.Items))
		for i, entry := range piece.Items {
			last = string(entry.Item(0).Text)
			entries[i] = element{append([][]byte{entry.Item(0).Text}, entry.Item(1).Texts()...), reading{milliseconds: noTTL}}
		}
		if left -= int64(len(entries)); left > 0 && (len(entries) == 0 || last == greatestStreamID) {
			return "", errKeyChanged
		}
		err = s.writeRuns(entries, size, func(p *protocol.Pipeline, run []element) {
			for _, entry := range run {
				p.AddBytes("XADD", s.name, entry.words...)
			}
		})
		if err != nil {
			return "", err
		}
	}
	return last, nil
}

// properties carries over the stream's counters and settings, and creates it if
// it is empty.
func (s *stage) properties(last string) error {
	info, err := s.read("XINFO", "STREAM", string(s.key))
	if err != nil {
		return err
	}
	if info.Field("length").Int != s.length || string(info.Field("last-entry").Item(0).Text) != last {
		return errKeyChanged
	}
	if err := s.vetStream(info); err != nil {
		return err
	}
	name := string(s.name)
	words := []string{"XSETID", name, string(info.Field("last-generated-id").Text)}
	if added := info.Field("entries-added"); !added.Null() && s.to.release.atLeast(7, 0) {
		words = append(words, "ENTRIESADDED", string(decimal(added.Int)), "MAXDELETEDID", string(info.Field("max-deleted-entry-id").Text))
	}
	_, err = s.write(func(p *protocol.Pipeline) {
		if last == "" {
			p.Add("XGROUP", "CREATE", name, "ringproxy", "0", "MKSTREAM")
			p.Add("XGROUP", "DESTROY", name, "ringproxy")
		}
		p.Add(words...)
		if settings, has := idmpOf(info); has && s.to.release.hasIDMP() {
			p.Add("XCFGSET", name, "IDMP-DURATION", string(decimal(settings.duration)), "IDMP-MAXSIZE", string(decimal(settings.size)))
		}
	})
	return err
}

func (s *stage) group(info protocol.Reply) error {
	group := string(info.Field("name").Text)
	words := []string{"XGROUP", "CREATE", string(s.name), group, string(info.Field("last-delivered-id").Text)}
	if read := info.Field("entries-read"); !read.Null() && s.to.release.atLeast(7, 0) {
		words = append(words, "ENTRIESREAD", string(decimal(read.Int)))
	}
	consumers, err := s.read("XINFO", "CONSUMERS", string(s.key), group)
	if err != nil {
		return err
	}
	_, err = s.write(func(p *protocol.Pipeline) {
		p.Add(words...)
		for _, consumer := range consumers.Items {
			p.Add("XGROUP", "CREATECONSUMER", string(s.name), group, string(consumer.Field("name").Text))
		}
	})
	if err != nil {
		return err
	}
	return s.pending(group)
}

// pending copies a group's entries that are delivered and not acknowledged.
func (s *stage) pending(group string) error {
	for last, from := "", "-"; last != greatestStreamID; from = "(" + last {
		piece, err := s.read("XPENDING", string(s.key), group, from, "+", strconv.Itoa(batchKeys))
		if err != nil || len(piece.Items) == 0 {
			return err
		}
		if slices.ContainsFunc(piece.Items, func(entry protocol.Reply) bool { return entry.Item(2).Int < 0 && len(entry.Item(1).Text) == 0 }) {
			return s.needsRestore(errHasNacks)
		}
		claims, err := s.write(func(p *protocol.Pipeline) {
			for _, entry := range piece.Items {
				last = string(entry.Item(0).Text)
				p.Add("XCLAIM", string(s.name), group, string(entry.Item(1).Text), "0", last,
					"IDLE", string(decimal(entry.Item(2).Int)), "RETRYCOUNT", string(decimal(entry.Item(3).Int)), "FORCE", "JUSTID")
			}
		})
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(claims, func(claim protocol.Reply) bool { return len(claim.Items) == 0 }); i >= 0 {
			return s.unclaimed(string(piece.Items[i].Item(0).Text))
		}
	}
	return nil
}

// unclaimed explains a pending id that the copy has no entry for.
func (s *stage) unclaimed(id string) error {
	switch entry, err := s.read("XRANGE", string(s.key), id, id); {
	case err != nil:
		return err
	case len(entry.Items) > 0:
		return errKeyChanged
	}
	return s.needsRestore(fmt.Errorf("its pending entry %s has been trimmed or deleted", id))
}

// HaveGroups reports, for each key, whether it is a stream with consumer groups.
func (r *Redis) HaveGroups(database int, keys [][]byte) (have []bool, err error) {
	replies, err := r.lookAtEach(database, keys, func(p *protocol.Pipeline, i int) {
		p.AddBytes("XINFO", []byte("GROUPS"), keys[i])
	})
	for _, groups := range replies {
		have = append(have, len(groups.Items) > 0 || groups.Says("NOPERM"))
	}
	return have, err
}
