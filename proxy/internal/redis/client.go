package redis

import (
	"slices"
	"sync"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// directory lists the clients of one pool on this proxy.
type directory struct {
	mu   sync.Mutex
	byID map[uint64]*session
}

func (d *directory) add(s *session) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.byID == nil {
		d.byID = map[uint64]*session{}
	}
	d.byID[s.id()] = s
}

func (d *directory) remove(s *session) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.byID, s.id())
}

func (d *directory) find(id uint64) *session {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.byID[id]
}

func (d *directory) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.byID)
}

func (s *session) id() uint64 { return s.state.idBase + s.peer.ID() }

// appendClientAnswer carries out the subcommands of CLIENT that are Local or Aside.
func (s *session) appendClientAnswer(dst []byte, r request) []byte {
	var err error
	switch r.spec.Name {
	case "client|id":
		return redcon.AppendUint(dst, s.id())
	case "client|getname":
		if s.name == "" {
			return s.dialect().AppendNull(dst)
		}
		return redcon.AppendBulkString(dst, s.name)
	case "client|info":
		return s.appendClientInfo(dst)
	case "client|kill":
		return s.appendClientKill(dst, r.args[2:])
	case "client|unblock":
		return s.appendClientUnblock(dst, r.args[2:])
	case "client|list":
		return s.appendClientList(dst, r.args[2:])
	case "client|getredir":
		return redcon.AppendInt(dst, s.tracker.redirection())
	case "client|trackinginfo":
		return s.tracker.appendInfo(dst, s.dialect())
	case "client|setname":
		err = s.setLabel(&s.name, "Client names", r.args[2])
	case "client|setinfo":
		switch attribute := r.args[2]; {
		case resp.Is(attribute, "lib-name"):
			err = s.setLabel(&s.library, "lib-name", r.args[3])
		case resp.Is(attribute, "lib-ver"):
			err = s.setLabel(&s.libVersion, "lib-ver", r.args[3])
		default:
			err = errorf("ERR Unrecognized option '%s'", clip(attribute, quoteLimit))
		}
	}
	if err != nil {
		return appendFailure(dst, err)
	}
	return redcon.AppendOK(dst)
}

const maxLabel = 1024

// label checks a name that will stand among the fields of CLIENT LIST.
func label(what string, value []byte) (string, error) {
	if len(value) > maxLabel {
		return "", errorf("ERR %s cannot be longer than %d bytes", what, maxLabel)
	} else if slices.ContainsFunc(value, func(b byte) bool { return b < '!' || b > '~' }) {
		return "", errorf("ERR %s cannot contain spaces, newlines or special characters.", what)
	}
	return string(value), nil
}

func (s *session) setLabel(field *string, what string, value []byte) error {
	text, err := label(what, value)
	if err == nil {
		s.change(func() { *field = text })
	}
	return err
}

// Name is for wire.Namer.
func (s *session) Name() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.name
}

// replyMode is what CLIENT REPLY has asked for.
type replyMode uint8

const (
	replying replyMode = iota
	skippingNext
	notReplying
)

// next reports whether the reply to the next request is kept from the client.
func (m *replyMode) next() (silent bool) {
	silent = *m != replying
	if *m == skippingNext {
		*m = replying
	}
	return silent
}

func (s *session) clientReply(arg []byte, c *wire.Command) {
	switch {
	case resp.Is(arg, "on"):
		s.replies, c.Silent, c.Frame = replying, false, okReply
	case resp.Is(arg, "off"):
		s.replies = notReplying
	case resp.Is(arg, "skip"):
		s.replies = max(s.replies, skippingNext)
	default:
		s.fail(c, errSyntax)
	}
}
