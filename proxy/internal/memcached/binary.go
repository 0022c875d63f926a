package memcached

import (
	"context"
	"encoding/binary"

	"ringproxy/proxy/internal/wire"
)

// operation describes a binary command on one key.
type operation struct {
	known  bool
	loud   byte // the opcode that always gets a reply, which the node is sent
	extras int
	traits
}

type traits uint8

const (
	reads     traits = 1 << iota // its quiet form hides a miss, not a success
	writes                       // it may change the item
	hasValue                     // the request carries a value
	echoesKey                    // the reply carries the key
)

var operations = func() (table [256]operation) {
	for _, row := range []struct {
		loud, quiet byte
		extras      int
		traits      traits
	}{
		{opGet, opGetQ, 0, reads},
		{opGetK, opGetKQ, 0, reads | echoesKey},
		{opGAT, opGATQ, 4, reads | writes},
		{opGATK, opGATKQ, 4, reads | writes | echoesKey},
		{opTouch, opTouch, 4, writes},
		{opSet, opSetQ, 8, writes | hasValue},
		{opAdd, opAddQ, 8, writes | hasValue},
		{opReplace, opReplaceQ, 8, writes | hasValue},
		{opAppend, opAppendQ, 0, writes | hasValue},
		{opPrepend, opPrependQ, 0, writes | hasValue},
		{opDelete, opDeleteQ, 0, writes},
		{opIncr, opIncrQ, 20, writes},
		{opDecr, opDecrQ, 20, writes},
	} {
		op := operation{true, row.loud, row.extras, row.traits}
		table[row.loud], table[row.quiet] = op, op
	}
	return table
}()

func (t traits) has(trait traits) bool { return t&trait != 0 }

func (op *operation) action() action {
	switch {
	case op.loud == opIncr || op.loud == opDecr:
		return counting
	case op.has(reads) && op.has(writes):
		return reading | writing
	case op.has(reads):
		return reading
	}
	return writing
}

// nextPacket reads a binary request. As with memcached, one whose parts do not
// fit its opcode closes the connection.
func (s *session) nextPacket(in []byte, c *wire.Command) int {
	if in[0] != magicRequest {
		s.hangUp(c, "")
		return len(in)
	}
	if len(in) < headerSize {
		return 0
	}
	h := header(in)
	op := &operations[h.opcode()]
	switch {
	case h.valueSize() < 0:
		return s.refusePacket(h, statusUnknown, c)
	case s.account == nil && (!beforeLogin(h.opcode()) || h.bodySize() > maxLogin):
		return s.refusePacket(h, statusAuth, c)
	case !op.known:
		return s.keylessPacket(h, c)
	case h.keySize() == 0 || h.extrasSize() != op.extras || h.valueSize() > 0 && !op.has(hasValue):
		return s.refusePacket(h, statusInvalid, c)
	}
	size, tooLarge := headerSize+h.bodySize(), h.valueSize() > s.env.Limits.ValueSize
	if tooLarge {
		size = h.valueStart()
	}
	if len(in) < size {
		s.need = size
		return 0
	}
	key, ok := s.nodeKey(h.key())
	if !ok {
		return s.refusePacket(h, statusInvalid, c)
	}
	if tooLarge {
		s.discard = h.valueSize()
	}
	switch a := op.action(); {
	case !s.mayUse(a, h.key()):
		s.answerPacket(c, h, statusAuth, s.denial(a).Error())
	case s.env.Routes.Pool.BackendPassword != "":
		// memcached turns the binary protocol off when it is given passwords with -Y.
		s.answerPacket(c, h, statusUnknown, "this pool's nodes have a password, so it takes only the text and meta protocols")
	case tooLarge && op.loud != opSet:
		s.answerPacket(c, h, statusTooLarge, statusText(statusTooLarge))
	default:
		s.forwardPacket(c, h[:size], key, tooLarge)
	}
	return size
}

// forwardPacket sends a request on in its loud form. The memo is the request
// without its value.
func (s *session) forwardPacket(c *wire.Command, h header, key []byte, tooLarge bool) {
	op := &operations[h.opcode()]
	c.Mode, c.Lookup, c.Write, c.Memo = binaryMode, op.has(reads), op.has(writes), h[:h.valueStart()]
	if tooLarge {
		p := packet{magic: magicRequest, opcode: opDelete, key: key}
		s.forward(c, key, p.appendTo(s.newFrame(0)), binaryShape(opDelete)|oversized)
		return
	}
	frame, opaque := []byte(h), h.opaque()
	if !c.Write && s.nearCached(key) {
		opaque = 0
	}
	if h.opcode() != op.loud || len(key) != h.keySize() || opaque != h.opaque() {
		p := packet{magic: magicRequest, opcode: op.loud, opaque: opaque, cas: h.cas(), extras: h.extras(), key: key, value: h.value()}
		frame = p.appendTo(s.newFrame(len(p.value)))
	}
	if shape := binaryShape(op.loud) | tokens; h.cas() != 0 {
		s.forwardLate(c, key, append(s.args[:0], frame), shape)
	} else {
		s.forward(c, key, frame, shape)
	}
}

// appendConditionalPacket appends a request with the server's CAS value in
// place of the client's token.
func appendConditionalPacket(dst []byte, request header, o offset) []byte {
	const casStart = headerSize - 8
	dst = binary.BigEndian.AppendUint64(append(dst, request[:casStart]...), o.cas(request.cas()))
	return append(dst, request[headerSize:]...)
}

func (s *session) answerPacket(c *wire.Command, h header, status uint16, text string) {
	c.Action, c.Frame = wire.Answer, h.appendStatus(s.newFrame(0), status, text)
}

// refusePacket answers with an error, closes the connection, and takes all input.
func (s *session) refusePacket(h header, status uint16, c *wire.Command) int {
	s.answerPacket(c, h, status, statusText(status))
	c.Close = true
	return len(h)
}

// keylessPacket reads a request that is not about one item.
func (s *session) keylessPacket(h header, c *wire.Command) int {
	var valid bool
	switch opcode := h.opcode(); {
	case opcode == opNoop, opcode == opVersion, opcode == opQuit, opcode == opQuitQ:
		valid = h.bodySize() == 0
	case opcode == opFlush, opcode == opFlushQ:
		valid = h.bodySize() == h.extrasSize() && (h.extrasSize() == 0 || h.extrasSize() == 4)
	case opcode == opStat:
		valid = h.bodySize() == h.keySize() && h.keySize() <= maxKey
	case (opcode == opMechanisms || opcode == opAuth) && s.takesLogins():
		valid = h.bodySize() <= maxLogin
	default:
		s.answerPacket(c, h, statusUnknown, statusText(statusUnknown))
		s.discard = h.bodySize()
		return headerSize
	}
	if !valid {
		return s.refusePacket(h, statusInvalid, c)
	}
	size := headerSize + h.bodySize()
	if len(h) < size {
		s.need = size
		return 0
	}
	switch h.opcode() {
	case opNoop:
		s.answerPacket(c, h, statusOK, "")
	case opVersion:
		s.answerPacket(c, h, statusOK, version)
	case opQuit:
		s.answerPacket(c, h, statusOK, "")
		c.Close = true
	case opQuitQ:
		s.hangUp(c, "")
	case opMechanisms:
		s.answerPacket(c, h, statusOK, plainMechanism)
	case opAuth:
		if !s.binaryLogin(h, c) {
			return 0
		}
	case opStat:
		request, r := append(header(nil), h[:size]...), s.rights
		c.Action, c.Task = wire.Run, func(ctx context.Context) []byte { return binaryStats(ctx, s.peer, &r, request) }
	default:
		s.binaryFlush(append(header(nil), h[:size]...), c)
	}
	return size
}

// appendBinaryReply appends a node's reply with the client's own opcode, key
// and token, unless the request was quiet about it.
func appendBinaryReply(dst []byte, t *wire.Ticket, reply header, o offset) []byte {
	request := header(t.Memo)
	if t.Shape&oversized != 0 {
		return request.appendStatus(dst, statusTooLarge, statusText(statusTooLarge))
	}
	if silent(request.opcode(), reply.status()) {
		return dst
	}
	p := request.reply(reply.status())
	p.cas, p.extras, p.value = o.token(reply.cas()), reply.extras(), reply.value()
	if reply.keySize() > 0 {
		p.key = request.key()
	}
	return p.appendTo(dst)
}

func silent(opcode byte, status uint16) bool {
	op := &operations[opcode]
	if op.has(reads) {
		return opcode != op.loud && status == statusNotFound
	}
	return opcode != op.loud && status == statusOK
}

func appendBinaryFailure(dst []byte, t *wire.Ticket, err error, miss bool) []byte {
	request := header(t.Memo)
	switch op := &operations[request.opcode()]; {
	case !miss || !op.has(reads):
		return request.appendStatus(dst, errorStatus(err), err.Error())
	case silent(request.opcode(), statusNotFound):
		return dst
	case op.has(echoesKey):
		p := request.reply(statusNotFound)
		p.key = request.key()
		return p.appendTo(dst)
	default:
		return request.appendStatus(dst, statusNotFound, statusText(statusNotFound))
	}
}
