package testbed

import (
	"cmp"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
)

// Flavour is a version of Redis or Valkey that a test asks for by name.
type Flavour string

// The flavours. scripts/install-deps.sh installs each in .tools. A variable
// such as RINGPROXY_TEST_REDIS8 names another program for it.
const (
	Redis6 Flavour = "redis6" // 6.2
	Redis7 Flavour = "redis7" // 7.0
	Redis8 Flavour = "redis8"
	Valkey Flavour = "valkey"
)

var (
	// Flavours lists those that have all of Redis 7's commands.
	Flavours = []Flavour{Redis7, Redis8, Valkey}
	// AllFlavours has the oldest supported release too.
	AllFlavours = []Flavour{Redis6, Redis7, Redis8, Valkey}
)

// Start starts a server of this flavour on loopback. Elsewhere, set Host.Flavour.
func (f Flavour) Start(t T, args ...string) *Server {
	t.Helper()
	return Host{Flavour: f}.StartServer(t, Redis, args...)
}

func (f Flavour) program(t T) string {
	t.Helper()
	if f == "" {
		return Program(t, cmp.Or(os.Getenv("RINGPROXY_TEST_REDIS"), "redis-server"))
	}
	root, err := moduleRoot()
	Must(t, err)
	return Program(t, cmp.Or(os.Getenv("RINGPROXY_TEST_"+strings.ToUpper(string(f))), filepath.Join(root, ".tools", "bin", string(f))))
}

// OnRedis6 reports whether the servers that name no flavour are Redis 6. It has no
// functions, shard channels or script flags, and lacks some commands and options.
func OnRedis6(t T) bool {
	t.Helper()
	return Flavour("").isRedis6(t)
}

// versions has what each program prints for --version, by its path.
var versions sync.Map

func (f Flavour) isRedis6(t T) bool {
	t.Helper()
	program := f.program(t)
	version, known := versions.Load(program)
	if !known {
		output, err := exec.Command(program, "--version").Output()
		Must(t, err)
		version = string(output)
		versions.Store(program, version)
	}
	return strings.Contains(version.(string), " v=6.")
}
