package redis

// A server has one set of libraries for all its clients, and a function runs with its caller's
// rights. So nobody may put code where another would call it. A restricted user changes no
// library. A pool that is confined to some databases marks those that it loads, changes only
// its own, and does not call another's. One without a mark was loaded directly on the nodes,
// or before the pool was confined: all may call it, and none may change it.

import (
	"context"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"ringproxy/proxy/internal/redis/internal/resp"
	"ringproxy/proxy/internal/redis/internal/script"
	"ringproxy/proxy/internal/wire"
	"ringproxy/router"
)

// ownerMark starts a library's last line, which goes on with the `database` of each pool that has loaded it.
const ownerMark = "\n-- ringproxy: loaded for database"

// ownedLibrary is a library's text taken apart.
type ownedLibrary struct {
	code   string
	owners []int
}

func ownersOf(text string) ownedLibrary {
	at := max(strings.LastIndexByte(text, '\n'), 0)
	numbers, marked := strings.CutPrefix(text[at:], ownerMark)
	if !marked {
		return ownedLibrary{code: text}
	}
	l := ownedLibrary{code: text[:at]}
	for number := range strings.FieldsSeq(numbers) {
		database, err := strconv.ParseUint(number, 10, 16)
		if err != nil {
			return ownedLibrary{code: text}
		}
		l.owners = append(l.owners, int(database))
	}
	return l
}

func (l ownedLibrary) text() string {
	if l.owners == nil {
		return l.code
	}
	text := l.code + ownerMark
	for _, database := range slices.Compact(slices.Sorted(slices.Values(l.owners))) {
		text += " " + strconv.Itoa(database)
	}
	return text
}

func (l ownedLibrary) letCall(pool *router.Pool) bool {
	return l.owners == nil || slices.ContainsFunc(l.owners, pool.MayUse)
}

func (l ownedLibrary) letChange(pool *router.Pool) bool {
	return l.owners != nil && !slices.ContainsFunc(l.owners, func(database int) bool { return !pool.MayUse(database) })
}

// libraryHeading is stricter than Redis, so that both find the same name.
var libraryHeading = regexp.MustCompile(`^(?i:#!lua[ \t]+name)=(\w+)[ \t\r]*\n`)

const (
	errRestrictedLibraries replyError = "NOPERM other users would run a changed library with their own rights, " +
		"so only a user with ~* &* +@all may change one"
	errForeignLibrary replyError = "ERR the library is not this pool's alone, since other clients of the same servers may call it; " +
		"use another name, or send FUNCTION DELETE to each node directly"
)

func changesLibraries(r request) bool {
	return r.spec.Write && strings.HasPrefix(r.spec.Name, "function|")
}

// vetCode fails if a job would give the nodes code, or take code away, that its seal does not allow. It
// puts the pool's mark on the libraries that the job loads.
func (s *session) vetCode(ctx context.Context, j *job) error {
	routes, _ := s.peer.Routes()
	b := s.sealUnder(routes)
	if !b.applies() {
		return nil
	}
	for i, r := range j.queue {
		var err error
		switch {
		case r.spec.Name == "script|load":
			// Redis 6 runs whatever follows an `end` that closes its own wrapper.
			if source := script.Read(string(r.args[2])); source.Unread != nil {
				err = b.refuseUnsealable(source)
			}
		case !changesLibraries(r):
		case r.spec.Name == "function|load":
			j.queue[i], err = s.vetLoad(ctx, b, r)
		case b.limits != nil:
			err = errRestrictedLibraries
		case r.spec.Name == "function|delete":
			err = s.vetDelete(ctx, b.pool, string(r.args[2]))
		default:
			err = errorf("ERR %s would also change the libraries of other clients of the same servers; use FUNCTION LOAD and FUNCTION DELETE",
				strings.ToUpper(strings.ReplaceAll(r.spec.Name, "|", " ")))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// vetLoad returns the FUNCTION LOAD to send. Anyone may load a library again just as it is.
func (s *session) vetLoad(ctx context.Context, b seal, r request) (request, error) {
	last := len(r.args) - 1
	loaded := ownedLibrary{code: ownersOf(string(r.args[last])).code}
	heading := libraryHeading.FindStringSubmatch(loaded.code)
	if heading == nil {
		return r, replyError("ERR Missing library metadata: its first line must be #!lua name=NAME, with only letters, digits and _ in the name")
	} else if err := b.refuseUnsealable(script.ReadLibrary(loaded.code)); err != nil {
		return r, err
	}
	copies, err := s.copiesOf(ctx, heading[1])
	if err != nil {
		return r, err
	}
	unmarked := false
	for _, old := range copies {
		switch same := old.code == loaded.code; {
		case same:
			loaded.owners, unmarked = append(loaded.owners, old.owners...), unmarked || old.owners == nil
		case b.limits != nil:
			return r, errRestrictedLibraries
		case !old.letChange(b.pool):
			return r, errForeignLibrary
		}
	}
	switch {
	case b.limits != nil && (copies == nil || b.pool != nil && !loaded.letCall(b.pool)):
		return r, errRestrictedLibraries
	case unmarked:
		loaded.owners = nil
	case b.pool != nil:
		loaded.owners = append(loaded.owners, b.pool.Database)
	}
	args := append(slices.Clone(r.args[:last]), []byte(loaded.text()))
	return request{spec: r.spec, args: args, frame: resp.AppendRequest(nil, args...)}, nil
}

func (s *session) vetDelete(ctx context.Context, pool *router.Pool, name string) error {
	copies, err := s.copiesOf(ctx, name)
	switch {
	case err != nil:
		return err
	case copies == nil:
		return replyError("ERR Library not found")
	case slices.ContainsFunc(copies, func(l ownedLibrary) bool { return !l.letChange(pool) }):
		return errForeignLibrary
	}
	return nil
}

// copiesOf returns the library of that name from each node that has it. It fails unless all answer.
func (s *session) copiesOf(ctx context.Context, name string) (copies []ownedLibrary, err error) {
	permit, err := s.peer.Admit(ctx, wire.Access{})
	if err != nil {
		return nil, err
	}
	results := s.sendAs(permit, toEveryNode(permit.Routes(), listLibraries), true)
	_ = permit.Release(false) // the listings hold under any topology
	if err := problem(results...); err != nil {
		return nil, err
	}
	for _, result := range results {
		for _, library := range resp.Elements(result.Reply) {
			if fields := fieldsOf(library); strings.EqualFold(string(resp.Text(fields["library_name"])), name) {
				copies = append(copies, ownersOf(string(resp.Text(fields["library_code"]))))
			}
		}
	}
	return copies, nil
}
