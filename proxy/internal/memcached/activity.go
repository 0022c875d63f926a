package memcached

import (
	"bytes"
	"slices"
	"strings"

	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// This file tells the worker what it needs to count a request.

// textVerbs has the verb of each text command.
var textVerbs = func() map[string]wire.Verb {
	verbs := make(map[string]wire.Verb)
	for name := range strings.FieldsSeq(`get gets gat gats set add replace append prepend cas delete incr decr touch
		mg ms md ma me mn flush_all stats verbosity version quit`) {
		verbs[name] = wire.VerbOf(name)
	}
	return verbs
}()

var verbGet, verbGets, verbSet, verbLogin = wire.VerbOf("get"), wire.VerbOf("gets"), wire.VerbOf("set"), wire.VerbOf("auth")

// binaryVerbs counts each opcode under the name of its text command.
var binaryVerbs = func() (verbs [256]wire.Verb) {
	for name, opcodes := range map[string][]byte{
		"get": {opGet, opGetQ, opGetK, opGetKQ}, "gat": {opGAT, opGATQ, opGATK, opGATKQ}, "touch": {opTouch},
		"set": {opSet, opSetQ}, "add": {opAdd, opAddQ}, "replace": {opReplace, opReplaceQ},
		"append": {opAppend, opAppendQ}, "prepend": {opPrepend, opPrependQ}, "delete": {opDelete, opDeleteQ},
		"incr": {opIncr, opIncrQ}, "decr": {opDecr, opDecrQ}, "flush_all": {opFlush, opFlushQ}, "quit": {opQuit, opQuitQ},
		"noop": {opNoop}, "version": {opVersion}, "stats": {opStat}, "auth": {opMechanisms, opAuth},
	} {
		for _, opcode := range opcodes {
			verbs[opcode] = wire.VerbOf(name)
		}
	}
	return verbs
}()

func (k *codec) LargestValue(reply []byte, keys [][]byte) (place, size int) {
	var largest []byte
	for hasPrefix(reply, valuePrefix) {
		line, rest := cutLine(reply)
		var shape wire.Shape
		if bytes.Count(line, []byte{' '}) > 3 {
			shape = tokens
		}
		_, _, length, ok := splitValueLine(line, shape)
		if !ok || length+len(crlf) > len(rest) {
			break
		}
		rest = rest[length+len(crlf):]
		if block := len(reply) - len(rest); block > size {
			largest, size = reply, block
		}
		reply = rest
	}
	// A long key has another name on its node, and is then not found.
	if place = slices.IndexFunc(keys, func(key []byte) bool { return startsWithHit(largest, key) }); place < 0 {
		return 0, 0
	}
	return place, size
}

// textCauses tell an error's cause by its words. The first that fits counts.
var textCauses = []struct {
	words string
	cause stats.Cause
}{
	{deniedWords, stats.NotPermitted},
	{"unavailable", stats.Unavailable},
	{wire.ErrReserved.Error(), stats.ReservedKey},
	{"too large", stats.TooLarge},
	{"too long", stats.TooLarge},
	{"too many keys", stats.TooLarge},
	{"out of memory", stats.OutOfMemory},
	{"authenticat", stats.NotLoggedIn},
	{"non-numeric", stats.WrongType},
	{"CLIENT_ERROR", stats.BadRequest},
}

var statusCauses = map[uint16]stats.Cause{
	statusTooLarge: stats.TooLarge, statusInvalid: stats.BadRequest, statusAuth: stats.NotLoggedIn,
	statusUnknown: stats.UnknownCommand, statusTemporary: stats.Unavailable,
	0x06: stats.WrongType, 0x82: stats.OutOfMemory,
}

func (k *codec) ReadError(reply []byte, _ bool) (word []byte, cause stats.Cause) {
	switch {
	case len(reply) >= headerSize && reply[0] == magicReply:
		switch status := header(reply).status(); {
		case status <= statusExists, status == statusNotStored:
			return nil, ""
		case hasPrefix(reply[headerSize:], deniedWords):
			return nil, stats.NotPermitted
		case statusCauses[status] != "":
			return nil, statusCauses[status]
		}
		return nil, stats.NodeError
	case hasPrefix(reply, replyError):
		return reply[:len("ERROR")], stats.UnknownCommand
	case !hasPrefix(reply, "SERVER_ERROR") && !hasPrefix(reply, "CLIENT_ERROR"):
		return nil, ""
	}
	line, _ := cutLine(reply)
	word = reply[:len("SERVER_ERROR")]
	for _, c := range textCauses {
		if bytes.Contains(line, []byte(c.words)) {
			return word, c.cause
		}
	}
	return word, stats.NodeError
}
