package redis

import (
	"bytes"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
)

// This file tells the worker what it needs to count a request.

// sought returns how many values the reply to a request of so many words shows to be hits or misses.
func sought(spec *command.Spec, words int) int32 {
	switch spec.Miss {
	case command.Null, command.EmptyArray, command.EmptyMap, command.EmptySet:
		return 1
	case command.FieldNull:
		return int32(words - 2)
	}
	return 0
}

// mention lists the keys of a request that is queued or becomes a task.
func (s *session) mention(r request, c *wire.Command) {
	k := s.codec
	k.mentions, c.Write = k.mentions[:0], r.spec.Write
	add := func(r request, most int) {
		if k.keys = k.keys[:0]; r.spec.Route != command.Connection || r.spec.Name == "watch" {
			k.keys = r.spec.AppendKeys(k.keys, r.args)
		}
		c.KeyCount, c.Write = c.KeyCount+len(k.keys), c.Write || r.spec.Write
		if most = min(most, wire.MostMentions-len(k.mentions)); len(k.keys) == 0 && most > 0 {
			k.mentions = append(k.mentions, wire.Mention{Verb: r.spec.Verb})
		}
		for _, key := range k.keys[:min(len(k.keys), most)] {
			k.mentions = append(k.mentions, wire.Mention{Verb: r.spec.Verb, Key: key, Sole: len(k.keys) == 1})
		}
	}
	if c.Listed = r.spec.Name == "exec" && s.tx != nil; c.Listed {
		for _, queued := range s.tx.queue {
			add(queued, 1)
		}
		k.bulky = k.bulky || s.tx.large()
	} else {
		add(r, wire.MostMentions)
	}
	c.Mentions = k.mentions
}

func (k *codec) LargestValue(reply []byte, _ [][]byte) (place, size int) {
	_, rest := resp.Open(reply)
	for i := 0; len(rest) > size; i++ {
		var value []byte
		if value, rest = resp.Cut(rest); value == nil {
			break
		} else if len(value) > size {
			place, size = i, len(value)
		}
	}
	return place, size
}

func (k *codec) EachError(reply []byte, visit func(place int, element []byte)) {
	if resp.IsError(reply) || !bytes.Contains(reply, []byte("\n-")) {
		return
	}
	for place, element := range resp.Elements(reply) {
		if resp.IsError(element) {
			visit(place, element)
		}
	}
}

// causes tell an error's cause by how it starts, and by words that it has. The first that fits counts.
var causes = []struct {
	start, words string
	cause        stats.Cause
}{
	{"ERR unknown command", "': ringproxy ", stats.NotPassedOn},
	{"ERR unknown command", "", stats.UnknownCommand},
	{"ERR unknown subcommand", "", stats.UnknownCommand},
	{"NOAUTH", "", stats.NotLoggedIn},
	{"WRONGPASS", "", stats.NotLoggedIn},
	{"NOPERM", "", stats.NotPermitted},
	{"ERR", " denied due to insufficient ACL permissions", stats.NotPermitted},
	{"CROSSSLOT", "", stats.CrossNode},
	{"OOM", "", stats.OutOfMemory},
	{"WRONGTYPE", "", stats.WrongType},
	{"EXECABORT", "", stats.BadRequest},
	{"ERR CONFIG SET failed", "", stats.NotPassedOn},
	{"ERR the script ", "", stats.CrossNode},
	{string(tryAgain[1:]), "", stats.FillGuard},
	{"ERR unavailable: ", "", stats.Unavailable},
	{"ERR node ", " is unavailable", stats.Unavailable},
	{"ERR", wire.ErrFull.Error(), stats.Unavailable},
	{"ERR " + wire.ErrReserved.Error(), "", stats.ReservedKey},
	{"ERR", " is too large for ", stats.TooLarge},
	{"ERR Protocol error", "", stats.BadRequest},
	{"ERR syntax error", "", stats.BadRequest},
	{"ERR wrong number of arguments", "", stats.BadRequest},
	{"ERR value is not", "", stats.BadRequest},
	{"ERR invalid", "", stats.BadRequest},
}

func (k *codec) ReadError(reply []byte, own bool) (word []byte, cause stats.Cause) {
	if !resp.IsError(reply) {
		return nil, ""
	}
	const enough, longestWord = 512, 32
	text := clip(reply[1:], enough)
	if reply[0] == '!' {
		_, text, _ = bytes.Cut(text, []byte("\n"))
	}
	// An error need not start with a code. Redis counts such a one under ERR.
	end := bytes.IndexAny(clip(text, longestWord+1), " \r")
	if word = text[:max(end, 0)]; end <= 0 || text[end] != ' ' || bytes.ContainsFunc(word, func(r rune) bool { return r <= ' ' || r > '~' }) {
		word = []byte("ERR")
	}
	if _, reason, aborted := bytes.Cut(text, []byte("EXECABORT Transaction discarded because of: ")); aborted {
		if cause = causeOf(reason); cause == "" {
			cause = causeOf(append([]byte("ERR "), reason...))
		}
	}
	if cause == "" {
		cause = causeOf(text)
	}
	switch {
	case cause != "":
		return word, cause
	case own:
		return word, stats.BadRequest
	}
	return word, stats.NodeError
}

func causeOf(text []byte) stats.Cause {
	for _, c := range causes {
		if bytes.HasPrefix(text, []byte(c.start)) && bytes.Contains(text, []byte(c.words)) {
			return c.cause
		}
	}
	return ""
}
