package memcached

import "ringproxy/proxy/internal/wire"

// A shape's lowest three bits say what kind of reply a node sends.
const (
	shapeValues  wire.Shape = iota // VALUE blocks, then END
	shapeFenced                    // several of those, then a VERSION line
	shapeStatus                    // one line that a classic write may get
	shapeMetaGet                   // the reply to mg
	shapeMeta                      // the reply to any other meta command
	shapeStats                     // STAT, ITEM or PREFIX lines, then END
	shapeLine                      // any one line
	shapeBinary                    // one packet, whose opcode is the shape's high byte

	kindBits wire.Shape = 7
)

// The next bits say how the client's reply differs from the node's.
const (
	// quiet: the client does not want the ordinary reply.
	quiet wire.Shape = 8 << iota
	// tokens: the reply may carry CAS tokens.
	tokens
	// renamed: the node sees a hashed key or a constant opaque token, and the memo
	// has the client's.
	renamed
	// oversized: the client's value was refused, and the node got a delete.
	oversized
	// joined: the request went as one key of a longer get. No ticket has this bit.
	joined
	// keyWithheld: the node was not sent an mg's k flag, which the proxy answers.
	// It lies where a binary shape has its opcode.
	keyWithheld
)

const opcodeShift = 8

func binaryShape(opcode byte) wire.Shape { return shapeBinary | wire.Shape(opcode)<<opcodeShift }

// Text replies, in memcached's words.
const (
	replyEnd             = "END\r\n"
	replyOK              = "OK\r\n"
	replyStored          = "STORED\r\n"
	replyError           = "ERROR\r\n"
	replyBadLine         = "CLIENT_ERROR bad command line format\r\n"
	replyBadChunk        = "CLIENT_ERROR bad data chunk\r\n"
	replyBadExpiry       = "CLIENT_ERROR invalid exptime argument\r\n"
	replyUnauthenticated = "CLIENT_ERROR unauthenticated\r\n"
	replyTooLarge        = "SERVER_ERROR object too large for cache\r\n"
)
