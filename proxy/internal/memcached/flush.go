package memcached

import (
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// flushAll reads: flush_all [DELAY] [noreply].
func (s *session) flushAll(words [][]byte, c *wire.Command) {
	if len(words) > 3 {
		s.answer(c, 0, replyError)
		return
	}
	shape, delay := noreply(words), int64(0)
	if len(words) == 3 || len(words) == 2 && shape&quiet == 0 {
		if !isExpiry(words[1]) {
			s.answer(c, shape, replyBadExpiry)
			return
		}
		delay, _ = strconv.ParseInt(string(words[1]), 10, 32)
	}
	if !s.may(flushing) {
		s.deny(c, shape, flushing)
		return
	}
	user := s.account.Name
	c.Action, c.Task = wire.Run, func(ctx context.Context) []byte {
		switch err := flush(ctx, s.peer, user, delay); {
		case shape&quiet != 0:
			return nil
		case err != nil:
			return appendError(nil, err)
		default:
			return []byte(replyOK)
		}
	}
}

func (s *session) binaryFlush(request header, c *wire.Command) {
	if !s.may(flushing) {
		s.answerPacket(c, request, statusAuth, s.denial(flushing).Error())
		return
	}
	user, delay := s.account.Name, int64(0)
	if request.extrasSize() > 0 {
		delay = min(int64(binary.BigEndian.Uint32(request.extras())), math.MaxInt32)
	}
	c.Action, c.Task = wire.Run, func(ctx context.Context) []byte {
		switch err := flush(ctx, s.peer, user, delay); {
		case err != nil:
			return request.appendStatus(nil, errorStatus(err), err.Error())
		case request.opcode() == opFlushQ:
			return nil
		default:
			return request.appendStatus(nil, statusOK, "")
		}
	}
}

// flush empties every node, and puts back the pool's marker where there was
// one. A marker that a delayed flush takes is restored like an evicted one.
func flush(ctx context.Context, peer wire.Peer, user string, delay int64) error {
	permit, err := peer.Admit(ctx, wire.Access{All: true, Write: true})
	if err != nil {
		return err
	}
	routes := permit.Routes()
	command := []byte("flush_all\r\n")
	if delay > 0 {
		command = fmt.Appendf(nil, "flush_all %d\r\n", delay)
	}
	peer.LogFlush(user, string(command[:len(command)-len(crlf)]))
	var requests []wire.Request
	for _, node := range serving(routes) {
		if routes.Marker != "" {
			requests = append(requests, wire.Request{Node: node, Mode: textMode, Frame: fmt.Appendf(nil, "get %s\r\n", routes.Marker), Shape: shapeValues})
		}
		requests = append(requests, wire.Request{Node: node, Mode: textMode, Frame: command, Shape: shapeLine})
	}
	var restores []wire.Request
	for i, result := range permit.Send(requests...) {
		switch request := requests[i]; {
		case result.Err != nil:
			err = result.Err
		case request.Shape == shapeValues:
			if hasPrefix(result.Reply, valuePrefix) {
				restores = append(restores, wire.Request{Node: request.Node, Mode: textMode, Frame: restore(result.Reply), Shape: shapeStatus})
			}
		case string(result.Reply) != replyOK:
			line, _ := cutLine(result.Reply)
			err = fmt.Errorf("node %s answered flush_all with %q", routes.Pool.Nodes[request.Node].Name, line)
		}
	}
	if len(restores) > 0 {
		permit.Send(restores...) // the flush stands even if this fails
	}
	if released := permit.Release(false); err == nil {
		return released
	}
	return err
}

// restore returns the command that puts back what a get returned, unless the
// leader has written a newer marker since the flush.
func restore(reply []byte) []byte {
	h, _ := cutHit(reply, shapeValues)
	keyAndFlags, length := cutLastWord(h.line[len(valuePrefix):])
	return fmt.Appendf(nil, "add %s 0 %s\r\n%s", keyAndFlags, length, h.data)
}

// serving returns the indexes of the nodes that are neither ejected nor drained. A
// flush makes the proxy's notes incomplete, so an ejected node is emptied when it returns.
func serving(routes *router.Routes) (nodes []int) {
	for i, node := range routes.Pool.Nodes {
		if !node.Ejected && !node.Drained {
			nodes = append(nodes, i)
		}
	}
	return nodes
}
