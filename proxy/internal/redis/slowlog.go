package redis

import (
	"bytes"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/proxy/stats"
	"ringproxy/router"
)

// appendSlowLog carries out SLOWLOG, from this proxy's own records.
func (s *session) appendSlowLog(dst []byte, r request) []byte {
	log := s.peer.Pool().SlowLog()
	switch r.spec.Name {
	case "slowlog|len":
		return redcon.AppendInt(dst, int64(len(visibleSlowRecords(s.rules(), log.Records()))))
	case "slowlog|reset":
		log.Forget()
		return redcon.AppendOK(dst)
	}
	count, ok := 10, true
	if len(r.args) > 3 {
		return appendFailure(dst, replyError("ERR unknown subcommand or wrong number of arguments for 'get'. Try SLOWLOG HELP."))
	} else if len(r.args) == 3 {
		count, ok = resp.Integer(r.args[2])
	}
	if !ok || count < -1 {
		return appendFailure(dst, replyError("ERR count should be greater than or equal to -1"))
	}
	records := visibleSlowRecords(s.rules(), log.Records())
	if count >= 0 {
		records = records[:min(count, len(records))]
	}
	dst = redcon.AppendArray(dst, len(records))
	for _, record := range records {
		dst = redcon.AppendUint(redcon.AppendArray(dst, 6), record.Number)
		dst = redcon.AppendInt(redcon.AppendInt(dst, record.At.Unix()), record.Duration.Microseconds())
		dst = appendStrings(redcon.AppendArray(dst, len(record.Words)), record.Words...)
		dst = appendStrings(dst, record.Client, record.ClientName)
	}
	return dst
}

// A node keeps 128 entries unless it is told otherwise.
var testimonyRequest = slices.Concat(resp.Request("CLIENT", "INFO"), resp.Request("SLOWLOG", "GET", "128"), resp.Request("TIME"))

func (protocol) Testify(conn wire.Conn) (wire.Testimony, error) {
	var replies [3][]byte
	err := conn.Send(testimonyRequest)
	for i := 0; i < len(replies) && err == nil; i++ {
		replies[i], err = conn.Receive(shapePlain)
	}
	if err != nil {
		return wire.Testimony{}, err
	}
	return readTestimony(replies[0], replies[1], replies[2], time.Now()), refusal(replies[1])
}

// readTestimony takes the replies to testimonyRequest, of which the last came at now.
func readTestimony(self, log, clock []byte, now time.Time) (t wire.Testimony) {
	for field := range bytes.FieldsSeq(resp.Text(self)) {
		if addr, ok := bytes.CutPrefix(field, []byte("addr=")); ok {
			t.SeenAs, _, _ = net.SplitHostPort(string(addr))
		}
	}
	var skew time.Duration
	if parts := resp.Elements(clock); len(parts) == 2 {
		seconds, _ := resp.Number(parts[0])
		microseconds, _ := resp.Number(parts[1])
		skew = now.Sub(time.Unix(int64(seconds), int64(microseconds)*1000))
	}
	for _, entry := range slices.Backward(resp.Elements(log)) {
		fields := resp.Elements(entry)
		if len(fields) < 5 {
			continue
		}
		seconds, _ := resp.Number(fields[1])
		microseconds, _ := resp.Number(fields[2])
		e := wire.SlowEntry{
			// The time is in the id because a server that restarts counts from 0 again.
			ID:    string(resp.Text(fields[0])) + "@" + strconv.Itoa(seconds),
			Ended: time.Unix(int64(seconds), 0).Add(skew), Duration: time.Duration(microseconds) * time.Microsecond,
			Client: string(resp.Text(fields[4])),
		}
		if len(fields) > 5 {
			e.Proxied = bytes.HasPrefix(resp.Text(fields[5]), []byte(connectionPrefix))
		}
		// A command within a script is logged with no address, and the script has an entry too.
		if words := resp.Elements(fields[3]); len(words) > 0 && e.Client != "?:0" {
			describeEntry(&e, words)
			t.Entries = append(t.Entries, e)
		}
	}
	return t
}

// A server's slow log keeps mostLoggedWords, of which the last may count those that it has left out.
const mostLoggedWords = 32

// describeEntry fills in what an entry's words tell.
func describeEntry(e *wire.SlowEntry, words [][]byte) {
	const mostRestored = 4096
	args, whole := make([][]byte, len(words)), true
	for i, word := range words {
		args[i] = resp.Text(word)
		e.Words = append(e.Words, string(args[i]))
		whole = whole && len(args[i]) <= stats.ShownKeyLength
	}
	var more int
	if _, err := fmt.Sscanf(e.Words[len(words)-1], "... (%d more arguments)", &more); err == nil && len(words) == mostLoggedWords && more > 0 {
		// Only with their number is it known which of the others are keys.
		args = append(args[:mostLoggedWords-1], make([][]byte, min(more, mostRestored))...)
	} else if whole {
		e.Size = len(resp.AppendRequest(nil, args...))
	}
	r := request{spec: command.Lookup(args[0]), args: args}
	var keys [][]byte
	if r.spec == nil { // most commands of modules start with a key
		e.Name, e.Guessed, keys = strings.ToLower(string(clip(args[0], stats.ShownKeyLength))), true, args[1:min(len(args), 2)]
	} else if e.Name = r.spec.Name; r.resolve() == nil {
		e.Name, e.Script, keys = r.spec.Name, runsScript(r.spec), r.spec.AppendKeys(nil, args)
		parent, _, _ := strings.Cut(e.Name, "|")
		e.Trivial = slices.Contains(trivialCommands, parent)
	}
	for _, key := range keys {
		if key != nil && !router.Reserved(key) {
			e.Keys = append(e.Keys, string(key))
		}
	}
}

// trivialCommands are what probes send all the time.
var trivialCommands = strings.Fields("ping echo time info select multi discard watch unwatch hello auth")
