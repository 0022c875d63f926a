package redis

import (
	"flag"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
	"ringproxy/proxy/internal/redis/internal/command"
)

//go:generate go test -run TestCommandReference -update .

var update = flag.Bool("update", false, "rewrite the command reference")

var referenceSections = []struct {
	route        command.Route
	title, about string
}{
	{command.Keyed, "Sent to the node of their keys", "A channel counts as a key. With `cross_node_multi: atomic`, a command's keys may be " +
		"[on several nodes](redis.md#commands-with-several-keys).\nOtherwise they must be on one."},
	{command.Split, "Split across nodes", "Each node gets its own keys, and the replies are merged. The command is atomic on each node, not across them.\n" +
		"With `cross_node_multi: atomic`, it is atomic across them inside MULTI or a script."},
	{command.Script, "Scripts", "Sent to the node of the declared keys, with the script if that node may lack it. With `cross_node_multi: atomic`,\n" +
		"a script may also use keys on other nodes."},
	{command.Blocking, "Blocking", "With keys on one node, these wait on a connection of the client's own. XREAD and XREADGROUP wait only with BLOCK."},
	{command.EveryNode, "Sent to every node", "The replies are merged. SCAN visits the nodes in turn."},
	{command.AnyNode, "Answered by any one node", "All nodes give the same answer."},
	{command.Report, "Reports on the pool", "The proxy words the reply from the nodes' answers and its own figures, and changes no setting.\n" +
		"[INFO, CONFIG and LATENCY](redis-info.md) has more."},
	{command.Local, "Answered by the proxy", "No node is asked, except that WAIT and WAITAOF ask those that the client has written to."},
	{command.Aside, "About this proxy's clients and their users", "These cover the pool's clients on the proxy that is asked.\n" +
		"[Finding who is doing what](traffic.md) and [Users](users.md) have more."},
	{command.Connection, "Connection state", "The proxy keeps the state. MULTI cannot queue these."},
	{command.NoCluster, "Redis Cluster", "These get `" + string(errNoCluster) + "`, as from a lone Redis."},
	{command.Refused, "Refused", "These get an `ERR unknown command` error, and the connection stays open. Send them to a node directly.\n" +
		"The exception is `ACL`, since a pool's [users](users.md) are set in its topology."},
}

func commandReference() string {
	var page strings.Builder
	fmt.Fprintf(&page, "<!-- Written by `go generate ./proxy/internal/redis`; change the command table instead. -->\n\n# Redis commands\n\n"+
		"How the proxy handles each command of Redis %s. An older node answers a command that it lacks with its own error.\n"+
		"Other commands are [learnt from the nodes](modules.md). [Redis clients](redis.md) explains the behaviour in full.\n", command.Version)
	for _, section := range referenceSections {
		var writes, misses, others []string
		for spec := range command.All() {
			name := "`" + strings.ToUpper(strings.ReplaceAll(spec.Name, "|", " ")) + "`"
			switch {
			case spec.Route != section.route || spec.HasSubcommands() && spec.Route == command.Refused:
			case spec.Route == command.NoCluster && strings.Contains(spec.Name, "|"):
			case spec.Write && spec.Route != command.Refused:
				writes = append(writes, name)
			case spec.Miss != command.NoMiss:
				misses = append(misses, name)
			default:
				others = append(others, name)
			}
		}
		fmt.Fprintf(&page, "\n## %s\n\n%s\n", section.title, section.about)
		rest := ""
		if writes != nil {
			rest = "**Others:** "
		}
		page.WriteString(paragraph("**Writes:** ", writes) + paragraph("**Reads that `failed_reads: miss` covers:** ", misses) + paragraph(rest, others))
	}
	return page.String()
}

func paragraph(lead string, names []string) string {
	if names == nil {
		return ""
	}
	slices.Sort(names)
	var lines []string
	for line := range slices.Chunk(names, 7) {
		lines = append(lines, strings.Join(line, ", "))
	}
	return "\n" + lead + strings.Join(lines, ",\n") + "\n"
}

func TestCommandReference(t *testing.T) {
	const path = "../../../docs/redis-commands.md"
	want := commandReference()
	if *update {
		testbed.Must(t, os.WriteFile(path, []byte(want), 0o644))
	}
	if got, err := os.ReadFile(path); err != nil || string(got) != want {
		t.Errorf("%s is out of date (%v); run go generate ./proxy/internal/redis", path, err)
	}
}
