package across

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/internal/txn"
	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router"
)

// planner is one call of Make.
type planner struct {
	Pool
	Request
	// places says which of Args are keys.
	places []int
	// unmeasured says that some node denies MEMORY USAGE.
	unmeasured bool
}

func (p *planner) key(i int) []byte { return p.Args[p.places[i]] }

func (p *planner) keys() [][]byte { return p.Spec.AppendKeys(nil, p.Args) }

// scratch names a key that exists only within one step. So all requests can use the same
// names, and outside a step each stands for a key that is missing.
func scratch(i int) []byte {
	return strconv.AppendInt([]byte(router.ReservedPrefix+"copy-"), int64(i), 10)
}

// answer is an error reply for the client, which ends the planning.
type answer []byte

func (a answer) Error() string { return string(resp.Text(a)) }

func answerf(format string, args ...any) error {
	return answer(redcon.AppendError(nil, fmt.Sprintf(format, args...)))
}

var errSyntax = answerf("ERR syntax error")

// firstError returns the first error among some replies as an answer, or nil.
func firstError(replies ...[]byte) error {
	if i := slices.IndexFunc(replies, resp.IsError); i >= 0 {
		return answer(replies[i])
	}
	return nil
}

const unknownCommand = "ERR unknown command "

// isUnknown reports whether an error's text says that a node lacks the client's command.
func (p *planner) isUnknown(text string) bool {
	quoted, unknown := strings.CutPrefix(text, unknownCommand)
	n := len(p.Spec.Name)
	return unknown && len(quoted) > n+1 && quoted[0] == quoted[n+1] && strings.EqualFold(quoted[1:n+1], p.Spec.Name)
}

// unknown words that error anew, since the node's own text quotes reserved names.
func (p *planner) unknown() error {
	const mostQuoted = 128
	var quoted []byte
	for _, arg := range p.Args[1:] {
		if room := mostQuoted - len(quoted); room > 0 {
			arg, _, _ = bytes.Cut(arg, []byte{0})
			quoted = fmt.Appendf(quoted, "'%s' ", arg[:min(len(arg), room)])
		}
	}
	return answerf(unknownCommand+"'%s', with args beginning with: %s", p.Args[0], quoted)
}

// rehearse runs a form of the command on keys that do not exist, and returns its error.
// So the server itself judges the options, and words what is wrong with them.
func (p *planner) rehearse(node string, args [][]byte) error {
	args = slices.Clone(args)
	var names [][]byte
	for i, place := range p.Spec.KeyPlaces(args) {
		args[place] = scratch(i)
		names = append(names, args[place])
	}
	b := p.batch()
	at := b.add(node, args)
	b.discard(node, names...)
	replies, err := p.Try(b.steps...)
	if err != nil {
		return err
	}
	return firstError(at.in(replies))
}

// malformed returns the error for a command whose options could not be read.
func (p *planner) malformed() error {
	if err := p.rehearse(p.Owner(p.key(0)), p.Args); err != nil {
		return err
	}
	return errSyntax
}

// checkTimeout has a node judge a timeout in seconds, unless every release takes it.
func (p *planner) checkTimeout(timeout []byte) error {
	whole, fraction, _ := strings.Cut(string(timeout), ".")
	if isSmallNumber(whole) && (fraction == "" || isSmallNumber(fraction)) {
		return nil
	}
	return p.rehearse(p.Owner(p.key(0)), p.Args)
}

func isSmallNumber(text string) bool {
	_, err := strconv.ParseUint(text, 10, 32)
	return err == nil
}

// batch gathers commands into one step for each node.
type batch struct {
	steps    []txn.Step
	database int
	dialect  resp.Dialect
}

// batch starts one whose replies are in RESP2, and clientBatch one whose replies a client can take.
func (p *planner) batch() *batch { return &batch{database: p.Database} }

func (p *planner) clientBatch() *batch { return &batch{database: p.Database, dialect: p.Dialect} }

// add appends a command. Each of its words is a string, a []byte, a number, or a [][]byte
// of several.
func (b *batch) add(node string, words ...any) Place {
	var args [][]byte
	for _, word := range words {
		switch word := word.(type) {
		case []byte:
			args = append(args, word)
		case [][]byte:
			args = append(args, word...)
		default:
			args = append(args, fmt.Append(nil, word))
		}
	}
	i := slices.IndexFunc(b.steps, func(s txn.Step) bool { return s.Node == node })
	if i < 0 {
		i, b.steps = len(b.steps), append(b.steps, txn.Step{Node: node})
	}
	step := &b.steps[i]
	step.Commands = append(step.Commands, txn.Command{Database: b.database, Dialect: uint8(b.dialect), Frame: resp.AppendRequest(nil, args...)})
	return Place{i, len(step.Commands) - 1}
}

// mostWords is how many keys or elements go in one command, so that Lua can pass it on.
// It is even, so that pairs stay whole.
const mostWords = 2000

// discard deletes scratch keys.
func (b *batch) discard(node string, names ...[]byte) {
	for some := range slices.Chunk(names, mostWords) {
		b.add(node, "UNLINK", some)
	}
}
