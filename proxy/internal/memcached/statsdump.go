package memcached

// The two forms of stats that repeat clients' keys. A key of the binary protocol can hold a line
// end, which would put a shared link out of step, so each node is asked on a connection of its own.

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"

	"ringproxy/proxy/internal/wire"
	"ringproxy/ring"
	"ringproxy/router"
	"ringproxy/router/acl"
)

const (
	slabClasses = 64
	// mostDumped is the size at which memcached cuts a cachedump short.
	mostDumped = 2 << 20
)

// parseCachedump returns memcached's refusal if the arguments are wrong. A limit of 0 is none.
func parseCachedump(classWord, limitWord string) (class, limit uint64, refusal string) {
	class, classErr := strconv.ParseUint(classWord, 10, 32)
	limit, limitErr := strconv.ParseUint(limitWord, 10, 32)
	switch {
	case limitWord == "":
		refusal = "CLIENT_ERROR bad command line\r\n"
	case classErr != nil || limitErr != nil:
		refusal = replyBadLine
	case class >= slabClasses:
		refusal = "CLIENT_ERROR Illegal slab id\r\n"
	}
	return class, limit, refusal
}

// dumpItems leaves out reserved keys, those that the user may not read, and the copies that a move has made or has yet to delete.
func dumpItems(ctx context.Context, peer wire.Peer, r *rights, class, limit uint64) (reply []byte, err error) {
	routes, _ := peer.Routes()
	var asked uint64
	if limit > 0 && r.allKeys {
		const reserved = 16 // more than a node has of the proxies' keys
		asked = min(limit+reserved, mostDumped)
	}
	var listed uint64
	err = eachDump(ctx, peer, routes, fmt.Sprint("stats cachedump ", class, " ", asked), func(node int, line string) {
		item, isItem := strings.CutPrefix(line, "ITEM ")
		end := strings.LastIndex(item, " [")
		if !isItem || end < 0 || limit > 0 && listed == limit || len(reply)+len(line) > mostDumped {
			return
		}
		if key := []byte(item[:end]); !router.Reserved(key) && r.hasKey(routes.Pool, key, acl.Read) &&
			(routes.Pool.Distribution == ring.Random || routes.Owner(key) == node) {
			reply, listed = append(reply, line...), listed+1
		}
	})
	return append(reply, replyEnd...), err
}

// dumpPrefixes adds up the nodes' counts for each prefix whose keys the user may all read.
func dumpPrefixes(ctx context.Context, peer wire.Peer, r *rights) (reply []byte, err error) {
	const format = "PREFIX %s get %d hit %d set %d del %d\r\n"
	routes, _ := peer.Routes()
	totals := map[string][4]uint64{}
	err = eachDump(ctx, peer, routes, "stats detail dump", func(_ int, line string) {
		var prefix string
		var n [4]uint64
		_, err := fmt.Sscanf(line, format, &prefix, &n[0], &n[1], &n[2], &n[3])
		if start := []byte(prefix + ":"); err == nil && !router.Reserved(start) && r.hasPrefix(start, acl.Read) {
			sofar := totals[prefix]
			totals[prefix] = [4]uint64{sofar[0] + n[0], sofar[1] + n[1], sofar[2] + n[2], sofar[3] + n[3]}
		}
	})
	for _, prefix := range slices.Sorted(maps.Keys(totals)) {
		n := totals[prefix]
		reply = fmt.Appendf(reply, format, prefix, n[0], n[1], n[2], n[3])
	}
	return append(reply, replyEnd...), err
}

// eachDump sends every node a command, and passes on the lines of their replies, one call at a
// time. It fails unless all answer, since nothing in these lists could say that a part is missing.
func eachDump(ctx context.Context, peer wire.Peer, routes *router.Routes, command string, take func(node int, line string)) error {
	ctx, cancel := context.WithTimeout(ctx, routes.Pool.WaitLimit())
	defer cancel()
	var mu sync.Mutex
	group, ctx := errgroup.WithContext(ctx)
	for _, node := range serving(routes) {
		group.Go(func() error {
			err := askAside(ctx, peer, routes.Pool.Nodes[node].Addr, command, func(reply []byte) {
				mu.Lock()
				defer mu.Unlock()
				for line := range strings.Lines(string(reply)) {
					take(node, line)
				}
			})
			if err != nil && !strings.HasPrefix(err.Error(), "node ") {
				return fmt.Errorf("node %s: %w", routes.Pool.Nodes[node].Name, err)
			}
			return err
		})
	}
	return group.Wait()
}

// askAside passes on a reply that ends in END, and fails for any other.
func askAside(ctx context.Context, peer wire.Peer, addr, command string, take func(reply []byte)) error {
	conn, err := peer.Dial(ctx, addr, textMode)
	if err != nil {
		return err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if err := conn.Send([]byte(command + crlf)); err != nil {
		return err
	}
	reply, done, err := conn.Await(shapeStats)
	if err != nil {
		return cmp.Or(ctx.Err(), err)
	}
	defer done()
	if string(reply) != replyEnd && !bytes.HasSuffix(reply, []byte(crlf+replyEnd)) {
		return errors.New("it does not give this list, or one of its keys holds a line end")
	}
	take(reply)
	return nil
}
