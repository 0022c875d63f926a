package observe

import (
	"errors"
	"net/http"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/internal/admin/api"
)

func TestWhatIfForetellsTheChange(t *testing.T) {
	t.Parallel()
	servers := testbed.StartServers(t, testbed.Redis, 3)
	p := testbed.StartProxy(t, testbed.Topology(testbed.Pool(t, pool, servers[:2])), "--data-dir", t.TempDir())
	ask := func(q api.Remap) (report api.RemapReport, err error) {
		err = (&api.Client{Addrs: []string{p.Admin}}).Call(t.Context(), testbed.Patience, http.MethodPost, "remaps", q, &report)
		return report, err
	}
	for want, q := range map[string]api.Remap{
		"name one node":      {Add: "c", Remove: "a"},
		"already has":        {Add: "a"},
		"has no node":        {Remove: "z"},
		"use 1 to":           {Add: "c", Weight: -1},
		"after the change":   {Add: "c", Weight: 1 << 30},
		"over 255 bytes":     {Add: strings.Repeat("c", 256)},
		"the limit is 100":   {Add: "c", Keys: make([]string, 101)},
		"is not escaped":     {Add: "c", Keys: []string{`\`}},
		`no pool "elsewhere`: {Add: "c", Pool: "elsewhere"},
	} {
		if _, err := ask(q); !errors.As(err, new(*api.Error)) || !strings.Contains(err.Error(), want) {
			t.Errorf("want a refusal with %q, got: %v", want, err)
		}
	}

	report, err := ask(api.Remap{Add: "c", Weight: 2, Keys: []string{hottest}})
	testbed.Must(t, err)
	var from, to string
	for i, path := range report.Distributions[0].Paths {
		from += path.From + "\t" + report.Followed[i] + "\n"
		to += path.To + "\t" + report.Followed[i] + "\n"
	}
	locate := append([]string{"locate"}, report.Followed...)
	before := p.MustCtl(locate...)
	p.MustCtl("add-node", "c", servers[2].Addr, "--weight", "2")
	if after := p.MustCtl(locate...); before != from || after != to || from == to || report.Followed[0] != hottest {
		t.Errorf("foretold:\n%s\n%s\nfound:\n%s\n%s", from, to, before, after)
	}
}
