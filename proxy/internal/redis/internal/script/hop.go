package script

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/vmihailenco/msgpack/v5"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
)

// Journal tells a shim of the node's journal, as a txn.Op has it.
type Journal struct {
	// Home is the journal's database, and Database the one that the request is sent to.
	Home     int    `msgpack:"home"`
	Database int    `msgpack:"database"`
	Fence    string `msgpack:"fence"`
	// MarkField is "" if nothing may be written.
	MarkField string `msgpack:"markField,omitempty"`
	Mark      string `msgpack:"mark,omitempty"`
	Closing   string `msgpack:"closing,omitempty"`
	KeptField string `msgpack:"keptField,omitempty"`
}

// Follow takes from an operation what it asks of the journal.
func (j *Journal) Follow(op *txn.Op) {
	if j.Fence = op.Fence; len(op.Set) > 0 {
		j.MarkField, j.Mark, j.Closing, j.KeptField = op.Set[0].Name, string(op.Set[0].Value), string(op.Closing), op.KeepIn
	}
}

// Hop is the orders of Source.Replayed, for one run on one node.
type Hop struct {
	Subject `msgpack:",inline"`
	Journal `msgpack:",inline"`
	Seed    int32 `msgpack:"seed"`
	// Entries is Log.Entries, and Calls is Log.Calls.
	Entries msgpack.RawMessage `msgpack:"log"`
	Calls   int                `msgpack:"calls"`
	// Keys are the locked keys of the node, and Noted the databases in which they may be used.
	Keys  []string `msgpack:"keys,omitempty"`
	Noted []int    `msgpack:"noted"`
	// Granted is the Report.Print of a call that may run here whatever its keys, or "".
	Granted string `msgpack:"granted,omitempty"`
	// Expiring has what the hops so far have said in Report.Expiring.
	Expiring map[string]string `msgpack:"expiring,omitempty"`

	// ReadOnly says that the script makes no write, or that the server refuses those.
	ReadOnly bool `msgpack:"readOnly,omitempty"`
	// Full has a first write that needs memory fail, as on a server that has none.
	Full bool `msgpack:"full,omitempty"`
	// Wrote says that the script has written, and Committed that its request has.
	Wrote     bool `msgpack:"wrote,omitempty"`
	Committed bool `msgpack:"committed,omitempty"`
	// MostCalls bounds all calls, and Room the bytes that may be added to the log.
	MostCalls int `msgpack:"mostCalls"`
	Room      int `msgpack:"room"`

	// Scout, if it is not nil, has the hop make no call, and report those that would come.
	Scout *Scout `msgpack:"scout,omitempty"`
}

// Scout is the orders for a look ahead.
type Scout struct {
	// Window is the most calls to report.
	Window int `msgpack:"window"`
	// Results has what Rehearsal has found, by Foreseen.ID. The script gets a guess for any other call.
	Results          map[string]string `msgpack:"results"`
	IgnoresListeners bool              `msgpack:"ignoresListeners,omitempty"`
}

// Encode returns the form's last argument.
func (h *Hop) Encode() []byte { return encode(h) }

// Status says how a hop ended.
type Status string

// The statuses.
const (
	// Ended means that the script returned, or failed.
	Ended Status = "ended"
	// Stopped means that the hop could not make the next call.
	Stopped Status = "stopped"
	// Scouted ends a hop with a Scout.
	Scouted Status = "scouted"
	// Unable means that the node takes no write for now, though the request is committed.
	Unable Status = "unable"
	// Expired means that a key has gone since the script saw it, and cannot be brought back.
	Expired Status = "expired"
	// Diverged means that the script did not make the calls in its log.
	Diverged Status = "diverged"
	// Unordered means that it was about to write for the first time, after a loop whose
	// order may differ on the next hop.
	Unordered    Status = "unordered"
	TooManyCalls Status = "calls"
	TooLarge     Status = "bytes"
)

// Report is a hop's account of itself. A journal may hold it for a later release, so add
// only to its end.
type Report struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // it sets the encoding

	Status Status
	// Wrote says that the script made a write in this hop.
	Wrote bool
	// Calls and Entries are what the hop adds to the log.
	Calls   int
	Entries string
	// Args are those of the call that Stopped it, or the node's refusal if it was Unable.
	Args []string
	// Print stands for that call in the log.
	Print string
	// Database and Version, of RESP, are those that the script had chosen.
	Database, Version int
	// Modern is false for a server before Redis 7.
	Modern bool
	// Expiring has two strings for each key that the hop used: its ExpiringID, and then ""
	// if it will not expire soon, or else a + and any DUMP from which it can be brought back.
	Expiring []string
	// Foreseen are the calls that a Scout found. The first Sure of them are certain to come,
	// and Entries has their results.
	Foreseen []Foreseen
	Sure     int
}

// ExpiringID names a key of a database in Report.Expiring.
func ExpiringID(database int, key string) string { return fmt.Sprint(database, " ", key) }

// Foreseen is a call on one key that a Scout expects.
type Foreseen struct {
	_msgpack struct{} `msgpack:",as_array"` //nolint:unused // it sets the encoding

	// ID stands for the call and the writes to its key before it. It is "" for a PUBLISH.
	ID     string
	Writes bool
	// Args has at least the command and its key.
	Args []string
}

var errReport = errors.New("a node's account of a script cannot be read")

// ReadReport decodes what a hop has kept in the journal.
func ReadReport(kept []byte) (r Report, err error) {
	if msgpack.Unmarshal(kept, &r) != nil || r.Calls < 0 || r.Sure < 0 || r.Sure > len(r.Foreseen) || len(r.Expiring)%2 != 0 ||
		(r.Status == Stopped || r.Status == Unable) && len(r.Args) == 0 {
		return Report{}, errReport
	}
	for _, call := range r.Foreseen {
		if len(call.Args) < 2 {
			return Report{}, errReport
		}
	}
	return r, nil
}

// A hop's reply is an array of its effect as a letter and any notes, its report, and the script's own reply.

// cutEffect returns the letter and the notes of a hop's reply.
func cutEffect(reply []byte) (letter, notes []byte) {
	_, elements := resp.Open(reply)
	first, _ := resp.Cut(elements)
	effect := resp.Text(first)
	if r, ok := readRaised(reply); ok {
		effect = r.effect
	}
	letter, notes, _ = bytes.Cut(effect, []byte(";"))
	return letter, notes
}

// NotesOf reads the reply to a hop.
func NotesOf(reply []byte) []Note {
	_, notes := cutEffect(reply)
	return readNotes(notes)
}

// EffectOf reads the reply to a hop or a Rehearsal.
func EffectOf(reply []byte) txn.Effect {
	switch letter, _ := cutEffect(reply); string(letter) {
	case "w":
		return txn.Wrote
	case "l":
		return txn.WroteLast
	case "f":
		return txn.MetOtherFence
	}
	return txn.WroteNothing
}

// ReadHop returns a hop's report and, if the script has Ended, the client's reply.
func ReadHop(reply []byte) (r Report, result []byte, err error) {
	if resp.IsError(reply) {
		return Report{Status: Ended}, Restore(reply), nil
	}
	_, rest := resp.Open(reply)
	_, rest = resp.Cut(rest)
	report, result := resp.Cut(rest)
	r, err = ReadReport(resp.Text(report))
	return r, result, err
}
