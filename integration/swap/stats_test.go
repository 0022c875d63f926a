package swap

import (
	"encoding/json"
	"fmt"
	"io"
	"regexp"
	"slices"
	"testing"
	"time"

	"ringproxy/integration/testbed"
)

// volatile matches the values that two processes do not share. Twemproxy 0.5
// leaves fragments at 0, where ringproxy counts them.
var volatile = regexp.MustCompile(`("(?:version|uptime|timestamp|fragments)":"?)[^",]*`)

func (p *proxy) steadyReport() string {
	report, err := p.report()
	testbed.Must(p.t, err)
	return volatile.ReplaceAllString(report, "$1")
}

func TestTheSameRequestsGiveTheSameReport(t *testing.T) {
	theirs, ours := programs(t)
	redis, memcached := testbed.StartServers(t, testbed.Redis, 2), testbed.StartServers(t, testbed.Memcached, 2)
	drive := func(program string, args ...string) *proxy {
		alpha, beta := testbed.FreeAddr(t), testbed.FreeAddr(t)
		p := startProxy(t, program, pool("alpha", alpha, redis)+pool("beta", beta, memcached), args...)
		r, m := dial(t, alpha), dial(t, beta)
		mget := []string{"MGET"}
		for i := range 100 {
			key := fmt.Sprint(i*7919, ":key")
			r.Exchange(testbed.RESP("SET", key, "value")+testbed.RESP("GET", key), "+OK\r\n$5\r\nvalue\r\n")
			m.Exchange("set "+key+" 0 0 1\r\nx\r\nget "+key+"\r\n", "STORED\r\nVALUE "+key+" 0 1\r\nx\r\nEND\r\n")
			mget = append(mget, key)
		}
		r.Do(mget...)
		m.Close()
		return p
	}
	// Each worker has links of its own.
	twemproxy, ringproxy := drive(theirs), drive(ours, "--workers=1")
	testbed.Retry(t, "the reports to agree", func() error {
		if want, got := twemproxy.steadyReport(), ringproxy.steadyReport(); got != want {
			return fmt.Errorf("\n got %s\nwant %s", got, want)
		}
		return nil
	})
	report, err := ringproxy.report()
	testbed.Must(t, err)
	testbed.ExpectText(t, report, `"client_eof":1`, `"fragments":2`)

	// As curl --http0.9 reads it.
	conn := testbed.Dial(t, ringproxy.stats)
	conn.Send("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n")
	if text, err := io.ReadAll(conn); err != nil || !json.Valid(text) {
		t.Errorf("an HTTP client got %q, %v", text, err)
	}
}

func TestAnEjectionIsCounted(t *testing.T) {
	forBoth(t, func(t *testing.T, program string) {
		servers, listen, began := testbed.StartServers(t, testbed.Redis, 3), testbed.FreeAddr(t), time.Now()
		p := startProxy(t, program, pool("alpha", listen, servers, "auto_eject_hosts: true", "server_failure_limit: 1", "timeout: 10000"))
		servers[0].Kill()
		sent := 0
		testbed.Retry(t, "the ejection", func() error {
			sent++
			dial(t, listen).Do("GET", fmt.Sprint(sent*7919, ":key"))
			var report struct {
				Alpha struct {
					Ejects int `json:"server_ejects"`
					First  struct {
						At int64 `json:"server_ejected_at"`
					}
				}
			}
			text, err := p.report()
			testbed.Must(t, err)
			testbed.Must(t, json.Unmarshal([]byte(text), &report))
			if at := time.UnixMicro(report.Alpha.First.At); report.Alpha.Ejects != 1 || at.Before(began) || at.After(time.Now()) {
				return fmt.Errorf("the report is %s", text)
			}
			return nil
		})
	})
}

func TestDescribeStatsNamesTheSameFigures(t *testing.T) {
	theirs, ours := programs(t)
	names := func(program string) []string {
		return regexp.MustCompile(`(?m)^(  \w+ +"|\w+ stats:)`).FindAllString(testbed.Host{}.Exec(t, program, "-D").Stderr, -1)
	}
	if got, want := names(ours), names(theirs); len(got) == 0 || !slices.Equal(got, want) {
		t.Errorf("\n got %q\nwant %q", got, want)
	}
}
