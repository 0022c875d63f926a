package redis

// Time stands still for a script, so a key that it has seen must not expire under it. A hop
// sees to that for its own calls. This file does the same for those that span nodes.

import (
	"errors"
	"maps"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
)

const (
	// imminent is a life too short to last through one call.
	imminent = 20 * time.Millisecond
	// revivedLife is given to a key that is brought back for one call.
	revivedLife = 100 * time.Millisecond
	// A key with less than expiringWithin to live is watched, and one with less than
	// expiringSoon is copied, unless it has more than mostDumped bytes.
	expiringWithin, expiringSoon, mostDumped = time.Minute, time.Second, 1 << 20
)

var errLostKey = errors.New("a key has gone")

// noLife is the life of a key that is missing. One that never expires has a negative one too.
const noLife = -2 * time.Millisecond

// askEach returns the reply to a command for each key.
func (p *replayer) askEach(keys [][]byte, mode wire.ConnMode, words ...string) ([][]byte, error) {
	var steps []txn.Step
	stepOf, owners := map[string]int{}, make([]int, len(keys))
	for i, key := range keys {
		node := p.Owner(key)
		if _, found := stepOf[node]; !found {
			stepOf[node], steps = len(steps), append(steps, txn.Step{Node: node})
		}
		owners[i] = stepOf[node]
		step := &steps[owners[i]]
		step.Commands = append(step.Commands, commandsOf(mode, resp.Request(append(words, string(key))...))...)
	}
	replies, err := p.Read(steps...)
	if err != nil {
		return nil, err
	}
	each := make([][]byte, len(keys))
	for i, step := range owners {
		each[i], replies[step] = replies[step][0], replies[step][1:]
	}
	return each, nil
}

func lifeOf(reply []byte) time.Duration {
	milliseconds, ok := resp.Number(reply)
	if !ok || milliseconds > int(expiringWithin/time.Millisecond) {
		milliseconds = -1
	}
	return time.Duration(milliseconds) * time.Millisecond
}

// steady makes sure that the keys of a call are as the script last saw them, and will last
// through the call. It returns those that are to be watched afterwards.
func (p *replayer) steady(call request, keys [][]byte, mode wire.ConnMode) (expiring [][]byte, err error) {
	if name := call.spec.Name; len(p.Expiring) == 0 && (name == "del" || name == "unlink") {
		return nil, nil
	}
	lives, err := p.askEach(keys, mode, "PTTL")
	if err != nil {
		return nil, err
	}
	wait, lost := time.Duration(0), map[string]string{}
	for i, key := range keys {
		life := lifeOf(lives[i])
		ends := life >= 0 && life < imminent
		if ends {
			wait = max(wait, life+2*time.Millisecond)
		}
		dump, seen := p.Expiring[script.ExpiringID(int(mode.Database), string(key))]
		if seen && (ends || life == noLife) {
			lost[string(key)] = dump[1:]
		}
		if seen || life >= 0 {
			expiring = append(expiring, key)
		}
	}
	time.Sleep(wait)
	if call.spec.Write && len(expiring) > 0 {
		expiring = keys // a life may pass to another key, as by RENAME
	}
	for key, dump := range lost {
		if dump == "" || !p.txn.Committed() {
			return nil, errLostKey
		}
		restore := resp.Request("RESTORE", key, strconv.FormatInt(revivedLife.Milliseconds(), 10), dump, "REPLACE")
		if err := p.write([]txn.Step{{Node: p.Owner([]byte(key)), Commands: commandsOf(mode, restore)}}); err != nil {
			return nil, err
		}
	}
	return expiring, nil
}

// write commits steps whose effect on the script is already in its progress.
func (p *replayer) write(steps []txn.Step) error {
	note := p.noteWith(keptNothing, nil)
	_, err := p.txn.Write(txn.Write{Steps: steps, Note: p.note(p.at, &note)})
	return err
}

// forgetExpiring must come before a call that may delete the keys.
func (p *replayer) forgetExpiring(call request, keys [][]byte, mode wire.ConnMode) {
	for _, key := range keys {
		delete(p.Expiring, script.ExpiringID(int(mode.Database), string(key)))
	}
	if isFlush(call.spec) {
		maps.DeleteFunc(p.Expiring, func(id, _ string) bool {
			return call.spec.Name == "flushall" || strings.HasPrefix(id, script.ExpiringID(int(mode.Database), ""))
		})
	}
}

// watchExpiring notes which of a call's keys may expire before the script ends. The call
// has been made, so a failure here matters only if it ends the request.
func (p *replayer) watchExpiring(keys [][]byte, mode wire.ConnMode) error {
	lives, err := p.askEach(keys, mode, "PTTL")
	if err != nil {
		return p.txn.Err()
	}
	var soon, small [][]byte
	for i, key := range keys {
		life := lifeOf(lives[i])
		if life >= 0 {
			p.Expiring[script.ExpiringID(int(mode.Database), string(key))] = "+"
		}
		if life >= 0 && life < expiringSoon && p.writes[p.at] {
			soon = append(soon, key)
		}
	}
	sizes, _ := p.askEach(soon, mode, "MEMORY", "USAGE")
	room := p.room()
	for i := range sizes {
		if size, ok := resp.Number(sizes[i]); ok && size <= min(room, mostDumped) {
			small, room = append(small, soon[i]), room-size
		}
	}
	dumps, _ := p.askEach(small, mode, "DUMP")
	for i, dump := range dumps {
		if !resp.IsError(dump) {
			p.Expiring[script.ExpiringID(int(mode.Database), string(small[i]))] = "+" + string(resp.Text(dump))
		}
	}
	return p.txn.Err()
}
