package memcached

import (
	"ringproxy/proxy/internal/wire"
)

// Scratch space for a request beyond these sizes is not kept.
const (
	keptBytes = 256 << 10
	keptKeys  = 4096
	// lineRoom holds any command line that the proxy writes before a value.
	lineRoom = 1024
)

// codec is the scratch space that a worker's clients of one pool share.
type codec struct {
	env *wire.Env

	key     [1][]byte
	keys    [][]byte
	words   [maxWords + 1][]byte
	args    [maxWords + 2][]byte
	decoded []byte
	frame   []byte
	memo    []byte
	// These are for reading a request without changing its client's session.
	trialSession session
	trialCommand wire.Command
}

func (k *codec) NewSession(peer wire.Peer) wire.Session {
	s := &session{codec: k, peer: peer}
	if routes := k.env.Routes; peer.Internal() {
		s.become(wire.Operator)
	} else {
		s.mayLogIn = s.become(routes.Anonymous) && len(routes.Accounts) > 1
	}
	return s
}

// newFrame returns an empty buffer with room for a command and its value.
func (k *codec) newFrame(valueSize int) []byte {
	size := lineRoom + valueSize
	if size > keptBytes {
		return make([]byte, 0, size)
	}
	if size > cap(k.frame) {
		k.frame = make([]byte, 0, min(2*size, keptBytes))
	}
	return k.frame
}

// answer has the proxy reply by itself, unless the shape is quiet.
func (k *codec) answer(c *wire.Command, shape wire.Shape, reply string) {
	*c = wire.Command{Action: wire.Answer}
	if shape&quiet == 0 {
		c.Frame = append(k.newFrame(0), reply...)
	}
}

// hangUp answers, then closes the connection.
func (k *codec) hangUp(c *wire.Command, reply string) {
	k.answer(c, 0, reply)
	c.Close = true
}

// forward sends a frame to the node of one key.
func (k *codec) forward(c *wire.Command, key, frame []byte, shape wire.Shape) {
	k.key[0] = key
	c.Action, c.Keys, c.Frame, c.Shape = wire.Forward, k.key[:], frame, shape
	c.Rewrite = shape&^kindBits != 0
}

// forwardLate is forward for a request that carries a CAS token. Its frame
// depends on the server, which can change while the request is held, so it goes
// as a split of one key, and AppendPart builds the frame from args.
func (k *codec) forwardLate(c *wire.Command, key []byte, args [][]byte, shape wire.Shape) {
	k.key[0] = key
	c.Action, c.Keys, c.Args, c.Shape = wire.Split, k.key[:], args, shape
}

func (k *codec) AppendPart(dst []byte, c *wire.Command, keys []int32) []byte {
	switch c.Shape & kindBits {
	case shapeValues, shapeFenced:
		return appendRetrieval(dst, c, keys)
	case shapeStatus:
		return appendCompareAndSwap(dst, c, k.offsetFor(c.Keys[0]))
	case shapeBinary:
		return appendConditionalPacket(dst, c.Args[0], k.offsetFor(c.Keys[0]))
	default:
		return appendMeta(dst, c.Args, k.offsetFor(c.Keys[0]))
	}
}

func (k *codec) AppendMerged(dst []byte, t *wire.Ticket, m *wire.Merge) []byte {
	if isRetrieval(t.Shape) {
		dst, _ = k.AppendSlice(dst, t, wire.Slice{Merge: m})
		return dst
	}
	part := &m.Parts[0]
	if part.Err != nil {
		return k.AppendFailure(dst, t, part.Err)
	}
	return appendReply(dst, t, part.Reply, part.Server)
}

func (k *codec) AppendRewritten(dst []byte, t *wire.Ticket, reply []byte) []byte {
	return appendReply(dst, t, reply, t.Server)
}

// appendReply appends what the client gets for a server's reply.
func appendReply(dst []byte, t *wire.Ticket, reply []byte, server string) []byte {
	switch kind := t.Shape & kindBits; {
	case kind == shapeBinary:
		return appendBinaryReply(dst, t, reply, offsetOf(server))
	case kind == shapeValues:
		return appendValues(dst, t.Shape, reply, offsetOf(server))
	case kind == shapeStatus && t.Shape&quiet != 0:
		return dst
	case t.Shape&oversized != 0:
		return append(dst, replyTooLarge...)
	case kind == shapeStatus:
		return append(dst, reply...)
	default:
		return appendMetaReply(dst, t, reply, offsetOf(server))
	}
}

func (k *codec) AppendFailure(dst []byte, t *wire.Ticket, err error) []byte {
	miss := wire.Missable(k.env.Routes.Pool, err)
	switch kind := t.Shape & kindBits; {
	case kind == shapeBinary:
		return appendBinaryFailure(dst, t, err, miss)
	case kind == shapeStatus && t.Shape&quiet != 0:
		return dst
	case miss && isRetrieval(kind):
		return append(dst, replyEnd...)
	case miss && kind == shapeMetaGet:
		return appendMetaMiss(dst, t)
	default:
		return appendError(dst, err)
	}
}
