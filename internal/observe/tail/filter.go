package tail

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/proxy/stats"
)

const (
	maxText     = 1024
	maxCommands = 64
	maxSlower   = time.Hour
)

// Filter returns what a tail asks of the proxies. It does not check that the pool and the node exist.
func Filter(t api.Tail) (stats.Filter, error) {
	f := stats.Filter{Pool: t.Pool, Client: t.Client, Node: t.Node, Slower: duration(t.SlowerMS)}
	if t.Prefix != "" {
		f.Prefix = []byte(t.Prefix)
	}
	longest := max(len(t.Pool), len(t.Prefix), len(t.Client), len(t.Node))
	for _, name := range t.Commands {
		longest = max(longest, len(name))
		words := strings.Fields(strings.ToLower(name))
		if len(words) == 0 {
			return f, errors.New("a command's name is empty")
		}
		f.Commands = append(f.Commands, strings.Join(words, "|"))
	}
	switch {
	case longest > maxText || len(t.Commands) > maxCommands:
		return f, fmt.Errorf("a tail takes up to %d commands, and %d bytes in each prefix or name", maxCommands, maxText)
	case t.SlowerMS < 0 || t.SlowerMS > float64(maxSlower.Milliseconds()):
		return f, fmt.Errorf("the least latency must be from 0 to %v", maxSlower)
	}
	return f, nil
}

func duration(ms float64) time.Duration {
	return time.Duration(math.Round(ms * float64(time.Millisecond)))
}
