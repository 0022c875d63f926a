package config

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"

	"ringproxy/router"
)

const (
	maxSocketPath = 107 // the kernel's
	maxHost       = 253
)

// checkAddr checks the form of host:port or a socket path. A listener may
// leave out the host, and give port 0 for any free one. The error completes a
// sentence about the address.
func checkAddr(addr string, listener bool) error {
	switch {
	case addr == "":
		return errors.New("is missing; give host:port, or the path of a Unix socket")
	case strings.Contains(addr, "://"):
		// Not quoted, for a URL may hold a password.
		return errors.New("is a URL; give only host:port")
	case strings.Contains(addr, "${"):
		return fmt.Errorf("is %s, but only passwords can name a variable; give host:port", quote(addr))
	case router.Network(addr) == "unix":
		if len(addr) > maxSocketPath || !isWord(strings.ReplaceAll(addr, " ", ""), maxSocketPath) {
			return fmt.Errorf("is %s; a socket's path has at most %d bytes, all printable", quote(addr), maxSocketPath)
		}
		return nil
	}
	host, port, err := net.SplitHostPort(addr)
	if err != nil || !isHost(host) && (host != "" || !listener) {
		return fmt.Errorf(`is %s; give host:port, such as 127.0.0.1:6379 or "[::1]:6379", or a socket's path with a / in it`, quote(addr))
	}
	if n, err := strconv.ParseUint(port, 10, 16); err != nil || n == 0 && !listener {
		return fmt.Errorf("is %s; use a port from 1 to 65535", quote(addr))
	}
	return nil
}

func isHost(host string) bool {
	if _, err := netip.ParseAddr(host); err == nil {
		return isWord(host, maxHost)
	}
	mistypedIP := strings.Trim(host, "0123456789.") == ""
	return isWord(host, maxHost) && !mistypedIP && !strings.ContainsAny(host, ":@,;*")
}

// clash reports whether two listeners cannot both be opened.
func clash(a, b string) bool {
	hostA, portA, errA := net.SplitHostPort(a)
	hostB, portB, errB := net.SplitHostPort(b)
	if errA != nil || errB != nil {
		return a == b && a != ""
	}
	return portA == portB && portA != "0" && (hostA == hostB || isWildcard(hostA) || isWildcard(hostB))
}

func isWildcard(host string) bool { return host == "" || host == "0.0.0.0" || host == "::" }
