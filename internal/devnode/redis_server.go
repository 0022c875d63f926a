package devnode

import (
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"time"
)

// redisVersion is the release of Redis whose commands the node follows.
const redisVersion = "7.0.0"

// ping is also ECHO.
func ping(s *redisSession, args []string) error {
	switch len(args) {
	case 1:
		return s.status("PONG")
	case 2:
		return s.text(args[1])
	}
	return wrongArity(args[0])
}

func quit(s *redisSession, _ []string) error {
	s.quitting = true
	return s.status("OK")
}

func selectDatabase(s *redisSession, args []string) error {
	n, err := integer(args[1])
	if err != nil {
		return err
	} else if n < 0 || n >= databases {
		return redisError("ERR DB index is out of range")
	}
	s.database = int(n)
	return s.status("OK")
}

func hello(s *redisSession, args []string) error {
	if len(args) > 1 {
		if args[1] != "2" && args[1] != "3" {
			return redisError("NOPROTO unsupported protocol version")
		}
		if len(args) > 2 && (len(args) != 4 || !strings.EqualFold(args[2], "setname")) {
			return redisError("ERR the embedded node takes no password, and no option of HELLO but SETNAME")
		}
		s.resp3 = args[1] == "3"
	}
	header, version := "*14", 2
	if s.resp3 {
		header, version = "%7", 3
	}
	s.printf("%s\r\n$6\r\nserver\r\n$5\r\nredis\r\n$7\r\nversion\r\n$%d\r\n%s\r\n$5\r\nproto\r\n:%d\r\n$2\r\nid\r\n:%d\r\n"+
		"$4\r\nmode\r\n$10\r\nstandalone\r\n$4\r\nrole\r\n$6\r\nmaster\r\n$7\r\nmodules\r\n*0\r\n",
		header, len(redisVersion), redisVersion, version, s.id)
	return nil
}

func clientCommand(s *redisSession, args []string) error {
	switch strings.ToLower(args[1]) {
	case "id":
		return s.number(int64(s.id))
	case "info":
		return s.text(fmt.Sprintf("id=%d addr=%s db=%d\n", s.id, s.addr, s.database))
	case "setname", "setinfo":
		return s.status("OK")
	case "kill":
		return killClients(s, args[2:])
	}
	return redisError(fmt.Sprintf("ERR unknown subcommand '%.128s'. The embedded node has CLIENT ID, INFO and KILL.", args[1]))
}

func killClients(s *redisSession, filters []string) error {
	if len(filters) == 0 || len(filters)%2 != 0 {
		return errSyntax
	}
	var killed int64
	for _, c := range s.node.clients {
		fields, matches := map[string]string{"id": strconv.FormatUint(c.id, 10), "addr": c.addr}, c != s.client && !c.killed
		for filter := range slices.Chunk(filters, 2) {
			value, known := fields[strings.ToLower(filter[0])]
			if !known {
				return errSyntax
			}
			matches = matches && value == filter[1]
		}
		if matches {
			c.kill()
			killed++
		}
	}
	return s.number(killed)
}

// info gives all of its few sections, whichever are asked for.
func info(s *redisSession, _ []string) error {
	n, stats := s.node, s.node.store.Stats()
	text := fmt.Sprintf(`# Server
redis_version:%s
server_name:ringproxy
redis_mode:standalone
run_id:%s
process_id:%d
uptime_in_seconds:%d

# Clients
connected_clients:%d

# Memory
used_memory:%d
maxmemory:%d
maxmemory_policy:allkeys-lru

# Persistence
loading:0

# Stats
keyspace_hits:%d
keyspace_misses:%d
evicted_keys:%d
expired_keys:%d

# Replication
role:master
connected_slaves:0

# Keyspace
`, redisVersion, n.runID, os.Getpid(), time.Since(n.started)/time.Second, len(n.clients),
		stats.Bytes, stats.Limit, stats.Hits, stats.Misses, stats.Evicted, stats.Expired)
	for database := range databases {
		if count := n.store.Len(database); count > 0 {
			text += fmt.Sprintf("db%d:keys=%d\n", database, count)
		}
	}
	return s.text(strings.ReplaceAll(text, "\n", "\r\n"))
}

// config has only GET, for settings that never change.
func config(s *redisSession, args []string) error {
	if !strings.EqualFold(args[1], "get") {
		return redisError(fmt.Sprintf("ERR unknown subcommand '%.128s'. The embedded node has CONFIG GET.", args[1]))
	} else if len(args) != 3 {
		return wrongArity("config|get")
	}
	var found []string
	for _, setting := range [][]string{
		{"maxmemory", fmt.Sprint(s.node.store.Stats().Limit)}, {"maxmemory-policy", "allkeys-lru"}, {"databases", fmt.Sprint(databases)},
		{"save", ""}, {"appendonly", "no"}, {"notify-keyspace-events", ""}, {"latency-monitor-threshold", "0"},
	} {
		if matches, _ := path.Match(strings.ToLower(args[2]), setting[0]); matches {
			found = append(found, setting...)
		}
	}
	if s.resp3 {
		s.printf("%%%d\r\n", len(found)/2)
		for _, word := range found {
			_ = s.text(word) // which cannot fail
		}
		return nil
	}
	return s.list(found)
}

// latency answers as a Redis does whose latency monitor is off.
func latency(s *redisSession, args []string) error {
	switch strings.ToLower(args[1]) {
	case "latest", "history":
		return s.list(nil)
	case "reset":
		return s.number(0)
	}
	return redisError(fmt.Sprintf("ERR unknown subcommand '%.128s'. The embedded node has LATENCY LATEST, HISTORY and RESET.", args[1]))
}

func dbSize(s *redisSession, _ []string) error { return s.number(int64(s.node.store.Len(s.database))) }

func flush(s *redisSession, args []string) error {
	if mode := strings.ToLower(strings.Join(args[1:], " ")); mode != "" && mode != "sync" && mode != "async" {
		return errSyntax
	}
	s.node.store.Flush(func(database int) bool { return args[0] == "flushall" || database == s.database })
	return s.status("OK")
}
