package redis

// Some releases, such as Redis 8.8, do not escape the line breaks in an error that
// a script raises, so one reply looks like several. On a shared link each script is
// therefore followed by an ECHO of a text that no client knows, and whatever comes
// between the script's first line and that text is dropped.

import (
	"bytes"
	"crypto/rand"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

var fencePrefix = []byte(rand.Text()[:16])

// unrunRefusals start the replies of a server that has not run a request.
var unrunRefusals = []string{"-BUSY ", "-LOADING ", "-MASTERDOWN ", "-NOAUTH ", "-NOPERM ", "-EXECABORT ", "-ERR unknown command"}

// longestFenceLine is more than any of those, or a fence's text, takes.
const longestFenceLine = 512

func (protocol) Fence(number uint64) ([]byte, wire.Shape) {
	text := strconv.AppendUint(slices.Clip(fencePrefix), number, 10)
	return redcon.AppendBulk(appendStrings(redcon.AppendArray(nil, 2), "ECHO"), text), shapeFence
}

func (protocol) Kill() []byte { return resp.Request("SCRIPT", "KILL") }

func runsScript(spec *command.Spec) bool {
	return spec.Route == command.Script || callsFunction(spec)
}

func callsFunction(spec *command.Spec) bool { return strings.HasPrefix(spec.Name, "fcall") }

// fenceScanner finds the ends of the fences on one connection.
type fenceScanner struct {
	passed uint64
	// echoes means that the server has answered a fence with its text.
	echoes bool
	// dropping means that a line has come which is not the fence's reply, and
	// midLine that the last one has not ended.
	dropping, midLine bool
	// mayHaveRaised means that the script ran, and its reply is an error or an array
	// that can hold one.
	mayHaveRaised bool
}

// noteScript is given the start of a script's reply.
func (f *fenceScanner) noteScript(reply []byte) {
	f.mayHaveRaised = len(reply) > 0 && (reply[0] == '-' || reply[0] == '*') && !refusedUnrun(reply)
}

func refusedUnrun(reply []byte) bool {
	return slices.ContainsFunc(unrunRefusals, func(start string) bool { return bytes.HasPrefix(reply, []byte(start)) })
}

// scan is wire.Scanner.Scan for a fence.
func (f *fenceScanner) scan(in []byte) (n int, done bool, err error) {
	for {
		line, _, whole := bytes.Cut(in[n:], []byte("\n"))
		if !whole && !f.midLine && len(line) < longestFenceLine {
			return n, false, nil
		} else if !whole {
			f.dropping, f.midLine = true, true
			return len(in), false, nil
		}
		line, n = in[n:n+len(line)+1], n+len(line)+1
		number, isText := bytes.CutPrefix(bytes.TrimSpace(line), fencePrefix)
		switch {
		case f.midLine:
			f.midLine = false
			continue
		case isText && string(number) != strconv.FormatUint(f.passed, 10):
			return n, false, resp.ErrOutOfStep
		case isText:
			f.echoes = true
		// A script's error can imitate a refusal.
		case !refusedUnrun(line) || f.dropping || f.echoes && f.mayHaveRaised:
			f.dropping = true
			continue
		}
		f.passed, f.dropping = f.passed+1, false
		return n, true, nil
	}
}
