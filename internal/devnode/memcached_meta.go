package devnode

import (
	"encoding/base64"
	"strconv"
	"strings"

	"ringproxy/internal/store"
)

// meta is a parsed meta command.
type meta struct {
	word  string // the key as it was sent
	key   store.Key
	order []string
	flags map[byte]string
	item  store.Item // what the flags F, T and C say
}

var (
	metaModes = map[string]string{"": "set", "S": "set", "E": "add", "R": "replace", "A": "append", "P": "prepend"}
	metaCodes = map[string]string{"STORED": "HD", "NOT_STORED": "NS", "EXISTS": "EX", "NOT_FOUND": "NF"}
)

// parseMeta refuses flags outside known, rather than ignore what they ask for.
func (s *memcachedSession) parseMeta(word string, flags []string, known string) (m meta, refusal string) {
	m = meta{word: word, key: itemKey(word), order: flags, flags: map[byte]string{}}
	for _, flag := range flags {
		if strings.IndexByte("bkqOPL"+known, flag[0]) < 0 {
			return m, "CLIENT_ERROR invalid flag"
		}
		m.flags[flag[0]] = flag[1:]
		var err error
		switch flag[0] {
		case 'b':
			var name []byte
			name, err = base64.StdEncoding.DecodeString(word)
			m.key.Name = string(name)
		case 'C':
			m.item.Version, err = strconv.ParseUint(flag[1:], 10, 64)
		case 'F':
			var n uint64
			n, err = strconv.ParseUint(flag[1:], 10, 32)
			m.item.Flags = uint32(n)
		case 'T':
			m.item.Deadline, err = s.deadline(flag[1:])
		}
		if err != nil {
			return m, badFormat
		}
	}
	if longKey(word) {
		return m, badFormat
	}
	return m, ""
}

func (m *meta) has(flag byte) bool {
	_, ok := m.flags[flag]
	return ok
}

// answer returns a reply's line: the code, and the flags that were asked for.
// The q flag hides the usual code. item is nil if there is none to describe.
func (s *memcachedSession) answer(m *meta, code, usual string, item *store.Item) string {
	if code == usual && m.has('q') {
		return ""
	}
	line := []string{code}
	for _, flag := range m.order {
		switch letter := flag[0]; {
		case letter == 'O':
			line = append(line, flag)
		case letter == 'k' && m.has('b'):
			line = append(line, "k"+m.word, "b")
		case letter == 'k':
			line = append(line, "k"+m.word)
		case item == nil:
		case letter == 'c':
			line = append(line, "c"+strconv.FormatUint(item.Version, 10))
		case letter == 'f':
			line = append(line, "f"+strconv.FormatUint(uint64(item.Flags), 10))
		case letter == 's':
			line = append(line, "s"+strconv.Itoa(len(item.Value)))
		case letter == 't' && item.Deadline == 0:
			line = append(line, "t-1")
		case letter == 't':
			line = append(line, "t"+strconv.FormatInt(max(item.Deadline-s.node.store.Now()+999, 0)/1000, 10))
		}
	}
	return strings.Join(line, " ")
}

// metaDebug describes an item, and does not count as a use of it.
func metaDebug(s *memcachedSession, words []string) string {
	m, refusal := s.parseMeta(words[1], words[2:], "")
	if refusal != "" {
		return refusal
	}
	item, found := s.node.store.Peek(m.key)
	if !found {
		return "EN"
	}
	return "ME " + m.word + " size=" + strconv.FormatInt(store.Size(m.key, item), 10)
}

func metaGet(s *memcachedSession, words []string) string {
	m, refusal := s.parseMeta(words[1], words[2:], "cfstuvT")
	if refusal != "" {
		return refusal
	}
	find := s.node.store.Get
	if m.has('u') {
		find = s.node.store.Peek
	}
	item, found := find(m.key)
	if !found {
		return s.answer(&m, "EN", "EN", nil)
	}
	if m.has('T') {
		item.Deadline = m.item.Deadline
		s.node.store.Expire(m.key, item.Deadline)
	}
	if !m.has('v') {
		return s.answer(&m, "HD", "EN", &item)
	}
	s.printf("%s\r\n%s\r\n", s.answer(&m, "VA "+strconv.Itoa(len(item.Value)), "EN", &item), item.Value)
	return ""
}

func metaSet(s *memcachedSession, words []string) string {
	m, refusal := s.parseMeta(words[1], words[3:], "cCFMT")
	if refusal != "" {
		return refusal
	}
	mode, known := metaModes[strings.ToUpper(m.flags['M'])]
	if !known {
		return "CLIENT_ERROR invalid mode for ms STORE"
	}
	outcome := s.write(mode, m.has('C'), m.key, m.item)
	if outcome == tooLarge {
		return outcome
	}
	var stored store.Item
	if outcome == "STORED" {
		stored, _ = s.node.store.Peek(m.key)
	}
	return s.answer(&m, metaCodes[outcome], "HD", &stored)
}

func metaDelete(s *memcachedSession, words []string) string {
	m, refusal := s.parseMeta(words[1], words[2:], "C")
	if refusal != "" {
		return refusal
	}
	code := "HD"
	if item, found := s.node.store.Peek(m.key); !found {
		code = "NF"
	} else if m.has('C') && item.Version != m.item.Version {
		code = "EX"
	} else {
		s.node.store.Delete(m.key)
	}
	return s.answer(&m, code, "HD", nil)
}
