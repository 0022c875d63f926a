package command

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/router/acl"
)

// Description is what a server says of a command that the table lacks. Journals hold it
// for later releases, so never rename a field.
type Description struct {
	// These are as in Spec.
	Name         string
	Arity        int
	Write, Grows bool
	// NoScript says that a script may not call it.
	NoScript bool
	// Keys has at least one rule, unless Refusal says why the command is not passed on.
	Keys    []KeyRule
	Refusal string

	// A journal has only requests that were allowed, so it leaves out what they were judged by.
	Categories acl.Categories `msgpack:"-"`
	// Needs say what is done to the keys, as far as the server has told.
	Needs []KeyNeed `msgpack:"-"`
}

// KeyNeed is what a command does to a run of keys.
type KeyNeed struct {
	KeyRule
	Need acl.Need
}

const (
	// mostLearnt is ten times what the modules that come with Redis have together.
	mostLearnt  = 2000
	longestName = 64
	// A command has at most mostRules, whose numbers are within farthest.
	mostRules, farthest = 16, 1024
)

// plainWord matches the names and keywords that are taken. They go into errors, figures
// and a script's orders as they are.
var plainWord = regexp.MustCompile(fmt.Sprintf(`^[a-z0-9_.:/@#+-]{1,%d}$`, longestName))

// Why a command is refused. Each follows "since".
const (
	forAdmins   = "it is for administrators"
	keyless     = "it has no keys that would choose a node"
	mayBlock    = "it may block, and would hold up other clients"
	onChannels  = "it uses channels"
	runsCode    = "it may run a script, whose keys cannot be told"
	hiddenKeys  = "the nodes do not say where all its keys are"
	notAKey     = "what it is routed by is not a key"
	needsAllOf  = "it needs the data of every node"
	disagreeing = "nodes %s and %s do not agree on where its keys are"
)

// Places in an entry of the reply to COMMAND. Those of Redis 6 end after the categories.
const (
	atName = iota
	atArity
	atFlags
	atFirstKey
	atLastKey
	atKeyStep
	atCategories
	atTips
	atKeySpecs
	atSubcommands
)

// Describe reads a server's reply to COMMAND, in RESP2. It returns the commands that the
// table lacks, and the subcommands that an Extensible one does.
func Describe(reply []byte) (found []Description, err error) {
	count, rest := resp.Open(reply)
	if count < 1 {
		return nil, errors.New("its reply lists no commands")
	}
	for entry, rest := resp.Cut(rest); entry != nil; entry, rest = resp.Cut(rest) {
		name := nameOf(entry)
		known := Lookup([]byte(name))
		if known != nil && !known.Extensible || !plainWord.MatchString(name) {
			continue
		}
		fields := fieldsOf(entry)
		if known == nil {
			found = append(found, describe(name, fields))
		}
		for _, subentry := range resp.Elements(fields[atSubcommands]) {
			sub, belongs := strings.CutPrefix(nameOf(subentry), name+"|")
			if belongs && plainWord.MatchString(sub) && (known == nil || known.Subcommand([]byte(sub)) == nil) {
				found = append(found, describe(name+"|"+sub, fieldsOf(subentry)))
			}
		}
		if len(found) > mostLearnt {
			return nil, fmt.Errorf("it has over %d commands that Redis %s lacks", mostLearnt, Version)
		}
	}
	return found, nil
}

func nameOf(entry []byte) string {
	_, fields := resp.Open(entry)
	name, _ := resp.Cut(fields)
	return lowerText(name)
}

// lowerText folds case as a server does, which is for ASCII alone.
func lowerText(value []byte) string {
	text := bytes.Clone(resp.Text(value))
	for i, b := range text {
		text[i] = resp.Lower(b)
	}
	return string(text)
}

// fieldsOf has nil for the fields that an entry lacks.
func fieldsOf(entry []byte) (fields [atSubcommands + 1][]byte) {
	copy(fields[:], resp.Elements(entry))
	return fields
}

func wordsOf(list []byte) (words []string) {
	for _, value := range resp.Elements(list) {
		words = append(words, lowerText(value))
	}
	return words
}

func hasAny(words []string, wanted ...string) bool {
	return slices.ContainsFunc(words, func(word string) bool { return slices.Contains(wanted, word) })
}

// valueOf returns a field of a map, or nil.
func valueOf(object []byte, name string) []byte {
	for pair := range slices.Chunk(resp.Elements(object), 2) {
		if len(pair) == 2 && string(resp.Text(pair[0])) == name {
			return pair[1]
		}
	}
	return nil
}

func describe(name string, fields [atSubcommands + 1][]byte) Description {
	marks := slices.Concat(wordsOf(fields[atFlags]), wordsOf(fields[atCategories]), wordsOf(fields[atTips]))
	d := Description{
		Name: name, Arity: -1,
		Write: hasAny(marks, "write", "may_replicate") || !hasAny(marks, "readonly"), Grows: hasAny(marks, "denyoom"), NoScript: hasAny(marks, "noscript"),
	}
	if arity, ok := smallNumber(fields[atArity]); ok && arity != 0 {
		d.Arity = arity
	}
	if fields[atKeySpecs] == nil {
		d.readPositions(fields)
	} else {
		d.readKeySpecs(resp.Elements(fields[atKeySpecs]))
	}
	// Fixed places alone would not have the flag, so the module finds the keys by code of its own.
	if hasAny(marks, "movablekeys") && d.Refusal == "" && len(resp.Elements(fields[atKeySpecs])) <= 1 && (d.Keys == nil || d.Keys[0].fixed()) {
		d.Refusal = hiddenKeys
	}
	d.correct()
	d.categorize(wordsOf(fields[atCategories]))
	switch {
	case hasAny(marks, "admin", "@admin"):
		d.Refusal = forAdmins
	case hasAny(marks, "blocking", "@blocking"):
		d.Refusal = mayBlock
	case hasAny(marks, "pubsub", "@pubsub"):
		d.Refusal = onChannels
	case strings.HasPrefix(name, "eval"), strings.HasPrefix(name, "fcall"):
		d.Refusal = runsCode
	case d.Refusal != "":
	case d.Keys == nil:
		d.Refusal = keyless
	case hasAny(marks, "request_policy:all_shards", "request_policy:all_nodes", "request_policy:special"):
		d.Refusal = needsAllOf
	}
	if d.Refusal != "" {
		d.Keys, d.Needs = nil, nil
	}
	return d
}

// categorize adds @read or @write to the categories that a server has named. Most modules
// name none, and their writes would then pass a rule of -@write.
func (d *Description) categorize(names []string) {
	for _, name := range names {
		d.Categories |= acl.Category(name)
	}
	if d.Write {
		d.Categories |= acl.Category("write")
	} else {
		d.Categories |= acl.Category("read")
	}
}

// needOf reads the flags of a key specification.
func needOf(flags []string) (need acl.Need) {
	if hasAny(flags, "access") {
		need |= acl.Read
	}
	if hasAny(flags, "update", "insert", "delete") {
		need |= acl.Write
	}
	return need
}

func smallNumber(value []byte) (int, bool) {
	n, ok := resp.Number(value)
	return n, ok && -farthest <= n && n <= farthest
}

// readPositions reads all that Redis 6 says of keys.
func (d *Description) readPositions(fields [atSubcommands + 1][]byte) {
	first, okFirst := smallNumber(fields[atFirstKey])
	last, okLast := smallNumber(fields[atLastKey])
	step, okStep := smallNumber(fields[atKeyStep])
	switch {
	case !okFirst || !okLast || !okStep || last >= 0 && last < first:
		d.Refusal = hiddenKeys
	case first == 0:
	case last < 0:
		d.add(KeyRule{Begin: first, Last: last, Step: step}, d.usualNeed())
	default:
		d.add(KeyRule{Begin: first, Last: last - first, Step: step}, d.usualNeed())
	}
}

func (d *Description) readKeySpecs(specs [][]byte) {
	for _, spec := range specs {
		flags := wordsOf(valueOf(spec, "flags"))
		rule, readable := readKeySpec(spec)
		switch {
		case hasAny(flags, "not_key"):
			d.Refusal = notAKey
		case !readable, hasAny(flags, "incomplete"), len(specs) > mostRules:
			d.Refusal = hiddenKeys
		default:
			d.add(rule, needOf(flags))
		}
		// RW and update say nothing, since a module's keys have those unless it chooses others.
		d.Write = d.Write || hasAny(flags, "ow", "rm", "insert", "delete")
	}
}

func readKeySpec(spec []byte) (r KeyRule, readable bool) {
	readable = true
	begin, find := valueOf(spec, "begin_search"), valueOf(spec, "find_keys")
	number := func(part []byte, name string) int {
		n, ok := smallNumber(valueOf(valueOf(part, "spec"), name))
		readable = readable && ok
		return n
	}
	switch lowerText(valueOf(begin, "type")) {
	case "index":
		r.Begin = number(begin, "index")
	case "keyword":
		r.Begin, r.Keyword = number(begin, "startfrom"), lowerText(valueOf(valueOf(begin, "spec"), "keyword"))
		readable = readable && plainWord.MatchString(r.Keyword)
	default:
		return r, false
	}
	switch r.Step = number(find, "keystep"); lowerText(valueOf(find, "type")) {
	case "range":
		r.Last, r.Share = number(find, "lastkey"), number(find, "limit")
	case "keynum":
		r.Counted, r.CountAt, r.First = true, number(find, "keynumidx"), number(find, "firstkey")
	default:
		return r, false
	}
	return r, readable
}

// add takes a rule if it makes sense, and otherwise refuses the command.
func (d *Description) add(r KeyRule, need acl.Need) {
	if r.Last == 0 && !r.Counted {
		r.Step = 1
	}
	if r.Last >= 0 || r.Share == 1 {
		r.Share = 0
	}
	if !r.valid() {
		d.Refusal = hiddenKeys
		return
	}
	d.Keys, d.Needs = appendRule(d.Keys, r), append(d.Needs, KeyNeed{r, need})
}

func (r KeyRule) valid() bool {
	return (r.Begin > 0 || r.Begin < 0 && r.Keyword != "") && r.Step > 0 && r.CountAt >= 0 && r.First >= 0 &&
		(r.Share == 0 || r.Share > 1 && r.Last == -1)
}
