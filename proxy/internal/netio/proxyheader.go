package netio

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"strconv"
	"strings"
)

// The PROXY protocol is HAProxy's: a balancer starts each connection with a header that has the
// address of its client. Version 1 is a line of text, and version 2 is binary.

const (
	textSignature   = "PROXY "
	binarySignature = "\r\n\r\n\x00\r\nQUIT\n"
	// ProxyMarkSize is how many bytes tell a header from any request and from TLS.
	ProxyMarkSize = 5

	shortestTextHeader = len("PROXY UNKNOWN\r\n")
	longestTextHeader  = 107
	// binaryFront is the signature, a command, a family and the length of the rest.
	binaryFront         = len(binarySignature) + 4
	longestBinaryHeader = 4096
)

var errNoProxyHeader = errors.New("the connection does not start with a PROXY header")

// MayBeProxyHeader reports whether a connection's first bytes are those of a header. With
// ProxyMarkSize bytes that is certain.
func MayBeProxyHeader(start []byte) bool {
	start = start[:min(len(start), ProxyMarkSize)]
	return agrees(start, textSignature) || agrees(start, binarySignature)
}

func agrees(in []byte, signature string) bool {
	n := min(len(in), len(signature))
	return string(in[:n]) == signature[:n]
}

// ReadProxyHeader blocks until it has read a header, and not a byte more. It returns the
// connection with the address of the balancer's client, if the header has one. A failure,
// or the end of ctx, closes the connection. The error is io.EOF if nothing at all was sent.
func (in Incoming) ReadProxyHeader(ctx context.Context) (Incoming, error) {
	conn, err := in.open()
	if err != nil {
		return Incoming{}, err
	}
	stop := context.AfterFunc(ctx, func() { _ = conn.Close() })
	client, err := readProxyHeader(conn)
	if !stop() {
		err = context.Cause(ctx)
	}
	if err != nil {
		_ = conn.Close()
		return Incoming{}, err
	}
	if !client.IsValid() || client.Addr().IsUnspecified() {
		client = in.Addr
	}
	return Incoming{Addr: client, conn: conn}, nil
}

func readProxyHeader(from io.Reader) (netip.AddrPort, error) {
	header := make([]byte, 0, longestTextHeader)
	for {
		client, missing, err := parseProxyHeader(header)
		if missing == 0 {
			return netip.AddrPortFrom(client.Addr().Unmap(), client.Port()), err
		}
		have := len(header)
		header = append(header, make([]byte, missing)...)
		n, err := from.Read(header[have:])
		if header = header[:have+n]; n > 0 || err == nil {
			continue
		}
		if have > 0 && errors.Is(err, io.EOF) {
			err = errors.New("the connection ended within its PROXY header")
		}
		return netip.AddrPort{}, err
	}
}

// parseProxyHeader takes the start of a header, and returns how many more bytes that has at
// least. With none missing, client is not valid if the header names nobody, as for a health check.
func parseProxyHeader(in []byte) (client netip.AddrPort, missing int, err error) {
	isText := agrees(in, textSignature)
	switch {
	case !isText && !agrees(in, binarySignature):
		return client, 0, errNoProxyHeader
	case len(in) < shortestTextHeader:
		return client, shortestTextHeader - len(in), nil
	case isText:
		return parseTextHeader(in)
	case len(in) < binaryFront:
		return client, binaryFront - len(in), nil
	}
	return parseBinaryHeader(in)
}

func parseTextHeader(in []byte) (client netip.AddrPort, missing int, err error) {
	if !bytes.Contains(in, []byte{'\n'}) {
		if missing = len("\r\n"); in[len(in)-1] == '\r' {
			missing = 1
		}
		if len(in)+missing > longestTextHeader {
			return client, 0, fmt.Errorf("the PROXY header's line is longer than %d bytes", longestTextHeader)
		}
		return client, missing, nil
	}
	line, ended := strings.CutSuffix(string(in), "\r\n")
	words := strings.Split(line, " ")
	if ended && words[1] == "UNKNOWN" {
		return client, 0, nil
	}
	if ended && len(words) == 6 {
		source, sourceOK := parseEndpoint(words[1], words[2], words[4])
		if _, destinationOK := parseEndpoint(words[1], words[3], words[5]); sourceOK && destinationOK {
			return source, 0, nil
		}
	}
	return client, 0, errors.New("the PROXY header's line is malformed")
}

func parseEndpoint(family, host, port string) (_ netip.AddrPort, ok bool) {
	addr, hostErr := netip.ParseAddr(host)
	number, portErr := strconv.ParseUint(port, 10, 16)
	fits := family == "TCP4" && addr.Is4() || family == "TCP6" && addr.Is6() && addr.Zone() == ""
	return netip.AddrPortFrom(addr, uint16(number)), fits && hostErr == nil && portErr == nil
}

// parseBinaryHeader passes over the optional fields that follow the addresses.
func parseBinaryHeader(in []byte) (client netip.AddrPort, missing int, err error) {
	const (
		local, proxied                      = 0x20, 0x21 // with the version
		unspecified, tcp4, tcp6, unixStream = 0x00, 0x11, 0x21, 0x31
	)
	front, body := in[len(binarySignature):binaryFront], in[binaryFront:]
	command, family, size := front[0], front[1], binaryFront+int(binary.BigEndian.Uint16(front[2:]))
	addrSize := 4
	switch {
	case command != local && command != proxied:
		return client, 0, fmt.Errorf("the PROXY header has the unknown version and command %#x", command)
	case size > longestBinaryHeader:
		return client, 0, fmt.Errorf("the PROXY header has %d bytes; the limit is %d", size, longestBinaryHeader)
	case len(in) < size:
		return client, size - len(in), nil
	case command == local, family == unspecified, family == unixStream:
		return client, 0, nil
	case family == tcp6:
		addrSize = 16
	case family != tcp4:
		return client, 0, fmt.Errorf("the PROXY header is for protocol %#x, which is not TCP", family)
	}
	if len(body) < 2*addrSize+4 {
		return client, 0, errors.New("the PROXY header is too short for its addresses")
	}
	addr, _ := netip.AddrFromSlice(body[:addrSize])
	return netip.AddrPortFrom(addr, binary.BigEndian.Uint16(body[2*addrSize:])), 0, nil
}
