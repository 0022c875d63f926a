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

// A guard reports a Trip as its fields in hexadecimal, each after a colon. That follows the
// effect of an error. Any other reply comes second in an array, after a status of tripMark and the report.
const tripMark = "*2\r\n+" + router.ReservedPrefix

// cutTrip returns the reply of a guarded form without its report, and the Trip if it has one.
func cutTrip(reply []byte) ([]byte, *Trip) {
	var report []byte
	if rest, marked := bytes.CutPrefix(reply, []byte(tripMark)); marked {
		report, rest, _ = bytes.Cut(rest, []byte("\r\n"))
		if trip := readTrip(report); trip != nil {
			return rest, trip
		}
	} else if r, ok := readRaised(reply); ok {
		return reply, readTrip(r.effect)
	}
	return reply, nil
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

// RestoreGuarded is Restore for Source.Guarded. It also returns any Trip.
func RestoreGuarded(reply []byte) ([]byte, *Trip) {
	// Redis 6 has no EVAL_RO, and would quote the form and its orders.
	if bytes.HasPrefix(reply, []byte("-ERR unknown command `")) {
		if start, _, quotes := bytes.Cut(reply, []byte(", with args beginning with: ")); quotes {
			return append(bytes.Clone(start), "\r\n"...), nil
		}
	}
	reply, trip := cutTrip(reply)
	return Restore(reply), trip
}
