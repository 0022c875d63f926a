package redis

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/backend"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

var (
	pingRequest       = resp.Request("PING")
	serverInfoRequest = resp.Request("INFO", "server")
	// noEvictRequest exempts a connection from maxmemory-clients, under which one client's
	// large request or reply would close a link that others share. It may be refused.
	noEvictRequest = resp.Request("CLIENT", "NO-EVICT", "ON")
)

func selectRequest(database int) []byte { return resp.Request("SELECT", strconv.Itoa(database)) }

// Handshake names the connection "ID ADDRESS RUN_ID". That has no ID and ADDRESS
// if the server denies or lacks CLIENT INFO, and no RUN_ID if it does INFO.
func (p protocol) Handshake(conn wire.Conn, pool *router.Pool, mode wire.ConnMode) (string, error) {
	if err := logIn(conn, pool); err != nil {
		return "", err
	}
	frames := [][]byte{pingRequest, resp.Request("CLIENT", "INFO"), serverInfoRequest, noEvictRequest,
		resp.Request("CLIENT", "SETNAME", connectionName(pool, processName))}
	steps := []string{}
	if resp.Dialect(mode.Dialect) == resp.RESP3 {
		frames, steps = append(frames, resp.Request("HELLO", "3")), append(steps, "switch to RESP3")
	}
	if mode.Database != 0 {
		frames, steps = append(frames, selectRequest(int(mode.Database))), append(steps, fmt.Sprint("select database ", mode.Database))
	}
	replies, err := exchange(conn, frames...)
	if err != nil {
		return "", err
	}
	pong, client, server := replies[0], replies[1], replies[2]
	if err := p.Unfit(pong); err != nil {
		return "", err
	}
	for i, reply := range replies[len(frames)-len(steps):] {
		if resp.IsError(reply) {
			return "", fmt.Errorf("%s: %s", steps[i], resp.Text(reply))
		}
	}
	id, addr, runID := clientField(client, "id"), clientField(client, "addr"), parseInfo(server)["run_id"]
	if id == "" || addr == "" {
		return runID, nil
	}
	return id + " " + addr + " " + runID, nil
}

func logIn(conn wire.Conn, pool *router.Pool) error {
	return backend.LoginFor(pool).Run(func(request []byte) ([]byte, error) {
		replies, err := exchange(conn, request)
		if err != nil {
			return nil, err
		}
		return replies[0], nil
	})
}

var errMaxClients = fmt.Errorf("%w: %w", wire.ErrFull, backend.ErrFull)

// exchange sends requests in one write, and returns a reply for each.
func exchange(conn wire.Conn, frames ...[]byte) ([][]byte, error) {
	if err := conn.Send(slices.Concat(frames...)); err != nil {
		return nil, err
	}
	replies := make([][]byte, len(frames))
	for i := range replies {
		var err error
		if replies[i], err = conn.Receive(shapePlain); err != nil {
			if i > 0 && resp.IsError(replies[0]) { // its parting words say more
				return nil, errors.New(string(resp.Text(replies[0])))
			}
			return nil, err
		} else if resp.HasCode(replies[i], "ERR max number of clients") {
			return nil, errMaxClients
		}
	}
	return replies, nil
}

// clientField returns one field of a reply to CLIENT INFO.
func clientField(reply []byte, name string) string {
	if resp.IsError(reply) {
		return ""
	}
	return fieldOf(string(resp.Text(reply)), name)
}

// fieldOf returns one field of a line of CLIENT LIST.
func fieldOf(line, name string) string {
	for field := range strings.FieldsSeq(line) {
		if value, ok := strings.CutPrefix(field, name+"="); ok {
			return value
		}
	}
	return ""
}

func (protocol) Evict(conn wire.Conn, identity string) bool {
	fields := strings.Fields(identity)
	if len(fields) < 2 {
		return false
	}
	if len(fields) == 3 {
		// After a restart the old connection is gone, and its id is another's.
		replies, err := exchange(conn, serverInfoRequest)
		if err != nil {
			return false
		}
		if now := parseInfo(replies[0])["run_id"]; now != "" && now != fields[2] {
			return true
		}
	}
	replies, err := exchange(conn, resp.Request("CLIENT", "KILL", "ID", fields[0], "ADDR", fields[1]))
	if err != nil {
		return false
	}
	_, counted := resp.Number(replies[0])
	return counted
}

func (protocol) Probe(wire.ConnMode) ([]byte, wire.Shape) { return pingRequest, shapePlain }

// Unfit lets other errors pass: a server that cannot save (MISCONF) still
// serves reads, and one in a long script (BUSY) must still get SCRIPT KILL.
func (protocol) Unfit(reply []byte) error {
	switch {
	case resp.HasCode(reply, "NOAUTH"):
		return errors.New("authentication failed (NOAUTH): the server needs a password; set backend_password")
	case resp.HasCode(reply, "LOADING"), resp.HasCode(reply, "MASTERDOWN"), resp.HasCode(reply, "DENIED"):
		return errors.New(string(resp.Text(reply)))
	}
	return nil
}
