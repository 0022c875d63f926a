package redis

// CONFIG GET and SET only ever read the nodes. Neither is passed on as the client sent it.

import (
	"cmp"
	"fmt"
	"maps"
	"path"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/setting"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// nodeSettings are some settings of one node, by their names in lower case.
type nodeSettings struct {
	name   string
	values map[string]string
}

// settingQuestions returns a request for each name, since Redis 6 takes one at a time.
func settingQuestions(names []string) (frames [][]byte) {
	for _, name := range names {
		frames = append(frames, resp.Request("CONFIG", "GET", name))
	}
	return frames
}

// readSettings takes the results of toEveryNode for settingQuestions. It returns the nodes that
// answered them all, and the first failure of any other.
func readSettings(routes *router.Routes, results []wire.Result) (nodes []nodeSettings, err error) {
	if len(results) == 0 {
		return nil, nil
	}
	indexes := serving(routes)
	each := len(results) / len(indexes)
	for i, index := range indexes {
		answers := results[i*each:][:each]
		if failed := problem(answers...); failed != nil {
			err = cmp.Or(err, failed)
			continue
		}
		node := nodeSettings{routes.Pool.Nodes[index].Name, map[string]string{}}
		for _, answer := range answers {
			for pairs := pairsOf(answer.Reply); len(pairs) >= 2; pairs = pairs[2:] {
				node.values[setting.Lower(string(resp.Text(pairs[0])))] = string(resp.Text(pairs[1]))
			}
		}
		nodes = append(nodes, node)
	}
	return nodes, err
}

func (n nodeSettings) describe(name string) string {
	if value, found := n.values[name]; found {
		return fmt.Sprintf("node %s has %q", n.name, value)
	}
	return fmt.Sprintf("node %s has no such setting", n.name)
}

func isPattern(name string) bool { return strings.ContainsAny(name, "*?[") }

// planConfigGet goes by the nodes that answer, as INFO does, so that an application can start while one is down.
func (s *session) planConfigGet(args [][]byte, routes *router.Routes) plan {
	if err := checkNames(args); err != nil {
		return settled(failure(err))
	}
	var patterns, questions []string
	spelling := map[string]string{} // Redis repeats a name as it was given
	for _, arg := range args {
		switch name := setting.Lower(string(arg)); {
		case isPattern(name):
			patterns, questions = append(patterns, name), append(questions, "*")
		case spelling[name] == "":
			if spelling[name] = string(arg); setting.KindOf(name) != setting.Hidden {
				questions = append(questions, name)
			}
		}
	}
	slices.Sort(questions)
	return plan{toEveryNode(routes, settingQuestions(slices.Compact(questions))...), func(results []wire.Result) []byte {
		nodes, err := readSettings(routes, results)
		if err != nil && len(nodes) == 0 {
			return failure(err)
		}
		var words []string
		for _, name := range knownSettings(nodes) {
			spelt, named := spelling[name]
			if !named {
				if spelt = name; !slices.ContainsFunc(patterns, func(p string) bool { matches, _ := path.Match(p, name); return matches }) {
					continue
				}
			}
			if value, err := s.settingValue(name, routes, nodes); err == nil {
				words = append(words, spelt, value)
			} else if named { // silence would say that there is no such setting
				return failure(err)
			}
		}
		return appendStrings(s.dialect().AppendMap(nil, len(words)/2), words...)
	}}
}

// knownSettings returns, in order, the names of those that may be shown and that the proxy or some node has.
func knownSettings(nodes []nodeSettings) []string {
	names := map[string]bool{}
	for name := range ownSettings {
		names[name] = true
	}
	for _, node := range nodes {
		for name := range node.values {
			if setting.KindOf(name) != setting.Hidden {
				names[name] = true
			}
		}
	}
	return slices.Sorted(maps.Keys(names))
}

// settingValue returns the pool's value of one of knownSettings. It fails if the nodes differ.
func (s *session) settingValue(name string, routes *router.Routes, nodes []nodeSettings) (string, error) {
	if own, found := ownSettings[name]; found {
		return own.value(proxySide{s.peer.Pool(), routes, nodes}), nil
	}
	first, has := nodes[0].values[name]
	for _, node := range nodes[1:] {
		if value, found := node.values[name]; found != has || !setting.KindOf(name).Keeps(value, first, nil) {
			return "", errorf("ERR the nodes differ in '%s': %s, and %s", name, nodes[0].describe(name), node.describe(name))
		}
	}
	return first, nil
}

// planConfigSet succeeds only if every node answers, and has the values already.
func (s *session) planConfigSet(args [][]byte, routes *router.Routes) plan {
	if len(args)%2 != 0 {
		return settled(failure(errSyntax))
	}
	var spelt [][]byte
	for pair := range slices.Chunk(args, 2) {
		spelt = append(spelt, pair[0])
	}
	if err := checkNames(spelt); err != nil {
		return settled(failure(err))
	}
	var names, questions []string
	var versions []part
	for _, word := range spelt {
		name := setting.Lower(string(word))
		if slices.Contains(names, name) {
			return settled(failure(errSetting(word, "duplicate parameter")))
		}
		names = append(names, name)
		// Of a hidden setting, the answer tells only whether it exists.
		if _, own := ownSettings[name]; !isPattern(name) && (!own || setting.KindOf(name) != setting.Hidden) {
			questions = append(questions, name)
		}
		if setting.KindOf(name) == setting.Events {
			versions = toEveryNode(routes, serverInfoRequest)
		}
	}
	return plan{slices.Concat(versions, toEveryNode(routes, settingQuestions(questions)...)), func(results []wire.Result) []byte {
		nodes, err := readSettings(routes, results[len(versions):])
		if err != nil {
			return failure(errSetting(spelt[0], "the nodes' settings could not be read: %v", err))
		}
		for i, name := range names {
			_, own := ownSettings[name]
			if !own && !slices.ContainsFunc(nodes, func(n nodeSettings) bool { _, has := n.values[name]; return has }) {
				return failure(errorf("ERR Unknown option or number of arguments for CONFIG SET - '%s'", spelt[i]))
			}
		}
		for i, name := range names {
			if why := s.whyNotSet(name, string(args[2*i+1]), routes, nodes, results[:len(versions)]); why != "" {
				return failure(errSetting(spelt[i], "%s", why))
			}
		}
		return ok()
	}}
}

func errSetting(name []byte, format string, args ...any) error {
	return errorf("ERR CONFIG SET failed (possibly related to argument '%s') - %s", name, fmt.Sprintf(format, args...))
}

// whyNotSet returns "" if a setting has the wanted value, and otherwise how to give it that.
// nodes are all that serve, and infos are their replies to INFO, if the setting's spelling depends on those.
func (s *session) whyNotSet(name, wanted string, routes *router.Routes, nodes []nodeSettings, infos []wire.Result) string {
	kind := setting.KindOf(name)
	if own, found := ownSettings[name]; found {
		if current := own.value(proxySide{s.peer.Pool(), routes, nodes}); !cmp.Or(kind, setting.Fixed).Keeps(current, wanted, nil) {
			return fmt.Sprintf("through ringproxy it is %q; %s", current, own.advice)
		}
		return ""
	} else if kind == setting.Hidden {
		return "ringproxy neither shows nor changes this setting; set it on the pool's servers themselves"
	}
	for i, node := range nodes {
		var version []int
		if i < len(infos) {
			version = numbers(parseInfo(infos[i].Reply)["redis_version"])
		}
		current, found := node.values[name]
		switch quoted := clip([]byte(wanted), quoteLimit); {
		case found && kind.Keeps(current, wanted, version):
		case kind == setting.Fixed:
			return fmt.Sprintf("can't set immutable config; %s, so restart each server of the pool with %s %q", node.describe(name), name, quoted)
		default:
			return fmt.Sprintf("ringproxy does not change the nodes' settings, and %s; run CONFIG SET %s %q on each server of the pool, replicas included",
				node.describe(name), name, quoted)
		}
	}
	return ""
}
