//go:build linux

package install

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"gopkg.in/yaml.v3"

	"ringproxy/integration/testbed"
	"ringproxy/integration/testbed/netns"
)

// object is what the test needs of a ConfigMap or a StatefulSet.
type object struct {
	Kind string
	Data map[string]string
	Spec struct {
		Replicas int
		Service  string `yaml:"serviceName"`
		Template struct {
			Spec struct {
				Containers []struct {
					Args      []string
					Env       []struct{ Name, Value string }
					Readiness struct {
						Get struct{ Path string } `yaml:"httpGet"`
					} `yaml:"readinessProbe"`
					Mounts []struct {
						Name string
						Path string `yaml:"mountPath"`
					} `yaml:"volumeMounts"`
				}
			}
		}
	}
}

// forHTTPS matches the lines of the manifest that are uncommented to give the pods a certificate.
var forHTTPS = regexp.MustCompile(`(?m)^( +)# (- .*tls)`)

func readManifest(t *testing.T, https bool) map[string]object {
	manifest, objects := read(t, checkout, "configs/kubernetes/ringproxy.yaml"), make(map[string]object)
	if https {
		manifest = forHTTPS.ReplaceAllString(manifest, "$1$2")
	}
	for text := range strings.SplitSeq(manifest, "\n---\n") {
		var o object
		testbed.Must(t, yaml.Unmarshal([]byte(text), &o))
		objects[o.Kind] = o
	}
	return objects
}

// launchPod runs the manifest's container on a host, with a directory for its mounts, and returns its environment.
// The replacements turn the names of other pods into addresses.
func launchPod(t *testing.T, host testbed.Host, name string, certificate *testbed.Identity, replacements []string) (*testbed.Proxy, []string) {
	objects := readManifest(t, certificate != nil)
	container := objects["StatefulSet"].Spec.Template.Spec.Containers[0]
	p := host.NewProxy(t, "")
	p.Admin = host.IP + ":7400"
	var mounts []string
	for _, mount := range container.Mounts {
		mounts = append(mounts, mount.Path, p.Dir)
	}
	localize := strings.NewReplacer(append(mounts, replacements...)...).Replace
	p.SecretFile = p.WriteFile("secret", "one secret for all three pods")
	p.WriteFile("ringproxy.yaml", localize(objects["ConfigMap"].Data["ringproxy.yaml"]))
	if certificate != nil {
		p.WriteFile("tls.crt", read(t, certificate.CertFile))
		p.WriteFile("tls.key", read(t, certificate.KeyFile))
	}
	args := localize(strings.ReplaceAll(strings.Join(container.Args, "\n"), "$(POD)", name))
	p.Args = append(p.Args[:1], strings.Split(args, "\n")...)
	p.Launch()
	var env []string
	for _, variable := range container.Env {
		env = append(env, variable.Name+"="+localize(variable.Value))
	}
	return p, env
}

// No pod is run. Each proxy has a network namespace, and the manifest's arguments, environment,
// topology and ports. The last has the lines for https too.
func TestTheStatefulSet(t *testing.T) {
	t.Parallel()
	set := readManifest(t, false)["StatefulSet"].Spec
	network := netns.New(t)
	hosts, outside := network.AddHosts(set.Replicas), network.AddHost()
	var names []string
	for i, host := range hosts {
		names = append(names, fmt.Sprintf("redis-%d.redis:6379", i), outside.StartServer(t, testbed.Redis).Addr,
			fmt.Sprintf("ringproxy-%d.%s", i, set.Service), host.IP)
	}
	authority := testbed.NewIdentity(t, "authority", nil)
	first, env := launchPod(t, hosts[0].Host, "ringproxy-0", nil, names)
	second, _ := launchPod(t, hosts[1].Host, "ringproxy-1", nil, names)
	last, _ := launchPod(t, hosts[2].Host, "ringproxy-2", testbed.NewIdentity(t, "ringproxy", authority), names)
	for _, p := range []*testbed.Proxy{first, second, last} {
		p.AwaitReady()
	}
	testbed.Eventually(t, "three voters", func() bool { return first.Status().Voters() == 3 })

	roots := x509.NewCertPool()
	roots.AddCert(authority.Leaf)
	expect := func(want int, from *netns.Host, url, token string) string {
		t.Helper()
		code, body := fetch(t, from.DialContext, roots, url, token)
		if code != want {
			t.Errorf("%s from %s: status %d, want %d: %.300s", url, from.IP, code, want, body)
		}
		return body
	}

	t.Log("kubectl exec")
	pod := hosts[0].Host
	pod.Env = env
	token := strings.TrimSpace(pod.Ctl(t, "token", "prometheus", "--role", "viewer").Must(t))

	t.Log("probes, clients and scrapes, over IPv4 and IPv6")
	for _, host := range hosts {
		for _, ip := range []string{host.IP, host.IPv6} {
			admin := "http://" + net.JoinHostPort(ip, "7400")
			expect(http.StatusOK, outside, admin+set.Template.Spec.Containers[0].Readiness.Get.Path, "")
			outside.Dial(t, net.JoinHostPort(ip, "6380")).Exchange(testbed.RESP("SET", ip, "v"), "+OK\r\n")
			expectText(t, expect(http.StatusOK, outside, admin+"/metrics", token), "ringproxy_ready 1")
			expect(http.StatusUnauthorized, outside, admin+"/metrics", "")
			expect(http.StatusForbidden, outside, admin+"/", "")
		}
	}

	t.Log("kubectl port-forward, which connects from inside the pod")
	expectText(t, expect(http.StatusUnauthorized, hosts[1], "http://127.0.0.1:7400/", ""), "Sign in")
	expect(http.StatusOK, hosts[1], "http://127.0.0.1:7400/api/v1/live", token)
	expect(http.StatusOK, hosts[2], "https://127.0.0.1:7400/api/v1/live", token)

	t.Log("and none of that has exposed the secret")
	testbed.Retry(t, "a clean status", func() error { return testbed.CheckText(pod.Ctl(t, "status").Stdout, "No problems") })
}

// fetch returns the status and the body of a page. The token may be empty.
func fetch(t *testing.T, dial func(context.Context, string, string) (net.Conn, error), roots *x509.CertPool, url, token string) (int, string) {
	t.Helper()
	request, err := http.NewRequestWithContext(t.Context(), http.MethodGet, url, nil)
	testbed.Must(t, err)
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	transport := &http.Transport{DialContext: dial, TLSClientConfig: &tls.Config{RootCAs: roots}, DisableKeepAlives: true}
	response, err := (&http.Client{Transport: transport, Timeout: testbed.Patience}).Do(request)
	testbed.Must(t, err)
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	testbed.Must(t, err)
	return response.StatusCode, string(body)
}
