package warm

import (
	"context"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// downPool fails every item, and notes each request and its time.
type downPool struct {
	Pool
	times []time.Time
	puts  []api.Put
}

func (p *downPool) Put(_ context.Context, put api.Put) (outcomes []router.PutOutcome, _ error) {
	p.times, p.puts = append(p.times, time.Now()), append(p.puts, put)
	for range put.Items {
		outcomes = append(outcomes, router.PutOutcome{Error: "down", Temporary: true})
	}
	return outcomes, nil
}

func TestRetriesBackOffAndDoNotProlongKeys(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		pool, start := new(downPool), time.Now()
		s, err := Job{Pool: pool, Rate: 1000, Retries: 6, Progress: func(Summary) {}}.Run(t.Context(), func(_ context.Context, emit func(Entry) error) error {
			return emitAll([]router.Item{{Key: []byte("a"), TTL: 60_000}, {Key: []byte("brief"), TTL: 20}}, start, emit)
		})
		if err != nil || s.Failed != 1 || s.Absent != 1 || len(pool.times) != 7 {
			t.Fatalf("got %+v and %v after %d tries", s, err, len(pool.times))
		}
		for i := 1; i < len(pool.times); i++ {
			if wait, usual := pool.times[i].Sub(pool.times[i-1]), 50*time.Millisecond<<i; wait < usual/2 || wait > usual*3/2 || wait == usual {
				t.Errorf("wait %d was %v", i, wait)
			}
			if ttl := pool.puts[i].Items[0].TTL; ttl != 60_000-pool.times[i].Sub(start).Milliseconds() {
				t.Errorf("try %d has the TTL %d", i, ttl)
			}
		}
	})
}

func TestADeadPoolEndsTheJob(t *testing.T) {
	file := File(strings.NewReader("key,value\n"+strings.Repeat("k,v\n", 5000)), "", nil)
	s, err := Job{Pool: new(downPool), Rate: 1e6, Progress: func(Summary) {}}.Run(t.Context(), file)
	if err == nil || s.Failed != batchItems || len(s.Failures[0].Examples) != mostExamples {
		t.Errorf("got %+v and %v", s, err)
	}
}

func TestKeysStayTextInAURL(t *testing.T) {
	o := Origin{Template: "http://app/{id}?k={key}", Prefix: "p:"}
	for key, want := range map[string]string{
		"p:a/b c?{key}": "http://app/a%2Fb%20c%3F%7Bkey%7D?k=p%3Aa%2Fb%20c%3F%7Bkey%7D",
		"p:..":          "http://app/%2E%2E?k=p%3A..",
	} {
		if got := o.url([]byte(key)); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
	for _, o.Template = range []string{"http://{id}.example/", "http://app/", "http://app/#{key}", "file:///{key}"} {
		if o.Prepare() == nil {
			t.Errorf("%s is accepted", o.Template)
		}
	}
}

func TestServerURLs(t *testing.T) {
	p, err := Server{Addr: "rediss://me:p%40ss@[::1]/2"}.pool(router.Memcached)
	if err != nil || p.Protocol != router.Redis || p.Nodes[0].Addr != "[::1]:6379" || p.Database != 2 || p.BackendTLS == nil ||
		p.BackendUser != "me" || p.BackendPassword != "p@ss" {
		t.Errorf("got %+v, %v", p, err)
	}
	for _, server := range []Server{
		{Addr: "host"}, {Addr: "http://host:1"}, {Addr: "memcached://host/1"}, {Addr: "redis://host/x"}, {Addr: "sesame@host:1"},
		{Addr: "redis://me@host"}, {Addr: "redis://:sesame@host", PasswordFile: "f"}, {Addr: "memcached://host", PasswordFile: "f"},
	} {
		if _, err := server.pool(router.Redis); err == nil || strings.Contains(err.Error(), "sesame") {
			t.Errorf("%v gives %v", server, err)
		}
	}
}
