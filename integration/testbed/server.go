package testbed

import (
	"bufio"
	"cmp"
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/router"
)

// The protocols that there are servers for.
const (
	Redis     = router.Redis
	Memcached = router.Memcached
)

// Server is a real Redis or memcached. It saves nothing unless told to.
type Server struct {
	*Process
	Protocol router.Protocol
	Addr     string
}

// StartRedis starts redis-server, or the program that RINGPROXY_TEST_REDIS names.
func StartRedis(t T, args ...string) *Server {
	t.Helper()
	return Host{}.StartServer(t, Redis, args...)
}

// StartMemcached starts memcached, or the program that RINGPROXY_TEST_MEMCACHED names.
func StartMemcached(t T, args ...string) *Server {
	t.Helper()
	return Host{}.StartServer(t, Memcached, args...)
}

// StartServers starts n servers with the same extra arguments.
func StartServers(t T, protocol router.Protocol, n int, args ...string) []*Server {
	t.Helper()
	return Host{}.StartServers(t, protocol, n, args...)
}

// StartServer starts one server on h.
func (h Host) StartServer(t T, protocol router.Protocol, args ...string) *Server {
	t.Helper()
	return h.StartServers(t, protocol, 1, args...)[0]
}

// StartServers starts n servers on h.
func (h Host) StartServers(t T, protocol router.Protocol, n int, args ...string) []*Server {
	t.Helper()
	servers := make([]*Server, n)
	for i := range servers {
		servers[i] = h.NewServer(t, protocol, h.FreeAddr(t), args...)
		servers[i].Launch()
	}
	for _, s := range servers {
		s.Await("to answer", s.probe)
	}
	return servers
}

// NewServer prepares a server on addr without starting it.
func (h Host) NewServer(t T, protocol router.Protocol, addr string, args ...string) *Server {
	t.Helper()
	ip, port, err := net.SplitHostPort(addr)
	Must(t, err)
	var base []string
	if protocol == Memcached {
		// memcached wants -u when it is run by root, and ignores it otherwise.
		base = []string{Program(t, cmp.Or(os.Getenv("RINGPROXY_TEST_MEMCACHED"), "memcached")),
			"-l", ip, "-p", port, "-U", "0", "-t", "1", "-u", "root"}
	} else {
		base = []string{h.Flavour.program(t),
			"--bind", ip, "--port", port, "--save", "", "--protected-mode", "no",
			"--repl-diskless-sync", "yes", "--repl-diskless-sync-delay", "0"}
		if !h.Flavour.isRedis6(t) { // which always allows DEBUG, and does not know the setting
			base = append(base, "--enable-debug-command", "yes")
		}
	}
	process := h.NewProcess(t, string(protocol)+" "+addr, slices.Concat(base, args)...)
	return &Server{Process: process, Protocol: protocol, Addr: addr}
}

// Program returns the path of a program that the test cannot do without.
func Program(t T, name string) string {
	t.Helper()
	path, err := exec.LookPath(name)
	if err != nil {
		t.Fatalf("%v; install it, or run scripts/install-deps.sh (make test does)", err)
	}
	return path
}

// Start launches the server and waits until it answers.
func (s *Server) Start() {
	s.t.Helper()
	s.Launch()
	s.Await("to answer", s.probe)
}

// Restart kills the server if it is running and starts it on the same address.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.Start()
}

func (s *Server) probe() error {
	conn, err := s.Host.dial(s.Addr)
	if err != nil {
		return err
	}
	defer conn.Close()
	if s.Protocol == Memcached {
		return nil // it listens only once it can serve
	}
	if err := conn.SetDeadline(time.Now().Add(Patience)); err != nil {
		return err
	}
	if _, err := io.WriteString(conn, "PING\r\n"); err != nil {
		return err
	}
	reply, err := bufio.NewReader(conn).ReadString('\n')
	if strings.HasPrefix(reply, "-LOADING") {
		return errors.New(reply)
	}
	return err
}

// Dial connects to the server.
func (s *Server) Dial() *Conn {
	s.t.Helper()
	return s.Host.Dial(s.t, s.Addr)
}

// Do sends one Redis command on a new connection and returns the raw reply.
func (s *Server) Do(args ...string) string {
	s.t.Helper()
	c := s.Dial()
	defer c.Close()
	return c.Do(args...)
}

// Stat returns one field of Redis's INFO or memcached's stats, or "" if it has
// none of that name. It makes a new connection.
func (s *Server) Stat(name string) string {
	s.t.Helper()
	c := s.Dial()
	defer c.Close()
	var report, label string
	if s.Protocol == Memcached {
		c.Send("stats\r\n")
		report, label = c.ReadThrough("END\r\n"), "STAT "+name+" "
	} else {
		report, label = c.Do("INFO", "everything"), "\n"+name+":"
	}
	_, rest, _ := strings.Cut(report, label)
	value, _, _ := strings.Cut(rest, "\r\n")
	return value
}

// StatInt is Stat for a field that must be there, and be a whole number.
func (s *Server) StatInt(name string) int64 {
	s.t.Helper()
	n, err := strconv.ParseInt(s.Stat(name), 10, 64)
	if err != nil {
		s.t.Fatalf("%s of %s: %v", name, s.Name, err)
	}
	return n
}
