package script

import (
	"bytes"
	"encoding/hex"

	"ringproxy/router"
)

// Trip says that a guard has kept a script from a key outside its family.
type Trip struct {
	// Script is Guard.Learner, and Declared the first key that was declared. Used is empty
	// for a call on all keys. Long keys are cut short.
	Script, Declared, Used []byte
}

// A guard reports a Trip as its fields in hexadecimal, each after a colon, and then its notes. That follows
// the effect of an error. Any other reply comes second in an array, after a status of reportMark and the report.
const reportMark = "*2\r\n+" + router.ReservedPrefix

// cutReport returns the reply of a guarded form without its report, and what that has.
func cutReport(reply []byte) ([]byte, *Trip, []Note) {
	var report []byte
	rest, marked := bytes.CutPrefix(reply, []byte(reportMark))
	if marked {
		report, rest, _ = bytes.Cut(rest, []byte("\r\n"))
	} else if r, ok := readRaised(reply); ok {
		report = r.effect
	} else {
		return reply, nil, nil
	}
	tripped, noted, _ := bytes.Cut(report, []byte(";"))
	trip, notes := readTrip(tripped), readNotes(noted)
	if marked && (trip != nil || notes != nil) {
		reply = rest
	}
	return reply, trip, notes
}

func readTrip(report []byte) *Trip {
	fields := bytes.SplitN(report, []byte(":"), 4)
	if len(fields) < 4 {
		return nil
	}
	for i := 1; i < len(fields); i++ {
		var err error
		if fields[i], err = hex.AppendDecode(nil, fields[i]); err != nil {
			return nil
		}
	}
	return &Trip{fields[1], fields[2], fields[3]}
}

// RestoreGuarded is Restore for Source.Guarded. It also returns any Trip and notes.
func RestoreGuarded(reply []byte) ([]byte, *Trip, []Note) {
	// Redis 6 has no EVAL_RO, and would quote the form and its orders.
	if bytes.HasPrefix(reply, []byte("-ERR unknown command `")) {
		if start, _, quotes := bytes.Cut(reply, []byte(", with args beginning with: ")); quotes {
			return append(bytes.Clone(start), "\r\n"...), nil, nil
		}
	}
	reply, trip, notes := cutReport(reply)
	return Restore(reply), trip, notes
}
