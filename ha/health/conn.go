package health

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/tidwall/redcon"

	"ringproxy/internal/backend"
	"ringproxy/internal/secret"
	"ringproxy/router"
)

// maxReply is many times the size of Redis's INFO.
const maxReply = 1 << 20

// Refusal is a server's error reply. The server is alive.
type Refusal string

func (r Refusal) Error() string { return string(r) }

// Conn is a connection for probes and for orders about replication, all of
// whose replies are one line or one string. It is for one goroutine, and is
// of no further use after an error other than a Refusal.
type Conn struct {
	protocol router.Protocol
	socket   net.Conn
	replies  *bufio.Reader
}

// Dial connects and authenticates to one of a pool's servers. Like the methods
// of a Conn, it ends at the deadline of ctx.
func Dial(ctx context.Context, pool *router.Pool, addr string) (*Conn, error) {
	socket, err := backend.Dial(ctx, &pool.Settings, addr)
	if err != nil {
		return nil, err
	}
	c := &Conn{pool.Protocol, socket, bufio.NewReader(socket)}
	if pool.Protocol == router.Redis {
		if err := c.authenticate(ctx, &pool.Settings); err != nil {
			c.Close()
			return nil, err
		}
	}
	return c, nil
}

func (c *Conn) authenticate(ctx context.Context, settings *router.Settings) error {
	passwords, err := secret.Resolve(settings.BackendPassword)
	if err != nil {
		return Refusal(err.Error()) // this proxy's trouble says nothing of the server
	}
	auth := []string{"AUTH"}
	if settings.BackendUser != "" {
		auth = append(auth, settings.BackendUser)
	}
	for _, password := range passwords {
		if _, err = c.Do(ctx, append(auth, password)...); !refused(err) {
			break
		}
	}
	return err
}

// Close closes the connection.
func (c *Conn) Close() { _ = c.socket.Close() }

// Do runs a Redis command.
func (c *Conn) Do(ctx context.Context, args ...string) (string, error) {
	request := redcon.AppendArray(nil, len(args))
	for _, arg := range args {
		request = redcon.AppendBulkString(request, arg)
	}
	if err := c.send(ctx, request); err != nil {
		return "", err
	}
	reply, err := readReply(c.replies)
	if refused(err) { // the rest of its words may repeat a password
		code, _, _ := strings.Cut(err.Error(), " ")
		err = Refusal(fmt.Sprintf("the server refuses %s (%s)", args[0], code))
	}
	return reply, err
}

// Inspect asks the server about itself. Of memcached it learns nothing more
// than that it answers.
func (c *Conn) Inspect(ctx context.Context) (Info, error) {
	if c.protocol == router.Redis {
		text, err := c.Do(ctx, "INFO")
		if err == nil { // before Redis 7, INFO takes one section at most
			var counts string
			counts, err = c.Do(ctx, "INFO", "commandstats")
			text += counts
		}
		info := parseInfo(text)
		info.Reached = c.socket.RemoteAddr().String()
		return info, err
	}
	if err := c.send(ctx, []byte("version\r\n")); err != nil {
		return Info{}, err
	}
	line, err := readLine(c.replies)
	if err == nil && !strings.HasPrefix(line, "VERSION ") {
		err = Refusal(fmt.Sprintf("the server answers %.80q", line))
	}
	return Info{}, err
}

func (c *Conn) send(ctx context.Context, request []byte) error {
	// The clock is read here because timers are late in a process that was
	// frozen, and an order must not outlive its deadline.
	deadline, bounded := ctx.Deadline()
	if bounded && time.Now().After(deadline) {
		return context.DeadlineExceeded
	}
	if err := errors.Join(ctx.Err(), c.socket.SetDeadline(deadline)); err != nil {
		return err
	}
	_, err := c.socket.Write(request)
	return err
}

func readLine(in *bufio.Reader) (string, error) {
	line, err := in.ReadSlice('\n')
	return strings.TrimSuffix(string(line), "\r\n"), err
}

func readReply(in *bufio.Reader) (string, error) {
	line, err := readLine(in)
	switch {
	case err != nil:
		return "", err
	case strings.HasPrefix(line, "+"):
		return line[1:], nil
	case strings.HasPrefix(line, "-"):
		return "", Refusal(line[1:])
	}
	digits, bulk := strings.CutPrefix(line, "$")
	size, err := strconv.Atoi(digits)
	if !bulk || err != nil || size < 0 || size > maxReply {
		return "", fmt.Errorf("%.40q is not the Redis reply expected", line)
	}
	text := make([]byte, size+2)
	_, err = io.ReadFull(in, text)
	return string(text[:size]), err
}

func refused(err error) bool {
	_, ok := errors.AsType[Refusal](err)
	return ok
}
