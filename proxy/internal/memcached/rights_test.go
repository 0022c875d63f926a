package memcached

import (
	"encoding/base64"
	"fmt"
	"strings"
	"testing"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

func userCodec(t testing.TB, rules string) *codec {
	return newCodec(t, router.Settings{HashLongKeys: true, Users: []router.User{{Name: router.DefaultUser, ACL: rules}}})
}

// outcome is "allowed" if a request is sent on or run, and "denied" if it is refused and
// the request behind it is still read rightly.
func outcome(t *testing.T, rules, request string) string {
	next, nextReply := "mn\r\n", "MN\r\n"
	if request[0] == magicRequest {
		next, nextReply = binaryRequest(opNoop, 0, "", ""), binaryReply(opNoop, statusOK, "", "")
	}
	steps := parse(userCodec(t, rules), request+next, 7)
	switch last := len(steps) - 1; {
	case last < 0 || last > 1 || steps[last].answer != nextReply:
	case last == 0 && strings.Contains(request, "noreply"), last == 1 && strings.Contains(steps[0].answer, deniedWords):
		return "denied"
	case last == 1 && (steps[0].forward != "" || steps[0].task):
		return "allowed"
	}
	return fmt.Sprint(steps)
}

func keyRequests(key string) map[action][]string {
	encoded, large := base64.StdEncoding.EncodeToString([]byte(key)), strings.Repeat("v", 101)
	text := func(forms ...string) (requests []string) {
		for _, form := range forms {
			requests = append(requests, strings.NewReplacer("KEY", key, "B64", encoded, "LARGE", large, "|", crlf).Replace(form))
		}
		return requests
	}
	requests := map[action][]string{
		reading: text("get KEY|", "gets KEY|", "get web:0 KEY web:9|", "mg KEY v|", "mg KEY q v|", "mg B64 b v|", "me KEY|", "me B64 b|"),
		writing: text("set KEY 0 0 4|mn|\r\n", "set KEY 0 0 4 noreply|mn||", "set KEY 0 0 101|LARGE|", "add KEY 0 0 1|v|", "replace KEY 0 0 1|v|",
			"append KEY 0 0 1|v|", "prepend KEY 0 0 1|v|", "cas KEY 0 0 1 5|v|", "delete KEY|", "delete KEY noreply|", "touch KEY 1|",
			"ms KEY 4 q|mn||", "ms KEY 101|LARGE|", "ms B64 1 b|v|", "md KEY I|", "mg KEY T30|"),
		reading | writing: text("gat 1 KEY|", "gats 1 web:0 KEY|", "mg KEY T30 v|", "mg KEY N30 s|", "mg KEY R30 c|"),
		counting:          text("incr KEY 1|", "decr KEY 1 noreply|", "ma KEY v|"),
	}
	for a, opcodes := range map[action][]byte{
		reading:           {opGet, opGetQ, opGetK, opGetKQ},
		writing:           {opSet, opSetQ, opAdd, opAddQ, opReplace, opReplaceQ, opAppend, opAppendQ, opPrepend, opPrependQ, opDelete, opDeleteQ, opTouch},
		reading | writing: {opGAT, opGATQ, opGATK, opGATKQ},
		counting:          {opIncr, opIncrQ, opDecr, opDecrQ},
	} {
		for _, opcode := range opcodes {
			requests[a] = append(requests[a], binaryRequest(opcode, operations[opcode].extras, key, ""))
		}
	}
	requests[writing] = append(requests[writing], binaryRequest(opSet, 8, key, large))
	return requests
}

func TestEveryRequestForAKeyIsJudged(t *testing.T) {
	long := strings.Repeat("k", 300)
	hashed := func(key string) string {
		return string((&router.Pool{Settings: router.Settings{HashLongKeys: true}}).StoredKey([]byte(key)))
	}
	const all = reading | writing | counting
	for _, tt := range []struct {
		rules, key string
		allowed    action
	}{
		{"~web:* +@all", "web:1", all},
		{"~web:* +@all", "other", 0},
		{"~web:* +@read", "web:1", reading},
		{"~web:* +@all -@read", "web:1", writing | counting},
		{"%R~web:* +@all", "web:1", reading},
		{"%W~web:* +@all", "web:1", writing},
		{"~web:* ~*:mine +@all", long + ":mine", all},
		{"~web:* ~*:mine +@all", long + ":yours", 0},
		{"~web:* ~*#* +@all", long, 0},
		{"~web:* ~*#* +@all", hashed(long), 0},
		{"~web:* +@all", hashed("web:" + long), all},
	} {
		for a, requests := range keyRequests(tt.key) {
			want := "denied"
			if tt.allowed&a == a {
				want = "allowed"
			}
			for _, request := range requests {
				if got := outcome(t, tt.rules, request); got != want {
					t.Errorf("under %q, %.60q is %s, want %s", tt.rules, request, got, want)
				}
			}
		}
	}
}

func TestRequestsForTheWholePoolAreJudged(t *testing.T) {
	flushes := []string{"flush_all\r\n", "flush_all 5 noreply\r\n", binaryRequest(opFlush, 0, "", ""), binaryRequest(opFlushQ, 4, "", "")}
	listings := []string{"stats cachedump 1 0\r\n", "stats detail dump\r\n", "stats conns\r\n", "stats reset\r\n"}
	for _, tt := range []struct {
		rules    string
		requests []string
		want     string
	}{
		{"~* +@all", flushes, "allowed"},
		{"~web:* +@all", flushes, "denied"},
		{"%R~* +@all", flushes, "denied"},
		{"~* +@all -@dangerous", flushes, "denied"},
		{"~* +@read", flushes, "denied"},
		{"~web:* +@all", listings, "allowed"},
		{"~* +@all -@dangerous", listings, "denied"},
		{"~web:* +@read", []string{"stats\r\n", "stats items\r\n"}, "allowed"},
	} {
		for _, request := range tt.requests {
			if got := outcome(t, tt.rules, request); got != tt.want {
				t.Errorf("under %q, %q is %s, want %s", tt.rules, request, got, tt.want)
			}
		}
	}
}

// Neither Next nor NextPlain sends on a key that is not the user's, or a write of one that it may only read.
func FuzzRights(f *testing.F) {
	for _, key := range []string{"web:1", "shared:1", "other"} {
		requests := keyRequests(key)
		f.Add([]byte("mn\r\n" + strings.Join(append(requests[reading][:8:8], requests[writing][:16]...), "")))
		f.Add([]byte(strings.Join(requests[writing][16:], "")))
	}
	f.Fuzz(func(t *testing.T, in []byte) {
		s := userCodec(t, "~web:* %R~shared:* +@all").NewSession(plainPeer{})
		check := func(key []byte, write bool) {
			if !hasPrefix(key, "web:") && (write || !hasPrefix(key, "shared:")) {
				t.Fatalf("%q was sent on from %q", key, in)
			}
		}
		for len(in) > 0 {
			var run [1]wire.Plain
			var c wire.Command
			if plain, _ := s.NextPlain(in, run[:]); plain == 1 {
				check(in[run[0].KeyStart:run[0].KeyEnd], run[0].Write)
			}
			n := s.Next(in, &c)
			if n == 0 || c.Close {
				return
			}
			for _, key := range c.Keys {
				check(key, c.Write)
			}
			in = in[n:]
		}
	})
}

func TestLoginByName(t *testing.T) {
	const wrong = "<CLIENT_ERROR authentication failure|"
	web, guest := router.User{Name: "web", Password: "w", ACL: "~a +@all"}, router.User{Name: router.DefaultUser, ACL: "~b +@all"}
	denied := func(user string) string {
		return "<CLIENT_ERROR access denied: user " + user + " may not use this key|"
	}
	for _, tt := range []struct {
		name, password string
		users          []router.User
		send, want     string
	}{
		{"own password", "", []router.User{web}, "set k 0 0 5|app w|set k 0 0 5|web w|get a|get b|", wrong + "<STORED|>get a|" + denied("web")},
		{"the pool's", "p", []router.User{web}, "set k 0 0 5|web p|set k 0 0 5|app p|get b|", wrong + "<STORED|>get b|"},
		{"by choice", "", []router.User{web, guest}, "set k 0 0 5|web x|set k 0 0 5|web w|get b|", wrong + "<STORED|" + denied("web")},
		{"not at all", "", []router.User{web, guest}, "set b 0 0 3|a w|set b 0 0 5|web w|get a|", ">set b 0 0 3|a w|>set b 0 0 5|web w|" + denied("default")},
	} {
		k := newCodec(t, router.Settings{Password: tt.password, Users: tt.users})
		if got := transcript(parse(k, lines(tt.send), 3)); got != lines(tt.want) {
			t.Errorf("%s\n got %q\nwant %q", tt.name, got, lines(tt.want))
		}
	}
}
