package api

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"ringproxy/router"
)

// DefaultAddr is where a proxy serves the API unless told otherwise.
const DefaultAddr = "127.0.0.1:7400"

// MaxBody is the most bytes in a request or a response.
const MaxBody = 16 << 20

// How long a proxy has to answer.
const (
	// QuickTimeout is for a request that only reads.
	QuickTimeout = 3 * time.Second
	// ChangeTimeout is for one that checks and commits.
	ChangeTimeout = time.Minute
	// CountTimeout is for one that lists all the keys of the nodes.
	CountTimeout = time.Hour
)

const retryAfter = 100 * time.Millisecond

// Client calls whichever of some proxies answers, and stays with it. Every
// call is safe to repeat, so it is tried on the next proxy if one fails. A
// Client is for one goroutine.
type Client struct {
	// Addrs are admin addresses, as host:port or as a URL.
	Addrs []string
	// Transport proves who is calling. Without one, only a loopback listener lets the client in.
	Transport http.RoundTripper
	// LeaderWait is how long to keep trying while proxies answer that they have
	// no leader.
	LeaderWait time.Duration

	current int
}

// anonymous ignores HTTP_PROXY.
var anonymous http.RoundTripper = &http.Transport{}

// Rebuff is a Transport's error for a proxy that is there, but cannot be logged in to. Another may be.
type Rebuff string

func (r Rebuff) Error() string { return string(r) }

// Status needs no quorum.
func (c *Client) Status(ctx context.Context) (s Status, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, "status", nil, &s)
	return s, err
}

// Topology returns the topology being served, with literal passwords masked.
// It needs no quorum.
func (c *Client) Topology(ctx context.Context) (t router.Topology, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, "topology", nil, &t)
	return t, err
}

// Plan says what a change would do, and what it would erase on its new servers.
func (c *Client) Plan(ctx context.Context, change Change) (p Plan, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "plans", change, &p)
	return p, err
}

// Estimate is Plan with the nodes checked and their keys counted.
func (c *Client) Estimate(ctx context.Context, change Change) (p Plan, err error) {
	err = c.Call(ctx, CountTimeout, http.MethodPost, "estimates", change, &p)
	return p, err
}

// Change makes a change, and returns once its moves have started.
func (c *Client) Change(ctx context.Context, change Change) (p Plan, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodPost, "changes", change, &p)
	return p, err
}

// Move reports on a pool's newest move.
func (c *Client) Move(ctx context.Context, pool string) (m Move, err error) {
	err = c.Call(ctx, QuickTimeout, http.MethodGet, Path("pools", pool, "move"), nil, &m)
	return m, err
}

// Abort stops a pool's move, if it has not switched yet.
func (c *Client) Abort(ctx context.Context, pool string) (o Outcome, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodDelete, Path("pools", pool, "move"), nil, &o)
	return o, err
}

// RemoveProxy takes a proxy out of the cluster.
func (c *Client) RemoveProxy(ctx context.Context, id string) (o Outcome, err error) {
	err = c.Call(ctx, ChangeTimeout, http.MethodDelete, Path("proxies", id), nil, &o)
	return o, err
}

// Path joins segments, which may hold any text, into a path for Call.
func Path(segments ...string) string {
	escaped := make([]string, len(segments))
	for i, s := range segments {
		escaped[i] = strings.ReplaceAll(url.PathEscape(s), ".", "%2E")
	}
	return strings.Join(escaped, "/")
}

// Call sends request, unless it is nil, to a path under /api/v1, and decodes
// the response. A proxy's refusal is an *Error.
func (c *Client) Call(ctx context.Context, timeout time.Duration, method, path string, request, response any) (err error) {
	var body []byte
	if request != nil {
		if body, err = json.Marshal(request); err != nil {
			return err
		}
	}
	for giveUp := time.Now().Add(c.LeaderWait); ; time.Sleep(retryAfter) {
		var failures []string
		answered, rebuffed := false, false
		for range c.Addrs {
			addr := c.Addrs[c.current]
			var err error
			if timeout > QuickTimeout { // so that a frozen proxy does not use up the long wait
				err = c.callProxy(ctx, QuickTimeout, http.MethodGet, baseURL(addr)+"/api/v1/", nil, new(About))
			}
			if err == nil {
				err = c.callProxy(ctx, timeout, method, baseURL(addr)+"/api/v1/"+path, body, response)
			}
			refusal, refused := errors.AsType[*Error](err)
			if err == nil || refused && refusal.Code != Unavailable {
				return err
			} else if ctx.Err() != nil {
				return ctx.Err()
			}
			answered, rebuffed = answered || refused, rebuffed || errors.As(err, new(Rebuff))
			failures = append(failures, WithoutLogin(addr)+": "+err.Error())
			c.current = (c.current + 1) % len(c.Addrs)
		}
		if !answered && rebuffed {
			return &Error{Unauthorized, strings.Join(failures, "\n")}
		} else if !answered {
			return fmt.Errorf("no proxy answered (%s); start one, or pass its admin address in --addr", strings.Join(failures, "; "))
		} else if time.Now().After(giveUp) {
			return &Error{Unavailable, strings.Join(failures, "\n")}
		}
	}
}

// WithoutLogin returns an address as a message may show it, with no user name or password.
func WithoutLogin(addr string) string { return addr[strings.LastIndexByte(addr, '@')+1:] }

func baseURL(addr string) string {
	if strings.Contains(addr, "://") {
		return strings.TrimSuffix(addr, "/")
	}
	return "http://" + addr
}

// callProxy follows no redirect, so a token goes only where it is sent.
func (c *Client) callProxy(ctx context.Context, timeout time.Duration, method, target string, body []byte, response any) error {
	ctx, cancel := context.WithTimeoutCause(ctx, timeout, fmt.Errorf("no answer in %v", timeout))
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, target, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	return exchange(&http.Client{
		Transport:     cmp.Or(c.Transport, anonymous),
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}, request, response)
}

func exchange(web *http.Client, request *http.Request, into any) error {
	response, err := web.Do(request)
	if err != nil {
		return errors.Unwrap(err) // without the URL
	}
	defer response.Body.Close()
	if read, ok := into.(streamReader); ok && response.StatusCode == http.StatusOK {
		read(response.Body)
		return nil
	}
	decoder := json.NewDecoder(io.LimitReader(response.Body, MaxBody))
	if response.StatusCode == http.StatusOK {
		if err := decoder.Decode(into); err != nil {
			return fmt.Errorf("its answer is not that of an admin API: %w", err)
		}
		return nil
	}
	refusal := new(Error)
	if decoder.Decode(refusal) != nil || refusal.Code == "" {
		return fmt.Errorf("its answer is not that of an admin API: %s", response.Status)
	}
	if strings.Contains(refusal.Message, "json: unknown field") || strings.HasPrefix(refusal.Message, "unknown op") {
		refusal.Message += "\nif " + EarlierRelease + ", finish the upgrade first"
	}
	return refusal
}
