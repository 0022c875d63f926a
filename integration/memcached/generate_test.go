package memcached_test

import (
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"strings"
)

// tokenMark stands in a request for the CAS token that its receiver gave last.
const tokenMark = "<token>"

// generator makes random requests, a few of them wrong. It leaves out what
// docs/memcached.md lists as differences, and replies that depend on the time.
type generator struct {
	*rand.Rand
	// careful leaves out wrong and untidy requests, on which releases disagree.
	careful bool
}

// tidy returns good, or for a generator that is not careful any of the choices.
func (g generator) tidy(good string, others ...string) string {
	if g.careful {
		return good
	}
	return pick(g, append(others, good)...)
}

// errs reports whether to make a rare mistake.
func (g generator) errs() bool { return g.rarely() && !g.careful }

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) rarely() bool { return g.IntN(25) == 0 }

func (g generator) key() string { return pick(g, g.counter(), g.item(), g.item()) }

// counter returns a key for arithmetic, which no other meta command gets.
// memcached changes a number in place unless the item is in use, and what
// happens to its padding and its stale and lease marks depends on that.
func (g generator) counter() string { return pick(g, "count1", "count2", "count3") }

func isCounter(key string) bool { return strings.HasPrefix(key, "count") }

func (g generator) item() string {
	return pick(g, "a", "b", "c", "user:1", "user:2", "é\t", g.tidy("reply", "noreply"), "END", longKey[1:])
}

// value's numbers are too far from a power of ten to lose a digit and be padded.
func (g generator) value() string {
	if g.rarely() {
		return strings.Repeat("v", g.IntN(40000))
	}
	return pick(g, "", "5000", "5000", "55555", "text", "x\r\nEND\r\n", "\x80\x00\n")
}

func (g generator) expiry() string {
	return pick(g, "0", "0", "0", "1000", g.tidy("1000", "+1000"), "-1")
}

// often returns good, or rarely a word that is no number.
func (g generator) often(good string) string {
	if g.errs() {
		return pick(g, "x", "1x", "--1", "99999999999999999999999")
	}
	return good
}

// line joins words as a careless client might.
func (g generator) line(words ...string) string {
	line := strings.Join(words, " ")
	if g.errs() {
		return pick(g, "", " ") + strings.ReplaceAll(line, " ", "  ") + pick(g, "\n", " \r\n")
	}
	return line + "\r\n"
}

// write is line for a command that takes noreply.
func (g generator) write(words ...string) string {
	return g.line(append(words, pick(g, nil, nil, []string{"noreply"})...)...)
}

// text returns a classic command, whose token is that of casKey.
func (g generator) text(casKey string) string {
	value := g.value()
	header := []string{pick(g, "0", "5", "4294967295"), g.expiry(), fmt.Sprint(len(value))}
	switch g.IntN(16) {
	case 0, 1, 2, 3, 4:
		return g.write(append([]string{pick(g, "set", "set", "add", "replace", "append", "prepend"), g.key()}, header...)...) + value + "\r\n"
	case 5:
		return g.write(append(append([]string{"cas", casKey}, header...), pick(g, tokenMark, tokenMark, "0"))...) + value + "\r\n"
	case 6, 7, 8, 9, 10:
		words := pick(g, []string{"get"}, []string{"gets"}, []string{"gat", g.often("1000")}, []string{"gats", "0"})
		count := pick(g, 0, 1, 1, 1, 2, 3, 6)
		if g.careful {
			count = max(count, 1)
		}
		for range count {
			words = append(words, g.key())
		}
		return g.line(words...)
	case 11:
		return g.write(append([]string{"delete", g.key()}, pick(g, nil, nil, []string{"0"}, []string{g.tidy("0", "5")})...)...)
	case 12, 13:
		return g.write(pick(g, "incr", "decr"), g.counter(), g.often(pick(g, "0", "1", g.tidy("7", "+7"))))
	case 14:
		return g.write("touch", g.key(), g.often(g.expiry()))
	}
	if g.rarely() {
		return g.write("flush_all")
	}
	return g.tidy("nope", "", "GET a", "set a", "incr a", "touch", "delete", "delete a b c d", "verbosity", "verbosity 0",
		"verbosity x", "stats nope", "flush_all x", "flush_all 1 2 3", "delete "+longKey, "set a 0 0 -1", "set a 0 0 1\r\nxyz") + "\r\n"
}

// meta returns a meta command, whose token is that of casKey.
func (g generator) meta(casKey string) string {
	command, key, value := pick(g, "mg", "mg", "mg", "ms", "ms", "md", "ma"), g.item(), g.value()
	if command == "ma" {
		key = g.counter()
	}
	options := map[string][]string{
		"mg": {"v", "v", "c", "f", "s", "u", "q", "T" + g.often("1000"), "N" + g.often("1000"), "R2000"},
		"ms": {"c", "q", "I", "F" + g.often("7"), "T" + g.often(g.expiry()), "M" + pick(g, "S", "E", "A", "P", "R", g.tidy("S", "x"))},
		"md": {"q", "I", "T1000"},
		"ma": {"v", "c", pick(g, "q", "N1000"), "J" + g.often("5000"), "D" + g.often("3"), "M" + pick(g, "I", "D", "-", g.tidy("I", "x"))},
	}[command]
	options = append(options, "k", "O"+pick(g, "", "1", "opaque"), g.tidy("Phint", "Lhint"))
	if g.errs() {
		options = append(options, "z", "Mxx")
	}
	var flags []string
	if command != "mg" && isCounter(key) == isCounter(casKey) && g.IntN(3) == 0 {
		key, flags = casKey, []string{"C" + tokenMark}
	}
	if len(key) < 100 && g.IntN(4) == 0 {
		key, flags = base64.StdEncoding.EncodeToString([]byte(key)), append(flags, "b")
	}
	// memcached reports the last of several faults, so one is all that a line gets.
	for _, i := range g.Perm(len(options))[:g.IntN(5)] {
		if flags = append(flags, options[i]); strings.ContainsAny(options[i], "xz") || len(options[i]) > 20 || strings.Contains(options[i], "--") {
			break
		}
	}
	if command == "ms" {
		return g.line(append([]string{command, key, fmt.Sprint(len(value))}, flags...)...) + value + "\r\n"
	}
	if g.errs() {
		return pick(g, "mg", "ms", "ms a", "md", "ma", "me", "me none", "mx a", "mg "+longKey, "mg Y b", "md Y b",
			"mg a O"+longKey, "mg a"+strings.Repeat(" v", 18), "md a"+strings.Repeat(" v", 18), "ms a 1\r\nxyz") + "\r\n"
	}
	return g.line(append([]string{command, key}, flags...)...)
}

// packet returns a binary request. Its cas is 1 if it is to carry casKey's token.
func (g generator) packet(casKey string) packet {
	p := packet{Opaque: g.Uint32(), Key: pick(g, g.key(), g.key(), "with space\r\n\x00")}
	expiry := string(binary.BigEndian.AppendUint32(nil, pick[uint32](g, 0, 1000)))
	switch g.IntN(12) {
	case 0, 1, 2:
		p.Opcode = pick[byte](g, 0x00, 0x09, 0x0c, 0x0d) // get and getk
		return p
	case 3:
		p.Opcode, p.Extras = pick[byte](g, 0x1c, 0x1d, 0x1e, 0x23, 0x24), expiry // touch, gat and gatk
		return p
	case 4, 5, 6:
		p.Opcode = pick[byte](g, 0x01, 0x02, 0x03, 0x11, 0x12, 0x13) // set, add and replace
		p.Extras, p.Value = pick(g, "\x00\x00\x00\x00", "flag")+expiry, g.value()
	case 7:
		p.Opcode, p.Value = pick[byte](g, 0x0e, 0x0f, 0x19, 0x1a), g.value() // append and prepend
	case 8:
		p.Opcode = pick[byte](g, 0x04, 0x14) // delete
	case 9, 10:
		p.Opcode, p.Key = pick[byte](g, 0x05, 0x06, 0x15, 0x16), g.counter() // incr and decr
		p.Extras = "\x00\x00\x00\x00\x00\x00\x00\x03" + "\x00\x00\x00\x00\x00\x00\x13\x88" + pick(g, expiry, "\xff\xff\xff\xff")
	default:
		if g.rarely() {
			return packet{Opcode: pick[byte](g, 0x08, 0x18), Opaque: p.Opaque} // flush
		}
		return pick(g, packet{Opcode: opNoop}, packet{Opcode: 0x55}, packet{Opcode: opStat, Key: "nope"})
	}
	if isCounter(p.Key) == isCounter(casKey) && g.IntN(3) == 0 {
		p.Key, p.CAS = casKey, 1
	}
	return p
}
