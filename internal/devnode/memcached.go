package devnode

import (
	"errors"
	"io"
	"net/url"
	"os"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/store"
)

const (
	// memcachedVersion is the release whose commands the node follows.
	memcachedVersion = "1.6.18"

	maxKey         = 250
	maxItem        = 1 << 20
	maxCommandLine = 16 << 20 // a get may name many keys
	longestTTL     = 30 * 24 * 60 * 60

	badFormat  = "CLIENT_ERROR bad command line format"
	notNumeric = "CLIENT_ERROR cannot increment or decrement non-numeric value"
	tooLarge   = "SERVER_ERROR object too large for cache"
)

type memcachedSession struct {
	*client
	// data is the current command's value, unless that was oversized.
	data      []byte
	oversized bool
}

// memcachedCommand is a row of the command table. run returns the last line
// of the reply, if there is one.
type memcachedCommand struct {
	least, most int  // words, without noreply
	noreply     bool // it takes that option
	sizeAt      int  // the word that has the value's length, if any
	run         func(s *memcachedSession, words []string) string
}

var memcachedCommands = map[string]memcachedCommand{
	"get": {2, maxArguments, false, 0, retrieve}, "gets": {2, maxArguments, false, 0, retrieve},
	"gat": {3, maxArguments, false, 0, retrieve}, "gats": {3, maxArguments, false, 0, retrieve},
	"set": {5, 5, true, 4, storage}, "add": {5, 5, true, 4, storage}, "replace": {5, 5, true, 4, storage},
	"append": {5, 5, true, 4, storage}, "prepend": {5, 5, true, 4, storage}, "cas": {6, 6, true, 4, storage},
	"delete": {2, 3, true, 0, deleteItem}, "touch": {3, 3, true, 0, touch},
	"incr": {3, 3, true, 0, arithmetic}, "decr": {3, 3, true, 0, arithmetic},
	"me": {2, 4, false, 0, metaDebug},
	"mg": {2, 20, false, 0, metaGet}, "ms": {3, 20, false, 2, metaSet}, "md": {2, 20, false, 0, metaDelete},
	"mn": {1, 1, false, 0, constant("MN")}, "version": {1, 1, false, 0, constant("VERSION " + memcachedVersion)},
	"verbosity": {2, 2, true, 0, constant("OK")}, "flush_all": {1, 2, true, 0, flushAll},
	"stats": {1, 2, false, 0, stats}, "lru_crawler": {3, 3, false, 0, metadump},
}

func (s *memcachedSession) next() error {
	if first, err := s.in.Peek(1); err == nil && first[0] == requestMagic {
		return s.nextBinary()
	}
	line, err := s.line(maxCommandLine)
	if errors.Is(err, errLongLine) {
		s.reply("CLIENT_ERROR line is too long")
	}
	if err != nil || line == "quit" || strings.HasPrefix(line, "POST ") {
		return io.EOF
	}
	words := strings.FieldsFunc(line, func(r rune) bool { return r == ' ' })
	if len(words) == 0 {
		words = []string{""}
	}
	command, known := memcachedCommands[words[0]]
	silent := command.noreply && len(words) > command.least && words[len(words)-1] == "noreply"
	if silent {
		words = words[:len(words)-1]
	}
	if !known || len(words) < command.least || len(words) > command.most {
		s.reply("ERROR")
		return nil
	}
	var last string
	if command.sizeAt != 0 {
		last, err = s.readValue(words[command.sizeAt])
	}
	if last == "" && err == nil {
		err = s.exclusively(func() { last = command.run(s, words) })
	}
	if s.data = nil; last != "" && !silent {
		s.reply(last)
	}
	return err
}

func (s *memcachedSession) end() {}

func (s *memcachedSession) readValue(length string) (refusal string, err error) {
	size, err := strconv.ParseUint(length, 10, 31)
	if err != nil {
		return badFormat, nil // the client is told, and may go on
	}
	if s.oversized = size > maxItem; s.oversized {
		_, err = s.in.Discard(int(size) + 2)
		return "", err
	}
	var ended bool
	if s.data, ended, err = s.block(int(size)); err == nil && !ended {
		return "CLIENT_ERROR bad data chunk", nil
	}
	return "", err
}

func (s *memcachedSession) reply(line string) { s.out = append(append(s.out, line...), "\r\n"...) }

// deadline reads an expiry time: none, seconds from now, or a Unix time.
func (s *memcachedSession) deadline(word string) (int64, error) {
	seconds, err := strconv.ParseInt(word, 10, 32)
	return s.deadlineIn(seconds), err
}

func (s *memcachedSession) deadlineIn(seconds int64) int64 {
	switch {
	case seconds < 0:
		return 1
	case seconds == 0 || seconds > longestTTL:
		return seconds * 1000
	}
	return s.node.store.Now() + seconds*1000
}

func longKey(name string) bool { return len(name) > maxKey }

// itemKey copies the name, so that an item does not keep its command line.
func itemKey(name string) store.Key { return store.Key{Name: strings.Clone(name)} }

func constant(line string) func(*memcachedSession, []string) string {
	return func(*memcachedSession, []string) string { return line }
}

func retrieve(s *memcachedSession, words []string) string {
	names, touching := words[1:], strings.HasPrefix(words[0], "gat")
	deadline, err := s.deadline(words[1])
	if touching {
		names = names[1:]
	}
	if touching && err != nil || slices.ContainsFunc(names, longKey) {
		return badFormat
	}
	for _, name := range names {
		key := store.Key{Name: name}
		item, found := s.node.store.Get(key)
		if !found {
			continue
		} else if len(s.out) > maxRequest {
			return "SERVER_ERROR out of memory writing get response"
		}
		if touching {
			s.node.store.Expire(key, deadline)
		}
		s.printf("VALUE %s %d %d", name, item.Flags, len(item.Value))
		if strings.HasSuffix(words[0], "s") {
			s.printf(" %d", item.Version)
		}
		s.printf("\r\n%s\r\n", item.Value)
	}
	return "END"
}

func storage(s *memcachedSession, words []string) string {
	flags, flagsErr := strconv.ParseUint(words[2], 10, 32)
	deadline, err := s.deadline(words[3])
	var version uint64
	if words[0] == "cas" && err == nil {
		version, err = strconv.ParseUint(words[5], 10, 64)
	}
	if flagsErr != nil || err != nil || longKey(words[1]) {
		return badFormat
	}
	return s.write(words[0], words[0] == "cas", itemKey(words[1]), store.Item{Flags: uint32(flags), Deadline: deadline, Version: version})
}

// write stores the command's value in the manner of the storage command mode.
// With compare, the item there must have item's Version.
func (s *memcachedSession) write(mode string, compare bool, key store.Key, item store.Item) string {
	old, found := s.node.store.Peek(key)
	item.Value = s.data
	switch {
	case s.oversized:
	case compare && !found:
		return "NOT_FOUND"
	case compare && old.Version != item.Version:
		return "EXISTS"
	case mode != "set" && found == (mode == "add"):
		return "NOT_STORED"
	case mode == "append":
		item = old
		item.Value = slices.Concat(old.Value, s.data)
	case mode == "prepend":
		item = old
		item.Value = slices.Concat(s.data, old.Value)
	}
	if s.oversized || len(item.Value) > maxItem || s.node.store.Set(key, item) != nil {
		if mode == "set" { // the old value must not outlive its replacement
			s.node.store.Delete(key)
		}
		return tooLarge
	}
	return "STORED"
}

func deleteItem(s *memcachedSession, words []string) string {
	if longKey(words[1]) || len(words) == 3 && words[2] != "0" {
		return badFormat
	} else if !s.node.store.Delete(store.Key{Name: words[1]}) {
		return "NOT_FOUND"
	}
	return "DELETED"
}

func touch(s *memcachedSession, words []string) string {
	deadline, err := s.deadline(words[2])
	if err != nil || longKey(words[1]) {
		return badFormat
	} else if !s.node.store.Expire(store.Key{Name: words[1]}, deadline) {
		return "NOT_FOUND"
	}
	return "TOUCHED"
}

func arithmetic(s *memcachedSession, words []string) string {
	by, err := strconv.ParseUint(words[2], 10, 64)
	if err != nil {
		return "CLIENT_ERROR invalid numeric delta argument"
	}
	key := store.Key{Name: words[1]}
	item, found := s.node.store.Peek(key)
	if !found {
		return "NOT_FOUND"
	}
	n, err := strconv.ParseUint(strings.TrimRight(string(item.Value), " "), 10, 64)
	if err != nil {
		return notNumeric
	}
	if words[0] == "incr" {
		n += by
	} else {
		n -= min(n, by)
	}
	if item.Value = strconv.AppendUint(nil, n, 10); s.node.store.Set(key, item) != nil {
		return tooLarge
	}
	return string(item.Value)
}

func flushAll(s *memcachedSession, words []string) string {
	if len(words) > 1 && words[1] != "0" {
		return "CLIENT_ERROR the embedded node cannot delay a flush"
	}
	s.node.store.Flush(func(int) bool { return true })
	return "OK"
}

func stats(s *memcachedSession, words []string) string {
	n, totals := s.node, s.node.store.Stats()
	if len(words) > 1 {
		if words[1] != "settings" {
			return "ERROR"
		}
		s.printf("STAT maxbytes %d\r\nSTAT item_size_max %d\r\nSTAT cas_enabled yes\r\n", totals.Limit, maxItem)
		return "END"
	}
	now := n.store.Now() / 1000 // which less the uptime is the same every time, as on memcached
	s.printf("STAT pid %d\r\nSTAT uptime %d\r\nSTAT time %d\r\nSTAT version %s\r\nSTAT curr_connections %d\r\n",
		os.Getpid(), max(now-n.started.Unix(), 0), now, memcachedVersion, len(n.clients))
	s.printf("STAT get_hits %d\r\nSTAT get_misses %d\r\nSTAT limit_maxbytes %d\r\nSTAT bytes %d\r\nSTAT curr_items %d\r\nSTAT evictions %d\r\n",
		totals.Hits, totals.Misses, totals.Limit, totals.Bytes, totals.Items, totals.Evicted)
	return "END"
}

func metadump(s *memcachedSession, words []string) string {
	if words[1] != "metadump" || words[2] != "all" && words[2] != "hash" {
		return "ERROR"
	}
	s.node.store.Scan(0, s.node.store.Len(0), func(key store.Key, item store.Item) {
		expiry := int64(-1)
		if item.Deadline != 0 {
			expiry = item.Deadline / 1000
		}
		name := strings.ReplaceAll(url.QueryEscape(key.Name), "+", "%20")
		s.printf("key=%s exp=%d cas=%d size=%d\n", name, expiry, item.Version, store.Size(key, item))
	})
	return "END"
}
