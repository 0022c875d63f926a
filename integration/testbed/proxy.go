package testbed

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync"

	"ringproxy/internal/tools/login"
)

// Proxy is a `ringproxy serve` process.
type Proxy struct {
	*Process
	Admin string
	// Config is the path of its topology file, if it has one.
	Config string
	// ID, Peer, DataDir and SecretFile are set for a member of a Cluster.
	ID, Peer, DataDir, SecretFile string

	pools  map[string]string
	logins sync.Map // by secret, since deriving its key is slow
}

// StartProxy serves the text of a topology file, and waits for /ready.
func StartProxy(t T, topology string, args ...string) *Proxy {
	t.Helper()
	return Host{}.StartProxy(t, topology, args...)
}

// StartProxy starts a proxy on h.
func (h Host) StartProxy(t T, topology string, args ...string) *Proxy {
	t.Helper()
	p := h.NewProxy(t, topology, args...)
	p.Start()
	return p
}

// NewProxy prepares a proxy without starting it. With an empty topology it
// gets no --config.
func (h Host) NewProxy(t T, topology string, args ...string) *Proxy {
	t.Helper()
	p := &Proxy{Admin: h.FreeAddr(t), pools: listenAddrs(t, topology)}
	p.Process = h.NewProcess(t, "ringproxy "+p.Admin, Binary(t, "ringproxy"), "serve", "--admin", p.Admin)
	if topology != "" {
		p.Config = p.WriteFile("topology.yaml", topology)
		p.Args = append(p.Args, "--config", p.Config)
	}
	p.Args = append(p.Args, args...)
	return p
}

// Listen gives a pool another address from the next start on.
func (p *Proxy) Listen(pool, addr string) {
	if i := slices.Index(p.Args, "--listen="+pool+"="+p.pools[pool]); i >= 0 {
		p.Args = slices.Delete(p.Args, i, i+1)
	}
	p.pools[pool] = addr
	p.Args = append(p.Args, "--listen="+pool+"="+addr)
}

// Start launches the proxy and waits for /ready.
func (p *Proxy) Start() {
	p.t.Helper()
	p.Launch()
	p.AwaitReady()
}

// Restart kills the proxy if it is running, and starts it with the same
// addresses and files.
func (p *Proxy) Restart() {
	p.t.Helper()
	p.Kill()
	p.Start()
}

// AwaitReady waits for /ready.
func (p *Proxy) AwaitReady() {
	p.t.Helper()
	p.Await("to be ready", p.checkReady)
}

// Ready asks /ready once. Any goroutine may call it.
func (p *Proxy) Ready() bool { return p.checkReady() == nil }

func (p *Proxy) checkReady() error {
	response, err := p.adminClient().Get("http://" + p.Admin + "/ready")
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}

// Get decodes the answer of a route of the admin API, without the cost of
// starting proxyctl. Any goroutine may call it.
func (p *Proxy) Get(path string, answer any) error {
	return p.fetch(path, func(body io.Reader) error { return json.NewDecoder(body).Decode(answer) })
}

// Metrics returns the text of /metrics.
func (p *Proxy) Metrics() string {
	p.t.Helper()
	var text strings.Builder
	Must(p.t, p.fetch("/metrics", func(body io.Reader) error {
		_, err := io.Copy(&text, body)
		return err
	}))
	return text.String()
}

func (p *Proxy) fetch(path string, read func(body io.Reader) error) error {
	request, err := http.NewRequest(http.MethodGet, "http://"+p.Admin+path, nil)
	if err != nil {
		return err
	}
	client := p.adminClient()
	if p.SecretFile != "" {
		secrets, err := os.ReadFile(p.SecretFile)
		if err != nil {
			return err
		}
		first, _, _ := strings.Cut(string(secrets), "\n")
		kept, _ := p.logins.LoadOrStore(first, &login.Login{Secrets: []string{first}, Dial: p.Host.dialContext})
		client.Transport, request.Close = kept.(*login.Login), true
	}
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return read(response.Body)
}

func (p *Proxy) adminClient() *http.Client {
	return &http.Client{Transport: &http.Transport{DialContext: p.Host.dialContext, DisableKeepAlives: true}, Timeout: Patience / 10}
}

// Addr returns the address on which the proxy serves a pool.
func (p *Proxy) Addr(pool string) string {
	p.t.Helper()
	addr, ok := p.pools[pool]
	if !ok {
		p.t.Fatalf("%s has no pool %q", p.Name, pool)
	}
	return addr
}

// Dial connects to a pool.
func (p *Proxy) Dial(pool string) *Conn {
	p.t.Helper()
	return p.Host.Dial(p.t, p.Addr(pool))
}

// Ctl runs proxyctl against this proxy, on its host. Any goroutine may call it.
func (p *Proxy) Ctl(args ...string) Result {
	p.t.Helper()
	return p.Host.Ctl(p.t, slices.Concat(ctlFlags(p.Admin, p.SecretFile), args)...)
}

// MustCtl is Ctl for a command that must succeed. It returns standard output.
func (p *Proxy) MustCtl(args ...string) string {
	p.t.Helper()
	return p.Ctl(args...).Must(p.t)
}

// Status returns what `proxyctl status` says of this proxy.
func (p *Proxy) Status() Status {
	p.t.Helper()
	status, err := p.TryStatus()
	Must(p.t, err)
	return status
}

// TryStatus is Status for a proxy that may not answer.
func (p *Proxy) TryStatus() (Status, error) {
	p.t.Helper()
	return parseStatus(p.Ctl("--json", "status"))
}

// AwaitOutput runs a command of proxyctl until its standard output has each of
// the texts.
func (p *Proxy) AwaitOutput(command string, texts ...string) {
	p.t.Helper()
	Retry(p.t, "proxyctl "+command, func() error {
		result := p.Ctl(command)
		if CheckText(result.Stdout, texts...) != nil {
			return fmt.Errorf("want %q from %v", texts, result)
		}
		return nil
	})
}

// AwaitProblem waits until status lists a problem of a kind whose description has
// the text, and returns it.
func (p *Proxy) AwaitProblem(kind, text string) (found Problem) {
	p.t.Helper()
	Retry(p.t, fmt.Sprintf("a problem of the kind %s with %q", kind, text), func() error {
		status := p.Status()
		for _, found = range status.ProblemsOf(kind) {
			if strings.Contains(found.Problem, text) {
				return nil
			}
		}
		return fmt.Errorf("the problems are %q", status.Problems)
	})
	return found
}

// LoseDataDir kills the proxy if it is running, and deletes its data directory.
func (p *Proxy) LoseDataDir() {
	p.t.Helper()
	p.Kill()
	Must(p.t, os.RemoveAll(p.DataDir))
}
