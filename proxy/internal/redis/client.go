package redis

import (
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/resp"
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

func (d *directory) ids() []uint64 {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Collect(maps.Keys(d.byID))
}

func (d *directory) count() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.byID)
}

func (s *session) id() uint64 { return s.state.idBase + s.peer.ID() }

// appendClientAnswer carries out the subcommands of CLIENT that are Local.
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
		return s.dialect().AppendVerbatim(dst, s.appendDescription(nil))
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

func (s *session) appendClientList(dst []byte, filter [][]byte) []byte {
	var ids []uint64
	wanted := func(*session) bool { return true }
	switch {
	case len(filter) == 0:
		ids = s.state.clients.ids()
	case len(filter) == 2 && resp.Is(filter[0], "type"):
		ids = s.state.clients.ids()
		wanted = func(other *session) bool {
			_, sub := other.listener()
			if sub.active() {
				return resp.Is(filter[1], "pubsub")
			}
			return resp.Is(filter[1], "normal")
		}
	case len(filter) >= 2 && resp.Is(filter[0], "id"):
		for _, arg := range filter[1:] {
			id, ok := resp.Integer(arg)
			if !ok {
				return appendFailure(dst, replyError("ERR Invalid client ID"))
			}
			ids = append(ids, uint64(id))
		}
	default:
		return appendFailure(dst, errSyntax)
	}
	slices.Sort(ids)
	var lines []byte
	for _, id := range slices.Compact(ids) {
		if other := s.state.clients.find(id); other != nil && wanted(other) {
			lines = other.appendDescription(lines)
		}
	}
	return s.dialect().AppendVerbatim(dst, lines)
}

// appendDescription appends the client's line of CLIENT LIST.
func (s *session) appendDescription(dst []byte) []byte {
	s.mu.Lock()
	defer s.mu.Unlock()
	flags := "N"
	if s.subscriber.active() {
		flags = "P"
	}
	return fmt.Appendf(dst, "id=%d addr=%s name=%s age=%d flags=%s db=%d user=default resp=%d lib-name=%s lib-ver=%s\n",
		s.id(), s.peer.Addr(), s.name, time.Now().Unix()-s.born, flags, s.mode.Database, s.dialect().Version(),
		s.library, s.libVersion)
}
