package access

import (
	"context"
	"encoding/base64"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/login"
)

// site is three proxies on hosts of their own, and a desk from which they are used.
type site struct {
	*testbed.Cluster
	network *netns.Network
	hosts   []*netns.Host
	desk    *netns.Host
	server  *testbed.Server
	capture *netns.Capture
	secret  string
	tokens  map[api.Role]string
}

func (s site) withSecret(p *testbed.Proxy, secret string) *api.Client {
	return &api.Client{Addrs: []string{p.Admin}, Transport: &login.Login{Secrets: []string{secret}, Dial: s.desk.DialContext}, LeaderWait: testbed.Patience}
}

func (s site) as(role api.Role, p *testbed.Proxy) *api.Client {
	return clientOf(s.desk.Host, p, s.tokens[role])
}

func TestOverANetwork(t *testing.T) {
	t.Parallel()
	s := site{network: netns.New(t), tokens: map[api.Role]string{}}
	s.hosts, s.desk = s.network.AddHosts(3), s.network.AddHost()
	s.capture = s.network.Capture(s.network.Hosts()...)
	s.server = s.desk.StartServer(t, testbed.Redis)
	s.Cluster = testbed.NewCluster(t, testbed.Topology(testbed.Pool(t, pool, []*testbed.Server{s.server}, patient)), netns.Plain(s.hosts)...)
	s.secret = strings.TrimSpace(testbed.ReadFile(t, s.SecretFile))
	s.Start()
	_ = t.Run("no secret is in a capture", s.nothingLeaks) &&
		t.Run("an exposure is reported until it is mended", s.exposure) &&
		t.Run("a proxy that is cut off", s.cutOff)
}

func (s site) nothingLeaks(t *testing.T) {
	first, last := s.Proxies[0], s.Proxies[2]
	s.tokens[api.Admin] = strings.TrimSpace(s.desk.Ctl(t, "--addr", first.Admin, "--secret-file", s.SecretFile, "token", "admin", "--role", "admin").Must(t))
	for _, role := range []api.Role{api.Viewer, api.Operator} {
		s.tokens[role] = issue(t, s.as(api.Admin, last), string(role), role)
	}
	s.desk.Ctl(t, "--addr", "http://"+last.Admin, "--token-file", last.WriteFile("token", s.tokens[api.Operator]), "purge", "--prefix", "k", "--yes").Must(t)
	for _, p := range s.Proxies {
		testbed.ExpectText(t, awaitEntry(t, s.as(api.Viewer, p), "operator", "purge", api.EndedDone), `"address":"`+s.desk.IP, `"proxy":"p3"`)
		if status, answer := plain(t, s.desk.Host, p, s.tokens[api.Viewer], http.MethodGet, "/metrics", ""); status != http.StatusOK {
			t.Errorf("a scrape got %d %.100s", status, answer)
		}
	}
	// Nor is it sent to what cannot prove itself, such as a Redis server.
	if result := first.Host.Ctl(t, "--addr", s.server.Addr, "--secret-file", s.SecretFile, "status"); result.Code != 1 {
		t.Errorf("%v", result)
	}
	for path, want := range map[string][2]int{
		"/ready": {200, 200}, "/metrics": {401, 200}, "/": {403, 403}, "/assets/main.js": {403, 403}, "/api/v1/status": {403, 403}, "/debug/pprof/heap": {403, 403},
	} {
		without, _ := plain(t, s.desk.Host, first, "", http.MethodGet, path, "")
		if with, _ := plain(t, s.desk.Host, first, s.tokens[api.Viewer], http.MethodGet, path, ""); [2]int{without, with} != want {
			t.Errorf("in plain HTTP, %s gave %d, and to a viewer %d; want %d", path, without, with, want)
		}
	}

	// The capture has caught up once it has these, as each was sent and as it was received.
	for _, p := range s.Proxies {
		plain(t, s.desk.Host, p, "", http.MethodGet, "/ready?the-end", "")
	}
	testbed.Eventually(t, "the capture to catch up", func() bool { return s.capture.Count("the-end") >= 2*len(s.Proxies) })
	for _, credential := range []string{s.secret, s.tokens[api.Admin], s.tokens[api.Operator]} {
		for _, form := range []string{credential, hex.EncodeToString([]byte(credential)), base64.RawStdEncoding.EncodeToString([]byte(credential[:24]))} {
			if frames := s.capture.Count(form); frames > 0 {
				t.Errorf("%d frames have the credential %.8s…", frames, credential)
			}
		}
	}
	// The capture has the handshakes of proxyctl, those of peers, and the scrapes.
	ofProxyctl := s.capture.Count("ringproxy-admin-")
	if ofProxyctl == 0 || s.capture.Count("ringproxy-") <= ofProxyctl || s.capture.Count(s.tokens[api.Viewer]) == 0 {
		t.Error("the capture lacks some of the traffic")
	}
	s.awaitExposed(t, s.secret)
}

// awaitExposed waits until every proxy lists exposures of exactly these kinds.
func (s site) awaitExposed(t *testing.T, secret string, kinds ...api.ProblemKind) {
	t.Helper()
	for _, p := range s.Proxies {
		client := s.withSecret(p, secret)
		testbed.Retry(t, fmt.Sprint(p.Name, " to list ", kinds), func() error {
			status, err := client.Status(t.Context())
			var listed []api.ProblemKind
			for _, problem := range status.Problems {
				if problem.Kind == api.SecretExposed || problem.Kind == api.TokenExposed {
					listed = append(listed, problem.Kind)
				}
			}
			if slices.Sort(listed); err != nil || !slices.Equal(listed, kinds) {
				return fmt.Errorf("%+v (%v)", status.Problems, err)
			}
			return nil
		})
	}
}

// exposure is also the control of nothingLeaks: the same capture does see a secret that is sent.
func (s site) exposure(t *testing.T) {
	careless := issue(t, s.as(api.Admin, s.Proxies[0]), "careless", api.Operator)
	for i, credential := range []string{s.secret, careless} {
		if status, answer := plain(t, s.desk.Host, s.Proxies[i], credential, http.MethodGet, "/metrics", ""); status != http.StatusForbidden || !strings.Contains(answer, "unencrypted") {
			t.Errorf("got %d %.100s", status, answer)
		}
		testbed.Eventually(t, "the capture to see what is sent", func() bool { return s.capture.Count(credential) > 0 })
	}
	s.awaitExposed(t, s.secret, api.SecretExposed, api.TokenExposed)
	forgotten := s.Proxies[0]
	forgotten.Args[slices.Index(forgotten.Args, "--secret-file")+1] = forgotten.WriteFile("own-secret", s.secret+"\n")
	forgotten.Restart()
	testbed.ExpectText(t, s.Proxies[0].Ctl("status").Stdout, "rotate the secret", "token careless", "from "+s.desk.IP)

	const next = "the-secret-that-takes-its-place"
	testbed.WriteFile(t, s.SecretFile, s.secret+"\n"+next+"\n")
	forgotten.WriteFile("own-secret", s.secret+"\n"+next+"\n")
	s.awaitExposed(t, next, api.SecretExposed, api.TokenExposed)
	testbed.WriteFile(t, s.SecretFile, next+"\n")
	for _, p := range s.Proxies {
		testbed.Retry(t, p.Name+" to name the proxy that has the old secret", func() error {
			status, err := s.withSecret(p, next).Status(t.Context())
			return testbed.CheckText(fmt.Sprint(status.Problems, err), "still accepted by proxy p1 ")
		})
	}
	forgotten.WriteFile("own-secret", next+"\n")
	s.awaitExposed(t, next, api.TokenExposed)
	_, err := s.withSecret(s.Proxies[1], s.secret).Status(t.Context())
	expectError(t, err, "does not know the secret")
	testbed.Retry(t, "a token to outlive the secret", func() error {
		_, err := s.as(api.Admin, s.Proxies[1]).RevokeToken(t.Context(), "careless")
		return err
	})
	s.awaitExposed(t, next)
}

func (s site) cutOff(t *testing.T) {
	s.AwaitWhole()
	kept, lost := s.Proxies[0], s.Proxies[2]
	operator := s.as(api.Operator, lost)
	operator.LeaderWait = 0
	tail := func(ctx context.Context) error {
		_, err := operator.Tail(ctx, api.Tail{Stop: true})
		return err
	}
	testbed.Retry(t, "a tail", func() error { return tail(t.Context()) })
	s.network.Cut(s.hosts[2:], s.hosts[:2])
	testbed.Eventually(t, "the others to do without it", func() bool {
		status, err := s.as(api.Viewer, kept).Status(t.Context())
		return err == nil && status.Leader != "" && status.Leader != lost.ID && !status.Proxies[2].InTouch
	})
	outcome, err := s.as(api.Admin, kept).RevokeToken(t.Context(), "operator")
	testbed.Must(t, err)
	testbed.ExpectText(t, outcome.Message, "proxy p3 is out of touch")
	_, err = s.as(api.Operator, s.Proxies[1]).WhoAmI(t.Context())
	expectError(t, err, "does not know the token")
	testbed.Retry(t, "it to doubt the token", func() error { return testbed.CheckText(fmt.Sprint(tail(t.Context())), "would miss a revocation") })
	testbed.ExpectText(t, lost.Host.Ctl(t, "--addr", lost.Admin, "--token-file", lost.WriteFile("token", s.tokens[api.Operator]), "whoami").Stdout, "held to the role viewer")

	// It can still be watched, and the secret's holder can still act, which is recorded later.
	if status, answer := plain(t, s.desk.Host, lost, s.tokens[api.Viewer], http.MethodGet, "/metrics", ""); status != http.StatusOK {
		t.Errorf("a scrape got %d %.100s", status, answer)
	}
	lost.MustCtl("purge", "--prefix", "k", "--yes")
	s.network.Heal()
	awaitEntry(t, s.as(api.Viewer, kept), api.SecretHolder, "purge", api.EndedDone)
	testbed.Retry(t, "it to learn of the revocation", func() error { return testbed.CheckText(fmt.Sprint(tail(t.Context())), "has been revoked") })

	// A proxy that removes itself cannot write down how that ended, so the leader does.
	s.AwaitWhole()
	_, err = s.as(api.Admin, lost).RemoveProxy(t.Context(), lost.ID)
	testbed.Must(t, err)
	awaitEntry(t, s.as(api.Viewer, kept), "admin", "remove-proxy", api.EndedDone)
}
