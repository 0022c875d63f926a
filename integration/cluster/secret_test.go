package cluster

import (
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

const oldSecret, newSecret = "the secret that is on its way out", "the secret that takes its place"

func writeSecrets(t *testing.T, p *testbed.Proxy, secrets ...string) {
	testbed.WriteFile(t, p.SecretFile, strings.Join(secrets, "\n"))
}

// accepts reports whether a proxy's admin API takes a secret. A request for a
// name other than localhost needs one, even on loopback.
func accepts(t *testing.T, p *testbed.Proxy, secret string) bool {
	conn := testbed.Dial(t, p.Admin)
	defer conn.Close()
	conn.Send("GET /api/v1/ HTTP/1.1\r\nHost: proxy.example\r\nAuthorization: Bearer " + secret + "\r\n\r\n")
	return strings.Contains(conn.ReadLine(), " 200 ")
}

func TestTheSecretRotatesWithoutARestart(t *testing.T) {
	r := newRig(t, 3)
	for _, p := range r.Proxies {
		p.SecretFile = p.WriteFile("secret", oldSecret)
		setFlag(p, "--secret-file", p.SecretFile)
	}
	r.Start()
	r.fill(r.Proxies[0])

	for _, p := range r.Proxies {
		writeSecrets(t, p, oldSecret, newSecret)
	}
	for _, p := range r.Proxies {
		testbed.Eventually(t, "both secrets to work", func() bool { return accepts(t, p, newSecret) && accepts(t, p, oldSecret) })
	}
	for i, p := range r.Proxies {
		writeSecrets(t, p, newSecret)
		testbed.Eventually(t, "the old secret to fail", func() bool { return !accepts(t, p, oldSecret) })
		r.setTimeout(p, 21+i)
		r.awaitTimeout(21+i, r.Proxies...)
		r.expectHits(r.Proxies...)
	}

	// A proxy that missed the rotation is named, and returns once it has caught up.
	leader := r.Leader()
	laggard := r.Others(leader)[0]
	writeSecrets(t, laggard, oldSecret)
	leader.AwaitOutput("status", "shares no secret")
	writeSecrets(t, laggard, newSecret)
	leader.AwaitOutput("status", "No problems.")

	laggard.LoseDataDir()
	writeSecrets(t, laggard, oldSecret)
	dropFlags(laggard, "--expect")
	setFlag(laggard, "--join", leader.Peer)
	expectRefusal(t, laggard, "shares no secret", "--secret-file")
	for _, p := range r.Proxies {
		if log := p.Log(); strings.Contains(log, oldSecret) || strings.Contains(log, newSecret) {
			t.Errorf("%s logged a secret", p.Name)
		}
	}
}
