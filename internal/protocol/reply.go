package protocol

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"strconv"
)

const (
	// deepestReply is well past the nesting of any reply that is asked for.
	deepestReply = 16
	// firstItems is how many elements an array gets room for on the word of its header alone.
	firstItems = 2048
)

// ErrNotRedis means that a server answered in some other protocol.
var ErrNotRedis = errors.New("not a Redis reply")

// Kind is the type of a Redis reply, by the byte that opens it.
type Kind byte

// The kinds of reply: those of RESP2, and as much of RESP3 as HELLO and
// invalidations use.
const (
	Status  Kind = '+'
	Error   Kind = '-'
	Integer Kind = ':'
	Bulk    Kind = '$'
	Array   Kind = '*'
	Map     Kind = '%'
	Push    Kind = '>'
	// Null also stands for RESP2's null string and null array.
	Null Kind = '_'
)

// Reply is one Redis reply.
type Reply struct {
	Kind Kind
	// Int is the value of an Integer.
	Int int64
	// Text is the content of a Status, an Error or a Bulk.
	Text []byte
	// Items are the elements of an Array or a Push, or a Map's names and values in turn.
	Items []Reply
}

// Failed reports whether r is an error.
func (r Reply) Failed() bool { return r.Kind == Error }

// Null reports whether r is a null.
func (r Reply) Null() bool { return r.Kind == Null }

// Says reports whether r is an error whose text starts with prefix.
func (r Reply) Says(prefix string) bool { return r.Failed() && bytes.HasPrefix(r.Text, []byte(prefix)) }

// Unavailable reports whether r refuses the command as such, because the server
// lacks it, the user may not run it, or it cannot take such arguments.
func (r Reply) Unavailable() bool { return r.Says("ERR") || r.Says("NOPERM") || r.Says("NOPROTO") }

// Item returns an element of an array, or a null if there is none.
func (r Reply) Item(i int) Reply {
	if i < 0 || i >= len(r.Items) {
		return Reply{Kind: Null}
	}
	return r.Items[i]
}

// Field returns the value that follows a name in a map or an array of pairs, or a null.
func (r Reply) Field(name string) Reply {
	for i := 0; i < len(r.Items); i += 2 {
		if string(r.Items[i].Text) == name {
			return r.Item(i + 1)
		}
	}
	return Reply{Kind: Null}
}

// Texts returns the strings of an array.
func (r Reply) Texts() [][]byte {
	texts := make([][]byte, len(r.Items))
	for i := range r.Items {
		texts[i] = r.Items[i].Text
	}
	return texts
}

// ReadReply reads one Redis reply. An error reply is a Reply like any other,
// less the command's arguments, which Redis repeats after an unknown command.
func ReadReply(in *bufio.Reader) (Reply, error) { return readReply(in, 0) }

// ParseReply is ReadReply for a reply that has already been received.
func ParseReply(frame []byte) (Reply, error) {
	return ReadReply(bufio.NewReaderSize(bytes.NewReader(frame), len(frame)))
}

func readReply(in *bufio.Reader, depth int) (Reply, error) {
	line, err := ReadLine(in)
	switch {
	case err != nil:
		return Reply{}, err
	case len(line) == 0:
		return Reply{}, fmt.Errorf("an empty line is %w", ErrNotRedis)
	case depth > deepestReply:
		return Reply{}, fmt.Errorf("a Redis reply is nested over %d deep", deepestReply)
	}
	switch kind, rest := Kind(line[0]), line[1:]; kind {
	case Null:
		return Reply{Kind: Null}, nil
	case Status:
		return Reply{Kind: Status, Text: statusText(rest)}, nil
	case Error:
		text, _, _ := bytes.Cut(rest, []byte(", with args beginning with"))
		return Reply{Kind: Error, Text: bytes.Clone(text)}, nil
	case Integer, Bulk, Array, Map, Push:
		if n, err := strconv.ParseInt(string(rest), 10, 64); err == nil {
			return readBody(in, kind, n, depth)
		}
	}
	return Reply{}, fmt.Errorf("%.40q is %w", line, ErrNotRedis)
}

// A transaction gets one of each for every command, so they are not copied.
var okText, queuedText = []byte("OK")[:2:2], []byte("QUEUED")[:6:6]

func statusText(text []byte) []byte {
	switch string(text) {
	case "OK":
		return okText
	case "QUEUED":
		return queuedText
	}
	return bytes.Clone(text)
}

// readStrings appends the short strings with which an array starts, as far as they
// have arrived. They share one allocation, where each would have its own.
func readStrings(in *bufio.Reader, items []Reply, n int64) []Reply {
	const longest = 3 // digits in a length
	buffered, _ := in.Peek(in.Buffered())
	if len(buffered) == 0 || Kind(buffered[0]) != Bulk {
		return items
	}
	first, rest := len(items), buffered
	for int64(len(items)) < n && len(rest) > 0 && Kind(rest[0]) == Bulk {
		size, at := 0, 1
		for ; at < len(rest) && at <= longest && '0' <= rest[at] && rest[at] <= '9'; at++ {
			size = 10*size + int(rest[at]-'0')
		}
		end := at + 2 + size
		if at == 1 || end+2 > len(rest) || string(rest[at:at+2]) != "\r\n" || string(rest[end:end+2]) != "\r\n" {
			break
		}
		items, rest = append(items, Reply{Kind: Bulk, Text: rest[at+2 : end]}), rest[end+2:]
	}
	texts := make([]byte, 0, len(buffered)-len(rest))
	for i := first; i < len(items); i++ {
		texts = append(texts, items[i].Text...)
		items[i].Text = texts[len(texts)-len(items[i].Text) : len(texts) : len(texts)]
	}
	_, _ = in.Discard(len(buffered) - len(rest)) // which are buffered
	return items
}

// readBody reads what follows a header that holds the number n.
func readBody(in *bufio.Reader, kind Kind, n int64, depth int) (Reply, error) {
	switch {
	case kind == Integer:
		return Reply{Kind: Integer, Int: n}, nil
	case n < 0:
		return Reply{Kind: Null}, nil
	case kind == Bulk:
		text, err := ReadValue(in, n)
		return Reply{Kind: Bulk, Text: text}, err
	case kind == Map:
		n = 2 * min(n, longestValue)
	}
	items := make([]Reply, 0, min(n, firstItems))
	for {
		if items = readStrings(in, items, n); int64(len(items)) == n {
			return Reply{Kind: kind, Items: items}, nil
		}
		item, err := readReply(in, depth+1)
		if err != nil {
			return Reply{}, err
		}
		items = append(items, item)
	}
}
