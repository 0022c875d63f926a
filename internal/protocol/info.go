package protocol

import (
	"net"
	"strconv"
	"strings"
)

// Info is what a server says of itself, by field: Redis's INFO or memcached's stats.
type Info map[string]string

// ParseInfo reads the text of a reply to INFO, or of several joined.
func ParseInfo(text string) Info {
	info := Info{}
	for line := range strings.Lines(text) {
		if name, value, ok := strings.Cut(strings.TrimSpace(line), ":"); ok && !strings.HasPrefix(name, "#") {
			info[name] = value
		}
	}
	return info
}

// Get returns a field, or "" if there is none.
func (i Info) Get(name string) string { return i[name] }

// Int returns a field that is a whole number, or else 0.
func (i Info) Int(name string) int64 {
	n, err := strconv.ParseInt(i[name], 10, 64)
	if err != nil {
		return 0
	}
	return n
}

// Parts splits a field of the form "keys=3,expires=0".
func (i Info) Parts(name string) Info {
	parts := Info{}
	for part := range strings.SplitSeq(i[name], ",") {
		if label, value, ok := strings.Cut(part, "="); ok {
			parts[label] = value
		}
	}
	return parts
}

// Keys returns the number of keys in each database that has any.
func (i Info) Keys() map[int]int64 {
	counts := map[int]int64{}
	for name := range i {
		digits, ok := strings.CutPrefix(name, "db")
		if !ok {
			continue
		}
		database, err := strconv.Atoi(digits)
		if keys := i.Parts(name).Int("keys"); err == nil && database >= 0 && keys > 0 {
			counts[database] = keys
		}
	}
	return counts
}

// Replica is one that a primary lists.
type Replica struct {
	// Name is its address as the primary knows it.
	Name string
	// Offset is how much of the primary's stream it has acknowledged.
	Offset int64
}

// Replicas returns the replicas that a primary lists, in its order.
func (i Info) Replicas() (replicas []Replica) {
	for n := 0; ; n++ {
		parts := i.Parts("slave" + strconv.Itoa(n))
		if len(parts) == 0 {
			return replicas
		}
		replicas = append(replicas, Replica{net.JoinHostPort(parts["ip"], parts["port"]), parts.Int("offset")})
	}
}
