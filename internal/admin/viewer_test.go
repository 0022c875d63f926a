package admin

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/keyspace"
)

// keyless lists the text fields that can hold no key, and so reach a viewer as they are.
// A new field fails the test until it is listed here, or the censor knows it.
var keyless = strings.Fields(`
	About.ID About.Release Status.Leader Status.Upgrade VIP.Address VIP.Holder Proxy.ID Proxy.Peer Proxy.Admin
	Pool.Name Pool.Protocol Pool.Listen Pool.Distribution Pool.Hash SlotRange.Node
	Node.Name Node.Addr Node.Replicas Node.InSync Node.SetAside Problem.Kind Advice.Kind Advice.Pool
	Move.Pool Move.ID Move.Step Move.WaitingFor Move.Outcome MoveLoss.Cause MoveLoss.Addr
	ProxyTraffic.ID PoolTraffic.Name NodeTraffic.Name HotKey.Node BigValue.Node BigValue.Command
	Slow.Node Slow.Command Slow.Role Sender.Proxy Sender.Client Sender.ClientName CommandTraffic.Name Refusal.Cause Refusal.Command
	ClientTraffic.Host ClientTraffic.Name ClientTraffic.Busiest ClientTraffic.Proxy ClientTraffic.Command Event.Level Event.Proxies
	HistoryEntry.Name HistoryEntry.Role HistoryEntry.Address HistoryEntry.Proxy HistoryEntry.Action HistoryEntry.Pool HistoryEntry.Outcome
	HistoryMove.Pool HistoryMove.ID HistoryMove.Outcome History.Warnings`)

// eachText visits every string in a value. With grow, it first makes an element for each slice and pointer.
func eachText(v reflect.Value, field string, grow bool, visit func(field string, text reflect.Value)) {
	switch v.Kind() {
	case reflect.String:
		visit(field, v)
	case reflect.Pointer:
		if grow {
			v.Set(reflect.New(v.Type().Elem()))
		}
		eachText(v.Elem(), field, grow, visit)
	case reflect.Slice:
		if grow {
			v.Set(reflect.MakeSlice(v.Type(), 1, 1))
		}
		for i := range v.Len() {
			eachText(v.Index(i), field, grow, visit)
		}
	case reflect.Struct:
		for i := range v.NumField() {
			if f := v.Type().Field(i); f.IsExported() {
				eachText(v.Field(i), v.Type().Name()+"."+f.Name, grow, visit)
			}
		}
	case reflect.Map, reflect.Interface:
		visit(field+", which this test cannot look into,", reflect.ValueOf(new(`"hush"`)).Elem())
	}
}

func TestEveryFieldForAViewerIsKeylessOrCensored(t *testing.T) {
	var full struct {
		Live    api.Live
		History api.History
	}
	eachText(reflect.ValueOf(&full).Elem(), "", true, func(_ string, text reflect.Value) { text.SetString(`"hush"`) })
	before := fmt.Sprintf("%+v %+v", full, *full.Live.Status.Pools[0].Move)
	shown := []any{censor{}.live(full.Live), censor{}.history(full.History)}
	for _, answer := range shown {
		eachText(reflect.ValueOf(answer), "", false, func(field string, text reflect.Value) {
			if strings.Contains(text.String(), "hush") && !slices.Contains(keyless, field) {
				t.Errorf("%s reaches a viewer", field)
			}
		})
	}
	if fmt.Sprintf("%+v %+v", full, *full.Live.Status.Pools[0].Move) != before {
		t.Error("the censor has changed what it was given")
	}
}

func TestCensoredMessages(t *testing.T) {
	c := censor{map[string]bool{"cache": true}}
	for text, want := range map[string]string{
		`pool "cache": the node's server is down`:           `pool "cache": the node's server is down`,
		`pool "cache": key "user:1" is too large`:           `pool "cache": key (hidden)`,
		`key "cache\"x" is too large`:                       `key (hidden)`,
		`key "a long one that was cu`:                       `key (hidden)`,
		`NOPERM no permissions to access the 'user:1' key`:  `NOPERM no permissions to access the (hidden)`,
		"proxy p1" + loggedProblem + "slow (pool=a key=k1)": "proxy p1" + loggedProblem + "slow (pool=a (hidden))",
	} {
		if got := c.status(api.Status{Problems: []api.Problem{{Problem: text}}}).Problems[0].Problem; got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}

func FuzzNoQuotedKeyPassesTheCensor(f *testing.F) {
	f.Add(`cache" and "`, "", 60)
	f.Add("\xff'", ` pool=a `, 12)
	f.Fuzz(func(t *testing.T, before, after string, cut int) {
		quoted := keyspace.Quote([]byte(before + "hush" + after))
		message := fmt.Sprintf(`pool "cache": key %s is too large`, quoted)
		message = message[:min(max(cut, 0), len(message))]
		c := censor{map[string]bool{"cache": true}}
		for _, shown := range []string{c.text(message), harmlessDetails("pool=a error=" + strconv.Quote(message)), harmlessDetails("from=" + quoted)} {
			if strings.Contains(shown, "hush") {
				t.Errorf("a viewer is shown %s", shown)
			}
		}
	})
}
