package warm

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/internal/tools/remap"
	"ringproxy/router"
)

// service answers requests without a socket.
type service http.HandlerFunc

func (s service) RoundTrip(r *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	s(w, r)
	return w.Result(), nil
}

// fullPool has the key "there", and stores any other.
type fullPool struct{}

func (fullPool) Has(_ context.Context, question api.Has) (has []bool, _ error) {
	for _, key := range question.Keys {
		has = append(has, string(key) == "there")
	}
	return has, nil
}

func (fullPool) Put(_ context.Context, put api.Put) ([]router.PutOutcome, error) {
	return make([]router.PutOutcome, len(put.Items)), nil
}

func (s service) warm(t *testing.T, keys ...string) (Summary, error) {
	t.Helper()
	origin := &Origin{Template: "http://app/{key}", Header: http.Header{}, Concurrency: 1, client: &http.Client{Transport: s}}
	source, _, err := Keys(remap.List(keys), "")
	if err != nil {
		t.Fatal(err)
	}
	return Job{Pool: fullPool{}, Origin: origin, Rate: 1e6, Retries: 1, Progress: func(Summary) {}}.Run(t.Context(), source)
}

func TestRetryAfter(t *testing.T) {
	// A bubble's clock starts with the year 2000.
	for header, want := range map[string]time.Duration{
		"7": 7 * time.Second, "99999999999": time.Minute, "Sat, 01 Jan 2000 00:00:30 GMT": 30 * time.Second,
		"Fri, 31 Dec 1999 00:00:00 GMT": 0, "-1": 0, "soon": 0,
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			s, err := service(func(w http.ResponseWriter, _ *http.Request) {
				if time.Since(start) == 0 {
					w.Header().Set("Retry-After", header)
					w.WriteHeader(http.StatusTooManyRequests)
				}
			}).warm(t, "k")
			if took := time.Since(start); err != nil || s.Stored != 1 || took < want || took > want+150*time.Millisecond {
				t.Errorf("%s: got %+v and %v after %v", header, s, err, took)
			}
		})
	}
}

func TestOnlyFailuresInARowEndTheJob(t *testing.T) {
	refuser := service(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/gone" {
			w.WriteHeader(http.StatusNotFound)
		} else {
			w.WriteHeader(http.StatusForbidden)
		}
	})
	for between, ends := range map[string]bool{"there": false, "gone": false, "refused": true} {
		var keys []string
		for i := range 2 * hopeless {
			keys = append(keys, strconv.Itoa(i), between)
		}
		if s, err := refuser.warm(t, keys...); (err != nil) != ends || !ends && s.Failed != 2*hopeless {
			t.Errorf("with %q between the failures: got %+v and %v", between, s, err)
		}
	}
}
