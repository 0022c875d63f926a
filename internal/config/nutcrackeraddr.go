package config

import (
	"encoding/binary"
	"net"
	"net/netip"
	"strconv"
	"strings"
)

// fromTwemproxyAddr returns host:port in our spelling. Twemproxy has no brackets around an
// IPv6 host, and leaves every host to the C library, which takes more forms than Go does.
func fromTwemproxyAddr(addr string) string {
	host, port, ok := cutLast(addr, ":")
	if !ok || strings.HasPrefix(host, "[") {
		return addr
	}
	if ip, ok := shortIPv4(host); ok {
		host = ip.String()
	} else if host == "*" { // which glibc takes for loopback, and not for every address
		host = "localhost"
	}
	return net.JoinHostPort(host, port)
}

// shortIPv4 reads the forms of inet_aton, such as 127.1: up to four numbers in C's
// notation, of which the last fills the bytes that are left.
func shortIPv4(host string) (netip.Addr, bool) {
	parts := strings.SplitN(host, ".", 4)
	var whole uint32
	for i, part := range parts {
		bits, shift := 8, 24-8*i
		if i == len(parts)-1 {
			bits, shift = 32-8*i, 0
		}
		base, digits := 10, part
		if hex, ok := strings.CutPrefix(strings.ToLower(part), "0x"); ok {
			base, digits = 16, hex
		} else if strings.HasPrefix(part, "0") {
			base = 8
		}
		n, err := strconv.ParseUint(digits, base, bits)
		if err != nil {
			return netip.Addr{}, false
		}
		whole |= uint32(n) << shift
	}
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, whole))), true
}

// toTwemproxyAddr is the reverse of fromTwemproxyAddr. Twemproxy cannot listen on both IPv4 and IPv6 as :PORT does.
func toTwemproxyAddr(addr string) string {
	host, port, err := net.SplitHostPort(addr)
	if err != nil {
		return addr
	}
	if host == "" {
		host = "0.0.0.0"
	}
	return host + ":" + port
}

// cutLast is strings.Cut at the last separator.
func cutLast(s, sep string) (before, after string, found bool) {
	if i := strings.LastIndex(s, sep); i >= 0 {
		return s[:i], s[i+len(sep):], true
	}
	return s, "", false
}
