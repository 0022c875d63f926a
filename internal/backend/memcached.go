package backend

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"ringproxy/internal/protocol"
)

// Stats returns a memcached's general statistics.
func (c *Conn) Stats(ctx context.Context) (stats protocol.Info, err error) {
	err = c.exchange(ctx, []byte("stats\r\n"), func() (err error) {
		stats, err = protocol.ReadStats(c.in)
		return asRefusal("stats", err)
	})
	return stats, err
}

// Gets reads a key from a memcached.
func (c *Conn) Gets(ctx context.Context, key string) (item protocol.Item, err error) {
	if err := checkKey(key); err != nil {
		return item, err
	}
	err = c.exchange(ctx, fmt.Appendf(nil, "gets %s\r\n", key), func() (err error) {
		item, err = protocol.ReadItem(c.in)
		return asRefusal("gets", err)
	})
	return item, err
}

// Describe returns a memcached's line on each key, from the command me, which counts as no use of the
// item. The line is nil for a key that a text command cannot name.
func (c *Conn) Describe(ctx context.Context, keys [][]byte) ([][]byte, error) {
	var request []byte
	for _, key := range keys {
		if protocol.PlainKey(key) {
			request = protocol.AppendLine(request, "me", key, false, "")
		}
	}
	lines := make([][]byte, len(keys))
	err := c.exchange(ctx, request, func() error {
		for i, key := range keys {
			if !protocol.PlainKey(key) {
				continue
			}
			line, err := protocol.ReadLine(c.in)
			if err != nil {
				return err
			}
			lines[i] = append([]byte{}, line...)
		}
		return nil
	})
	return lines, err
}

// Add stores a value that never expires on a memcached, unless the key exists.
func (c *Conn) Add(ctx context.Context, key, value string) (stored bool, err error) {
	return c.store(ctx, "add", key, value, "")
}

// CompareAndSwap is Add for a key that must still be as Gets found it.
func (c *Conn) CompareAndSwap(ctx context.Context, key, value string, cas uint64) (stored bool, err error) {
	if cas == 0 {
		return false, errors.New("the server runs with CAS disabled; start memcached without -C")
	}
	return c.store(ctx, "cas", key, value, fmt.Sprint(" ", cas))
}

func (c *Conn) store(ctx context.Context, command, key, value, condition string) (stored bool, err error) {
	if err := checkKey(key); err != nil {
		return false, err
	}
	request := fmt.Appendf(nil, "%s %s 0 0 %d%s\r\n%s\r\n", command, key, len(value), condition, value)
	err = c.exchange(ctx, request, func() (err error) {
		stored, err = protocol.ReadStored(c.in)
		return asRefusal(command, err)
	})
	return stored, err
}

// Set stores a value on a memcached for life, in whole seconds up to 30 days, or
// for good if that is 0.
func (c *Conn) Set(ctx context.Context, key, value string, life time.Duration) error {
	if err := checkKey(key); err != nil {
		return err
	}
	request := fmt.Appendf(nil, "set %s 0 %d %d\r\n%s\r\n", key, life/time.Second, len(value), value)
	return c.exchange(ctx, request, func() error {
		_, err := protocol.ReadStored(c.in)
		return asRefusal("set", err)
	})
}

// Delete removes a key from a memcached, if it is there.
func (c *Conn) Delete(ctx context.Context, key string) error {
	if err := checkKey(key); err != nil {
		return err
	}
	line, err := c.ask(ctx, fmt.Appendf(nil, "delete %s\r\n", key))
	if err == nil && string(line) != "DELETED" && string(line) != "NOT_FOUND" {
		return refusal("delete", line)
	}
	return err
}

// checkKey refuses a key after which memcached would run the value as commands.
func checkKey(key string) error {
	const longest = 250
	if key == "" || len(key) > longest || strings.ContainsAny(key, " \r\n\x00") {
		return fmt.Errorf("key %.40q: a memcached key has 1 to %d bytes, and no spaces or line breaks", key, longest)
	}
	return nil
}

// asRefusal turns memcached's error line into a Refusal, and leaves other errors as they are.
func asRefusal(command string, err error) error {
	if line, ok := errors.AsType[protocol.ErrorLine](err); ok {
		return refusal(command, []byte(line))
	}
	return err
}
