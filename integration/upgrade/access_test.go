package upgrade

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// TestTheAdminAddressIsUpgraded follows the upgrade step for a cluster whose
// Prometheus and proxyctl, on another host, send the secret in the clear.
func TestTheAdminAddressIsUpgraded(t *testing.T) {
	forEachRelease(t, func(t *testing.T, r release) {
		network := netns.New(t)
		hosts, desk := network.AddHosts(2), network.AddHost()
		c := testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, "cache", desk.StartServers(t, testbed.Redis, 1), patient)), netns.Plain(hosts)...)
		first, last, secret := c.Proxies[0], c.Proxies[1], strings.TrimSpace(testbed.ReadFile(t, c.SecretFile))
		for _, p := range c.Proxies {
			r.Install(p)
			p.Launch()
		}
		scrape := func(p *testbed.Proxy, bearer string) int {
			request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, "http://"+p.Admin+"/metrics", nil)
			testbed.Must(t, err)
			request.Header.Set("Authorization", "Bearer "+bearer)
			response, err := (&http.Transport{DialContext: desk.DialContext, DisableKeepAlives: true}).RoundTrip(request)
			testbed.Must(t, err)
			defer response.Body.Close()
			_, _ = io.Copy(io.Discard, response.Body)
			return response.StatusCode
		}
		awaitStatus := func(texts ...string) {
			t.Helper()
			first.AwaitOutput("status", texts...)
		}
		last.AwaitReady()
		testbed.Retry(t, "the cluster to form", func() error {
			status := r.Ctl(last, "--json", "status").Stdout
			return testbed.CheckText(strings.Repeat("voter ", strings.Count(status, `"voter": true`)), "voter voter")
		})

		capture := network.Capture(desk)
		testbed.ExpectText(t, desk.Ctl(t, "--addr", first.Admin, "--secret-file", c.SecretFile, "status").String(), "exit code 1", "earlier release")
		scrape(first, "the-end")
		testbed.Eventually(t, "the capture to catch up", func() bool { return capture.Count("the-end") > 0 })
		if capture.Count(secret) > 0 {
			t.Error("proxyctl sent the secret to a proxy of the release")
		}

		t.Log("in the middle, scrapes go on, and nothing holds up the next step")
		stop(t, first)
		first.Upgrade()
		first.Start()
		if status := scrape(first, secret); status != http.StatusOK {
			t.Errorf("a scrape got %d", status)
		}
		awaitStatus("No problems", "rotate the secret")
		testbed.ExpectText(t, c.Ctl("token", "prometheus", "--role", string(api.Viewer)).String(), "exit code 1", "cannot keep tokens yet")
		testbed.ExpectText(t, r.Ctl(first, "status").String(), "exit code 1", "use this release's proxyctl")
		first.MustCtl("purge", "--prefix", "k", "--yes")
		if storedBy(t, first).Format >= router.FormatStamps {
			t.Error("the format has risen too soon")
		}

		t.Log("at the end, a token takes the secret's place")
		stop(t, last)
		last.Upgrade()
		last.Start()
		awaitNewestFormat(t, c.Proxies...)
		token := strings.TrimSpace(c.MustCtl("token", "prometheus", "--role", string(api.Viewer)))
		last.AwaitProblem(string(api.SecretExposed), "reached proxy p1")
		last.AwaitOutput("history", "purge")
		for _, p := range c.Proxies {
			if old, now := scrape(p, secret), scrape(p, token); old != http.StatusForbidden || now != http.StatusOK {
				t.Errorf("%s gave the secret %d, and the token %d", p.Name, old, now)
			}
		}
	})
}
