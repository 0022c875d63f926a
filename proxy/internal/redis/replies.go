package redis

import (
	"errors"
	"fmt"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// Nobody may change these. A task, whose reply the worker takes over, uses ok.
var (
	okReply     = ok()
	queuedReply = []byte("+QUEUED\r\n")
)

func ok() []byte { return redcon.AppendOK(nil) }

// replyError is an error in Redis's form, which starts with a code such as
// ERR. Where Redis has an error for the case the words are its own, because
// clients match on them.
type replyError string

func (e replyError) Error() string { return string(e) }

func errorf(format string, args ...any) error { return replyError(fmt.Sprintf(format, args...)) }

const (
	errSyntax       replyError = "ERR syntax error"
	errNotInteger   replyError = "ERR value is not an integer or out of range"
	errNoAuth       replyError = "NOAUTH Authentication required."
	errNoCluster    replyError = "ERR This instance has cluster support disabled"
	errUnexpected   replyError = "ERR a node sent an unexpected reply"
	errCrossSlot    replyError = "CROSSSLOT Keys in request don't hash to the same node; give them one hash tag, as in {user1}:a"
	errLoosePattern replyError = "CROSSSLOT SORT's BY and GET patterns may match keys on other nodes; " +
		"put the sorted key's hash tag before the *"
)

func errArity(name string) error {
	return errorf("ERR wrong number of arguments for '%s' command", name)
}

func appendFailure(dst []byte, err error) []byte {
	if errors.Is(err, wire.ErrCrossNode) {
		err = errCrossSlot
	}
	if coded, ok := errors.AsType[replyError](err); ok {
		return redcon.AppendError(dst, string(coded))
	}
	return redcon.AppendError(dst, "ERR "+err.Error())
}

func failure(err error) []byte { return appendFailure(nil, err) }

// refusal returns the error in a node's reply, if it is one.
func refusal(reply []byte) error {
	if resp.IsError(reply) {
		return replyError(resp.Text(reply))
	}
	return nil
}

// problem returns the first failure or error reply among results.
func problem(results ...wire.Result) error {
	for _, r := range results {
		if r.Err != nil {
			return r.Err
		} else if err := refusal(r.Reply); err != nil {
			return err
		}
	}
	return nil
}

// replyOf returns what the client gets for one node's result.
func replyOf(r wire.Result) []byte {
	if r.Err != nil {
		return failure(r.Err)
	}
	return r.Reply
}

// appendMiss appends what a request of so many words gets for a missing key.
func appendMiss(dst []byte, miss command.Miss, words int, d resp.Dialect) []byte {
	switch miss {
	case command.Null:
		return d.AppendNull(dst)
	case command.Nulls:
		return appendNulls(dst, words-1, d)
	case command.FieldNull:
		return appendNulls(dst, words-2, d)
	case command.Zero:
		return redcon.AppendInt(dst, 0)
	case command.NoTTL:
		return redcon.AppendInt(dst, -2)
	case command.NoType:
		return redcon.AppendString(dst, "none")
	case command.EmptyString:
		return redcon.AppendBulk(dst, nil)
	case command.EmptyArray:
		return redcon.AppendArray(dst, 0)
	case command.EmptyMap:
		return d.AppendMap(dst, 0)
	case command.EmptySet:
		return d.AppendSet(dst, 0)
	}
	return dst
}

func appendNulls(dst []byte, n int, d resp.Dialect) []byte {
	dst = redcon.AppendArray(dst, n)
	for range n {
		dst = d.AppendNull(dst)
	}
	return dst
}

// appendStrings appends each word as a bulk string.
func appendStrings(dst []byte, words ...string) []byte {
	for _, word := range words {
		dst = redcon.AppendBulkString(dst, word)
	}
	return dst
}
