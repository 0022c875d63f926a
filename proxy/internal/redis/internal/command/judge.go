package command

import (
	"bytes"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router/acl"
)

// Reason is why a client was denied, in the words of ACL LOG.
type Reason string

// The reasons.
const (
	DeniedCommand Reason = "command"
	DeniedKey     Reason = "key"
	DeniedChannel Reason = "channel"
	DeniedLogin   Reason = "auth"
)

// Denial is why a user may not make a request.
type Denial struct {
	Reason Reason
	// Object is the command's name, the key or the channel.
	Object string
	// Reply is the whole error, if the usual one for the Reason does not explain it.
	Reply string
}

// longestObject is how much of a key or channel a Denial keeps.
const longestObject = 1024

func denial(reason Reason, object []byte) *Denial {
	return &Denial{Reason: reason, Object: string(object[:min(len(object), longestObject)])}
}

// Judge returns why some rules do not allow a request whose arity is right, or nil. It decides
// as Redis does, but for the few requests by which Redis lets a user reach beyond its keys
// and channels. Of a script it judges only the declared keys.
func (s *Spec) Judge(rules *acl.Rules, args [][]byte) *Denial {
	if !s.MayRun(rules) {
		return &Denial{Reason: DeniedCommand, Object: s.Name}
	} else if d := s.JudgeKeys(rules, args, 0); d != nil {
		return d
	}
	return s.JudgeChannels(rules, args)
}

// MayRun is the part of Judge that does not depend on the arguments.
func (s *Spec) MayRun(rules *acl.Rules) bool {
	switch s.Name {
	case "auth", "hello", "quit", "reset":
		return true
	}
	return rules.MayRun(s.Name, s.Categories)
}

// onChannels reports whether the arguments that are placed like keys are channels.
func (s *Spec) onChannels() bool {
	return s.Name == "publish" || s.Name == "spublish" || s.Name == "ssubscribe" || s.Name == "sunsubscribe"
}

// JudgeKeys is the part of Judge that is about keys. If instead is not 0, it is asked of every
// key in place of what the request does to it.
func (s *Spec) JudgeKeys(rules *acl.Rules, args [][]byte, instead acl.Need) *Denial {
	if _, all := rules.Keys(); all || s.Route == Refused || s.onChannels() {
		return nil
	}
	var places []int
	var runs []neededRun
	if s.Learnt != nil {
		places, runs = s.learntPlaces(args), s.Learnt.neededRuns(args)
	}
	var few [16][]byte
	keys := args[1:] // as for MGET, which may have very many
	if s.Learnt != nil || s.keys != (layout{first: 1, last: -1, step: 1}) {
		keys = s.AppendKeys(few[:0], args)
	}
	for i, key := range keys {
		need := s.laterNeed
		switch {
		case instead != 0:
			need = instead
		case s.Learnt != nil:
			need = s.Learnt.needAt(places[i], runs)
		case i == 0:
			need = s.firstNeed(args)
		}
		if !rules.MayUseKey(key, need) {
			return denial(DeniedKey, key)
		}
	}
	return s.judgeUnnamedKeys(rules, args)
}

// judgeUnnamedKeys is for the requests that may reach any key.
func (s *Spec) judgeUnnamedKeys(rules *acl.Rules, args [][]byte) *Denial {
	need, reply := acl.Read, ""
	switch s.Name {
	case "flushall", "flushdb":
		need, reply = acl.Write, "NOPERM "+strings.ToUpper(s.Name)+" erases every key, and this user may write only some; use SCAN and UNLINK"
	case "function|stats":
		reply = "NOPERM FUNCTION STATS shows the keys of any running function, and this user may read only some"
	case "sort", "sort_ro":
		eachSortOption(args, func(option, value []byte) {
			if reply == "" && (resp.Is(option, "get") || resp.Is(option, "by") && bytes.Contains(value, []byte("*"))) {
				reply = "ERR " + strings.ToUpper(string(option)) + " option of SORT denied due to insufficient ACL permissions."
			}
		})
	case "xread", "xreadgroup":
		if _, understood := StreamOptions(args); !understood { // a newer node might find keys in it
			need, reply = acl.ReadWrite, "ERR syntax error"
		}
	}
	if reply == "" || rules.AllKeys(need) {
		return nil
	}
	return &Denial{Reason: DeniedKey, Object: "*", Reply: reply}
}

// Channels returns the channels that a request publishes to, joins or asks about. For
// PSUBSCRIBE they are patterns.
func (s *Spec) Channels(args [][]byte) [][]byte {
	switch s.Name {
	case "publish", "spublish":
		return args[1:2]
	case "subscribe", "ssubscribe", "psubscribe":
		return args[1:]
	case "pubsub|numsub", "pubsub|shardnumsub":
		return args[2:]
	}
	return nil
}

// JudgeChannels is the part of Judge that is about channels.
func (s *Spec) JudgeChannels(rules *acl.Rules, args [][]byte) *Denial {
	allowed := rules.MayUseChannel
	if s.Name == "psubscribe" {
		allowed = rules.MayUseChannelPattern
	}
	for _, channel := range s.Channels(args) {
		if !allowed(channel) {
			return denial(DeniedChannel, channel)
		}
	}
	return nil
}
