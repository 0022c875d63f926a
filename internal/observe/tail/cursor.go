package tail

import (
	"encoding/base64"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"slices"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
)

// MostAtOnce is how many requests keep an answer within api.MaxBody.
const MostAtOnce = 6000

// Cursor names a tail, and says what its reader has been told of each proxy.
type Cursor struct {
	Tail uint64 `json:"tail"`
	// Places is by the proxy's id, and nil before the first answer.
	Places map[string]Place `json:"places"`
}

// ParseCursor reads the cursor of an api.Tail. An empty one begins a new tail.
func ParseCursor(text string) (c Cursor, err error) {
	if text == "" {
		return Cursor{Tail: rand.Uint64()}, nil
	}
	encoded, err := base64.RawURLEncoding.DecodeString(text)
	if err != nil || json.Unmarshal(encoded, &c) != nil || c.Places == nil {
		return c, errors.New("the cursor is not one that a tail gave; leave it out to begin again")
	}
	return c, nil
}

func (c Cursor) String() string {
	encoded, _ := json.Marshal(c) // numbers and strings always encode
	return base64.RawURLEncoding.EncodeToString(encoded)
}

// Part is one proxy's answer to an Order.
type Part struct {
	Proxy string `json:"proxy"`
	Sample
	// Failure says why there is no Sample.
	Failure string `json:"failure,omitempty"`
}

// Advance words the answer that follows a cursor. parts has one for each member of the cluster.
func (c Cursor) Advance(parts []Part) api.Tailed {
	next := Cursor{c.Tail, make(map[string]Place, len(parts))}
	tailed := api.Tailed{Requests: []api.Request{}}
	for _, part := range parts {
		proxy := api.TailedProxy{ID: part.Proxy, Uncovered: part.Failure}
		place := c.Places[part.Proxy]
		if part.Failure == "" {
			if place.Run != part.Run {
				proxy.Gap, place.Matched = c.Places != nil, 0
			}
			told := place.Matched + uint64(len(part.Requests))
			proxy.Dropped, place = max(part.Matched, told)-told, part.Place
		}
		for _, r := range part.Requests {
			tailed.Requests = append(tailed.Requests, describe(part.Proxy, r))
		}
		tailed.Proxies, next.Places[part.Proxy] = append(tailed.Proxies, proxy), place
	}
	slices.SortStableFunc(tailed.Requests, func(a, b api.Request) int { return answeredAt(a).Compare(answeredAt(b)) })
	tailed.Cursor = next.String()
	return tailed
}

// describe cuts a client's name like a key, which bounds the size of an answer.
func describe(proxy string, r stats.Request) api.Request {
	r.ClientName = r.ClientName[:min(len(r.ClientName), stats.ShownKeyLength)]
	return api.Request{
		At: r.At, MS: float64(r.Duration) / float64(time.Millisecond), Pool: r.Pool,
		Sender:  api.Sender{Proxy: proxy, Client: r.Client, ClientName: r.ClientName},
		Command: r.Command, Key: r.Key, Node: r.Node, Keys: r.Keys, RequestBytes: r.RequestBytes, ReplyBytes: r.ReplyBytes, Outcome: r.Outcome,
	}
}

func answeredAt(r api.Request) time.Time { return r.At.Add(duration(r.MS)) }
