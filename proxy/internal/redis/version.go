package redis

import (
	"context"
	"slices"
	"strconv"
	"strings"

	backendproto "ringproxy/internal/protocol"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/wire"
)

// parseInfo reads a node's reply to INFO. An error has no fields.
func parseInfo(reply []byte) backendproto.Info {
	if resp.IsError(reply) {
		return nil
	}
	return backendproto.ParseInfo(string(resp.Text(reply)))
}

// infos are the INFO of the nodes that answered.
type infos []backendproto.Info

func collectInfo(results []wire.Result) (all infos) {
	for _, r := range results {
		if problem(r) == nil {
			all = append(all, parseInfo(r.Reply))
		}
	}
	return all
}

// assumedVersion is reported until a node has told its own.
const assumedVersion = "7.0.0"

// noteVersion returns the oldest version among the nodes, since a client may
// use whatever the version promises on any of them.
func (p *poolState) noteVersion(all infos) string {
	var versions []string
	for _, node := range all {
		if version := node["redis_version"]; version != "" {
			versions = append(versions, version)
		}
	}
	if versions != nil {
		p.version.Store(new(slices.MinFunc(versions, func(a, b string) int { return slices.Compare(numbers(a), numbers(b)) })))
	}
	if version := p.version.Load(); version != nil {
		return *version
	}
	return assumedVersion
}

func numbers(version string) (parts []int) {
	for part := range strings.SplitSeq(version, ".") {
		n, _ := strconv.Atoi(part)
		parts = append(parts, n)
	}
	return parts
}

// version asks the nodes only if none has ever told it.
func (s *session) version(ctx context.Context) string {
	if s.state.version.Load() != nil {
		return s.state.noteVersion(nil)
	}
	results, _ := s.survey(ctx, wire.Request{Mode: s.mode, Frame: serverInfoRequest})
	all := collectInfo(results)
	if len(all) < len(results) { // an ACL can deny INFO, but not HELLO
		results, _ = s.survey(ctx, wire.Request{Mode: s.mode, Frame: resp.Request("HELLO")})
		for _, r := range results {
			all = append(all, backendproto.Info{"redis_version": versionInHello(r.Reply)})
		}
	}
	return s.state.noteVersion(all)
}

// valkeyAsRedis is the redis_version of every Valkey.
const valkeyAsRedis = "7.2.4"

// versionInHello returns what a node's INFO would give as redis_version, or "".
func versionInHello(reply []byte) string {
	fields := map[string]string{}
	for pairs := pairsOf(reply); len(pairs) >= 2; pairs = pairs[2:] {
		if name := string(resp.Text(pairs[0])); name == "server" || name == "version" {
			fields[name] = string(resp.Text(pairs[1]))
		}
	}
	if fields["server"] == "valkey" {
		return valkeyAsRedis
	}
	return fields["version"]
}
