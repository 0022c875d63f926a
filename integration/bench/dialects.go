package main

import (
	"encoding/binary"
	"fmt"
	"slices"

	"ringproxy/integration/testbed"
)

// dialect words a workload in other than RESP2 or classic text, which is what
// the zero value stands for.
type dialect struct {
	// greeting opens each connection. Its reply is only how the real one ends.
	greeting    exchange
	read, write func(key, value string) exchange
	// tokenAt, if not 0, is where every reply has a CAS token.
	tokenAt int
}

const tokenSize = 8

var resp3 = dialect{greeting: exchange{[]byte("HELLO 3\r\nPING\r\n"), []byte("+PONG\r\n")}}

// echo has the proxy answer by itself, with as many bytes as a GET would bring.
var echo = dialect{read: echoOf, write: echoOf}

func echoOf(_, value string) exchange {
	return exchange{[]byte(testbed.RESP("ECHO", value)), []byte(testbed.Bulk(value))}
}

var meta = dialect{
	read: func(key, value string) exchange {
		return exchange{fmt.Appendf(nil, "mg %s v\r\n", key), fmt.Appendf(nil, "VA %d\r\n%s\r\n", len(value), value)}
	},
	write: func(key, value string) exchange {
		return exchange{fmt.Appendf(nil, "ms %s %d\r\n%s\r\n", key, len(value), value), []byte("HD\r\n")}
	},
}

const (
	magicRequest, magicReply = 0x80, 0x81
	opGet, opSet             = 0, 1
)

var packets = dialect{
	read: func(key, value string) exchange {
		return exchange{packet(magicRequest, opGet, 0, key, ""), packet(magicReply, opGet, 4, "", value)}
	},
	write: func(key, value string) exchange {
		return exchange{packet(magicRequest, opSet, 8, key, value), packet(magicReply, opSet, 0, "", "")}
	},
	tokenAt: 16,
}

// packet is one of memcached's binary protocol, whose extras are all zero.
func packet(magic, opcode, extras byte, key, value string) []byte {
	header := [24]byte{0: magic, 1: opcode, 4: extras}
	binary.BigEndian.PutUint16(header[2:], uint16(len(key)))
	binary.BigEndian.PutUint32(header[8:], uint32(int(extras)+len(key)+len(value)))
	return slices.Concat(header[:], make([]byte, extras), []byte(key), []byte(value))
}
