package redis

// Redis closes a connection over an argument above proto-max-bulk-len, and over input
// above client-query-buffer-limit. From Redis 7.4 and Valkey 8 on, the second limit
// also counts the commands that a transaction has queued.

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"os"
	"slices"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

const (
	bulkSetting  = "proto-max-bulk-len"
	inputSetting = "client-query-buffer-limit"
	// leastLimit is the lowest that either can be set to.
	leastLimit = 1 << 20

	// bufferOverhead is what Redis allocates beside a long argument.
	bufferOverhead = 16
	// queuedArgumentCost is what a queue is charged for each argument, beside its bytes.
	queuedArgumentCost = 8
	// Redis may read on into the requests behind a transaction before it has run that:
	// by leastReadAhead, or by as much as a long argument has made its buffer grow, up to
	// what a socket holds.
	leastReadAhead, mostReadAhead = 64 << 10, 8 << 20
)

var (
	limitRequests  = [][]byte{resp.Request("CONFIG", "GET", bulkSetting), resp.Request("CONFIG", "GET", inputSetting)}
	discardRequest = resp.Request("DISCARD")
	// filler is what trial requests are made of.
	filler = make([]byte, 256<<10)
)

func (protocol) Measure(frame []byte) wire.Size {
	longest, queued, transaction := 0, 0, bytes.HasPrefix(frame, multiRequest)
	for len(frame) > 0 {
		count, rest := resp.Open(frame)
		for ; count > 0 && len(rest) > 0; count-- {
			var argument []byte
			argument, rest = resp.Cut(rest)
			length := len(resp.Text(argument))
			longest, queued = max(longest, length), queued+length+queuedArgumentCost
		}
		frame = rest
	}
	size := argumentSize(longest)
	if queued += leastReadAhead + min(longest, mostReadAhead); transaction && queued > leastLimit {
		size.Queue = queued
	}
	return size
}

func (protocol) MeasureKey(c *wire.Command, key int) wire.Size {
	longest, stride := len(c.Keys[key]), (len(c.Args)-1)/len(c.Keys)
	for _, argument := range c.Args[1+key*stride:][:stride] {
		longest = max(longest, len(argument))
	}
	return argumentSize(longest)
}

func argumentSize(length int) wire.Size {
	if bufferFor(length) <= leastLimit {
		return wire.Size{}
	}
	return wire.Size{Argument: length}
}

// bufferFor returns the size of the buffer into which Redis reads a long argument. Its
// allocator has four sizes to each power of two, and Redis may fill all of such a buffer
// with the requests that follow.
func bufferFor(length int) int {
	length += bufferOverhead
	step := 1 << (bits.Len(uint(length)) - 3)
	return (length + step - 1) / step * step
}

func (protocol) NewGauge() wire.Gauge { return new(gauge) }

// gauge has one server's limits, if it tells them, and otherwise the outcomes of trials.
type gauge struct {
	// bulk and input are 0 unless the server has told them.
	bulk, input int
	countsQueue bool
	// secretive means that the server has declined to tell them on this connection.
	// It would log each further request.
	secretive bool

	// taken is the Size of the last trial that passed. refusedSize is that of the last
	// one that did not, and refused is why.
	taken, refusedSize wire.Size
	refused            error
}

func (g *gauge) Learn(conn wire.Conn, fresh bool) (told bool, err error) {
	if g.secretive && !fresh {
		return false, nil
	}
	requests := limitRequests
	if fresh {
		requests = append(slices.Clip(requests), serverInfoRequest)
	}
	replies, err := exchange(conn, requests...)
	if err != nil {
		return false, err
	} else if resp.HasCode(replies[0], "BUSY") {
		return false, refusal(replies[0])
	}
	if fresh {
		g.countsQueue = countsQueue(replies[2])
	}
	g.bulk, g.input = settingOf(replies[0]), settingOf(replies[1])
	if g.secretive = g.bulk == 0 || g.input == 0; g.secretive {
		g.bulk, g.input = 0, 0
	}
	return !g.secretive, nil
}

// settingOf returns the limit in a reply to CONFIG GET, or 0 if there is none.
func settingOf(reply []byte) int {
	pair := resp.Elements(reply)
	if len(pair) != 2 {
		return 0
	}
	n, ok := resp.Number(pair[1])
	if !ok && len(resp.Text(pair[1])) > 18 {
		return math.MaxInt
	}
	return max(n, 0)
}

// countsQueue reports whether the release in a reply to INFO holds a transaction's queue
// against its limit on input. One that is not known is taken to.
func countsQueue(reply []byte) bool {
	info := parseInfo(reply)
	var major, minor int
	if _, err := fmt.Sscanf(info["valkey_version"], "%d", &major); err == nil {
		return major >= 8
	}
	_, err := fmt.Sscanf(info["redis_version"], "%d.%d", &major, &minor)
	return err != nil || major > 7 || major == 7 && minor >= 4
}

func (g *gauge) Judge(size wire.Size) (known bool, refusal error) {
	switch {
	case g.bulk == 0 && g.refused != nil && size.Max(g.refusedSize) == size:
		return true, g.refused
	case g.bulk == 0:
		return size.Max(g.taken) == g.taken, nil
	case size.Argument > g.bulk:
		return true, fmt.Errorf("%w: an argument has %d bytes, and its %s is %d", wire.ErrOverLimit, size.Argument, bulkSetting, g.bulk)
	case bufferFor(size.Argument) > g.input:
		return true, fmt.Errorf("%w: an argument needs a buffer of %d bytes, and its %s is %d", wire.ErrOverLimit, bufferFor(size.Argument), inputSetting, g.input)
	case g.countsQueue && size.Queue > g.input:
		return true, fmt.Errorf("%w: the transaction needs a buffer of %d bytes, and its %s is %d", wire.ErrOverLimit, size.Queue, inputSetting, g.input)
	}
	return true, nil
}

func (g *gauge) Try(conn wire.Conn, size wire.Size) error {
	var err error
	if size.Argument > 0 {
		err = tryArgument(conn, size.Argument)
	}
	if err == nil && size.Queue > 0 && g.countsQueue {
		err = tryQueue(conn, size.Queue)
	}
	switch {
	case err == nil:
		if g.taken = size; size.Max(g.refusedSize) == size {
			g.refused = nil
		}
	case errors.Is(err, wire.ErrOverLimit):
		g.taken, g.refusedSize, g.refused = wire.Size{}, size, err
	}
	return err
}

// tryArgument sends a PING with a long argument, and with one argument too many so that
// the reply is short. The reply to the PING before it shows that the header was read.
func tryArgument(conn wire.Conn, length int) error {
	header := fmt.Appendf(slices.Clip(pingRequest), "*3\r\n$4\r\nPING\r\n$0\r\n\r\n$%d\r\n", length)
	if _, err := exchange(conn, header); err != nil {
		return err
	}
	sendErr := sendFiller(conn, length)
	reply, err := conn.Receive(shapePlain)
	if resp.HasCode(reply, "ERR Protocol error") {
		return fmt.Errorf("%w: an argument of %d bytes is over its %s", wire.ErrOverLimit, length, bulkSetting)
	}
	return closedOver(errors.Join(sendErr, err), "an argument", length)
}

// tryQueue queues PINGs of that many bytes in all, and discards them.
func tryQueue(conn wire.Conn, total int) error {
	replies, err := exchange(conn, multiRequest)
	if err != nil || resp.IsError(replies[0]) {
		return err // a server that refuses MULTI queues nothing
	}
	// The limit is checked as input arrives, so the last command must be queued before DISCARD comes.
	for left := total; left > 0 && err == nil; left -= len(filler) {
		_, err = exchange(conn, resp.AppendRequest(nil, []byte("PING"), filler[:min(left, len(filler))]))
	}
	if err == nil {
		_, err = exchange(conn, discardRequest)
	}
	return closedOver(err, "a transaction that needs a buffer", total)
}

// sendFiller sends the body of an argument.
func sendFiller(conn wire.Conn, length int) error {
	for ; length > 0; length -= len(filler) {
		if err := conn.Send(filler[:min(length, len(filler))]); err != nil {
			return err
		}
	}
	return conn.Send([]byte("\r\n"))
}

// closedOver words the end of a connection in mid-trial, for which Redis gives no reason.
func closedOver(err error, what string, size int) error {
	if err == nil || errors.Is(err, os.ErrDeadlineExceeded) {
		return err
	}
	return fmt.Errorf("%w: %s of %d bytes is over its %s", wire.ErrOverLimit, what, size, inputSetting)
}
