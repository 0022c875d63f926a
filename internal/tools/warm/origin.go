package warm

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sync/errgroup"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/remap"
	"ringproxy/router"
)

const (
	// longestRetryAfter bounds the wait that a service can ask for.
	longestRetryAfter = time.Minute
	// mostKeys and mostKeyBytes bound a list.
	mostKeys     = 10_000_000
	mostKeyBytes = 1 << 30
)

// Origin is a web service that answers a GET with the value of a key.
type Origin struct {
	// Template is a URL in which {key} stands for the key, and {id} for the key
	// without Prefix.
	Template    string
	Prefix      string
	Header      http.Header
	Concurrency int
	Timeout     time.Duration

	client *http.Client
}

// Prepare checks the template, and must be called before the Origin is used.
func (o *Origin) Prepare() error {
	a, errA := url.Parse(o.url([]byte(o.Prefix + "1")))
	b, errB := url.Parse(o.url([]byte(o.Prefix + "2")))
	switch {
	case errA != nil || errB != nil || a.Scheme != "http" && a.Scheme != "https" || a.Host == "":
		return errors.New("it must be a URL that starts with http:// or https://")
	case a.Host != b.Host || a.RequestURI() == b.RequestURI():
		return errors.New("it must have {key} or {id} in its path or query, and not in its host")
	}
	o.client = &http.Client{
		Transport: &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: o.Concurrency},
		Timeout:   o.Timeout,
		// A redirect often leads to a login page, which must not become the value.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	return nil
}

func (o *Origin) url(key []byte) string {
	return strings.NewReplacer("{key}", escape(string(key)), "{id}", escape(strings.TrimPrefix(string(key), o.Prefix))).Replace(o.Template)
}

// escape makes text safe in a path and in a query alike.
func escape(text string) string {
	if text == "." || text == ".." {
		return strings.Repeat("%2E", len(text))
	}
	return strings.ReplaceAll(url.QueryEscape(text), "+", "%20")
}

// Keys is a Source of the keys in a list that have a prefix, for an Origin. It
// reads the whole list first, to return their number.
func Keys(list remap.Keys, prefix string) (source Source, count int64, err error) {
	var keys [][]byte
	size := 0
	for key, err := range list {
		if err != nil {
			return nil, 0, err
		}
		if bytes.HasPrefix(key, []byte(prefix)) {
			keys, size = append(keys, bytes.Clone(key)), size+len(key)
		}
		if len(keys) > mostKeys || size > mostKeyBytes {
			return nil, 0, fmt.Errorf("the list is over the limit of %d keys or %d GiB; split it", mostKeys, mostKeyBytes>>30)
		}
	}
	return func(_ context.Context, emit func(Entry) error) (err error) {
		for i := 0; i < len(keys) && err == nil; i++ {
			err = emit(Entry{Item: router.Item{Key: keys[i]}})
		}
		return err
	}, int64(len(keys)), nil
}

var errAbsent = errors.New("the service has no such key")

// get words its errors without the key, so that equal causes are counted together.
func (o *Origin) get(ctx context.Context, key []byte) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, o.url(key), nil)
	if err != nil {
		return nil, backoff.Permanent(errors.New("the key makes no valid URL"))
	}
	request.Header, request.Host = o.Header, o.Header.Get("Host")
	response, err := o.client.Do(request)
	if err != nil {
		return nil, withoutPorts(errors.Unwrap(err))
	}
	defer response.Body.Close()
	value, err := io.ReadAll(io.LimitReader(response.Body, api.MaxValue+1))
	code := response.StatusCode
	status := fmt.Sprintf("the service answers %d %s", code, http.StatusText(code))
	switch {
	case code == http.StatusNotFound, code == http.StatusGone, code == http.StatusNoContent:
		return nil, backoff.Permanent(errAbsent)
	case code == http.StatusTooManyRequests, code == http.StatusRequestTimeout, code >= http.StatusInternalServerError:
		if wait := retryAfter(response.Header.Get("Retry-After")); wait > 0 {
			return nil, throttled{status, &backoff.RetryAfterError{Duration: min(wait, longestRetryAfter)}}
		}
		return nil, errors.New(status)
	case code != http.StatusOK:
		return nil, backoff.Permanent(errors.New(status))
	case len(value) > api.MaxValue:
		return nil, backoff.Permanent(errors.New(tooLarge))
	}
	return value, withoutPorts(err)
}

// retryAfter reads the header's seconds or date, and gives 0 for anything else.
func retryAfter(header string) time.Duration {
	if date, err := http.ParseTime(header); err == nil {
		return time.Until(date)
	}
	seconds, _ := strconv.ParseInt(header, 10, 32)
	return time.Duration(seconds) * time.Second
}

// throttled is a status that came with a time to wait.
type throttled struct {
	status string
	wait   error
}

func (t throttled) Error() string { return t.status }
func (t throttled) Unwrap() error { return t.wait }

func withoutPorts(err error) error {
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		return &net.OpError{Op: failed.Op, Net: failed.Net, Addr: failed.Addr, Err: failed.Err}
	}
	return err
}

// fetch returns the entries with their values. It does not trouble the service
// for a key whose value would not be stored.
func (r *run) fetch(ctx context.Context, entries []Entry) (fetched []Entry, err error) {
	has := make([]bool, len(entries))
	if !r.Overwrite {
		question := api.Has{Scope: r.Scope}
		for _, e := range entries {
			question.Keys = append(question.Keys, e.Key)
		}
		answer, err := retry(ctx, r.Retries, func() ([]bool, error) {
			answer, err := r.Pool.Has(ctx, question)
			return answer, lasting(err)
		})
		if err != nil {
			return nil, err
		}
		copy(has, answer)
	}
	var group errgroup.Group
	group.SetLimit(r.Origin.Concurrency)
	errs := make([]error, len(entries))
	for i := range entries {
		if has[i] {
			continue
		}
		group.Go(func() error {
			entries[i].Value, errs[i] = retry(ctx, r.Retries, func() ([]byte, error) {
				if err := r.limiter.Wait(ctx); err != nil {
					return nil, err
				}
				return r.Origin.get(ctx, entries[i].Key)
			})
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return nil, err
	}
	for i, e := range entries {
		switch err := errs[i]; {
		case has[i]:
			r.Present, r.exhausted = r.Present+1, 0
		case err == nil:
			fetched = append(fetched, e)
		case errors.Is(err, errAbsent):
			r.Absent, r.exhausted = r.Absent+1, 0
		default:
			r.fail(e, err.Error())
			r.exhausted++
		}
	}
	return fetched, nil
}
