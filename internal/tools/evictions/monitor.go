package evictions

import (
	"bytes"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// monitorStart matches a line of MONITOR's up to its command: the time, the database and the client.
var monitorStart = regexp.MustCompile(`^\+?\d+\.\d{6} \[(\d{1,5}) [^"]*\] "`)

// monitorLines are the output of Redis's MONITOR. Reads are replayed, and writes of strings give their sizes.
type monitorLines struct {
	trace     *Trace
	valueSize int
	// skipped counts the reads whose keys are not among their first arguments, by command.
	skipped map[string]int
	// cut is why the latest line could not be read. The last line may be so, as MONITOR is stopped at any moment.
	cut error
}

var (
	readsOfEveryArgument = []string{"mget", "sinter", "sunion", "sdiff", "pfcount"}
	readsOfLaterKeys     = []string{"xread", "zunion", "zinter", "zdiff", "zintercard", "sintercard", "lcs"}
	// valueArgument has the place of the value in the commands that write a string.
	valueArgument = map[string]int{"set": 2, "setnx": 2, "getset": 2, "setex": 3, "psetex": 3}
)

// readsValue reports whether a Redis command returns something of a value, unlike EXISTS or SCAN.
func readsValue(command string) bool {
	categories := acl.CategoriesOf(command)
	return command == "getex" || categories&acl.Category("read") != 0 && categories&acl.Category("keyspace") == 0 && command != "lolwut"
}

func (m *monitorLines) read(line []byte) error {
	if m.cut != nil {
		return fmt.Errorf("the line before this one %w", m.cut)
	}
	if string(bytes.TrimPrefix(line, []byte("+"))) == "OK" { // as where two files were joined
		return nil
	}
	database, words, err := splitMonitorLine(line)
	if m.cut = err; err != nil {
		return nil //nolint:nilerr // the next line reports it, if there is one
	}
	add := func(key string, size int, write bool) {
		if !strings.HasPrefix(key, router.ReservedPrefix) {
			m.trace.Add([]byte(key), database, size, api.KeyUse{Write: write}, fileEvents)
		}
	}
	switch command, args := strings.ToLower(words[0]), words[1:]; {
	case len(args) == 0:
	case slices.Contains(readsOfEveryArgument, command):
		for _, key := range args {
			add(key, m.valueSize, false)
		}
	case slices.Contains(readsOfLaterKeys, command):
		if m.skipped == nil {
			m.skipped = map[string]int{}
		}
		m.skipped[strings.ToUpper(command)]++
	case readsValue(command):
		add(args[0], m.valueSize, false)
	case command == "mset" || command == "msetnx":
		for i := 0; i+1 < len(args); i += 2 {
			add(args[i], len(args[i+1]), true)
		}
	case valueArgument[command] > 0 && valueArgument[command] < len(words):
		add(args[0], len(words[valueArgument[command]]), true)
	}
	return nil
}

var errNotMonitor = errors.New("is not a whole line of MONITOR's output; delete it")

func splitMonitorLine(line []byte) (database int, words []string, err error) {
	start := monitorStart.FindSubmatch(line)
	if start == nil {
		return 0, nil, errNotMonitor
	}
	database, _ = strconv.Atoi(string(start[1]))
	// Redis quotes an argument with a subset of Go's escapes.
	for rest := string(line[len(start[0])-1:]); rest != ""; rest = strings.TrimSpace(rest) {
		quoted, err := strconv.QuotedPrefix(rest)
		if err != nil {
			return 0, nil, errNotMonitor
		}
		word, _ := strconv.Unquote(quoted) // QuotedPrefix has checked it
		words, rest = append(words, word), rest[len(quoted):]
	}
	return database, words, nil
}

func (m *monitorLines) finish(warn func(string)) {
	// A key has the greatest size among its events, so the usual size must give way to one that a write showed.
	written := map[uint64]bool{}
	for _, e := range m.trace.Events {
		written[e.Key] = written[e.Key] || e.Write
	}
	for i := range m.trace.Events {
		if e := &m.trace.Events[i]; !e.Write && written[e.Key] {
			e.Size = 0
		}
	}
	for _, command := range slices.Sorted(maps.Keys(m.skipped)) {
		warn(fmt.Sprintf("reads by %s are left out; the file has %d", command, m.skipped[command]))
	}
	if m.cut != nil {
		warn("the last line is not a whole line of MONITOR's output, and is left out")
	}
}
