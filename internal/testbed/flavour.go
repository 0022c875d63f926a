package testbed

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// Flavour is a version of Redis or Valkey that a test asks for by name.
type Flavour string

// The flavours. scripts/install-deps.sh installs each in .tools. A variable
// such as RINGPROXY_TEST_REDIS8 names another program for it.
const (
	Redis7 Flavour = "redis7" // 7.0
	Redis8 Flavour = "redis8"
	Valkey Flavour = "valkey"
)

// Flavours lists them all.
var Flavours = []Flavour{Redis7, Redis8, Valkey}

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
