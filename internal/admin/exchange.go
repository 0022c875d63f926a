package admin

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"ringproxy/internal/admin/access"
	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

// The actions that are treated apart.
const (
	actionDiscard     = "discard"
	actionPut         = "put"
	actionRemoveProxy = "remove-proxy"
	actionRevoke      = "token --revoke"
)

// An entry of the history has at most mostDetails lines, and no text over longestDetail characters.
const (
	mostDetails   = 8
	longestDetail = 200
)

// exchange is the response to one request, and its entry in the history if it has one.
type exchange struct {
	http.ResponseWriter
	server *Server
	caller access.Caller
	rule   rule
	route  string
	// deed is nil unless the request has begun, and has yet to end.
	deed *deed
}

// Unwrap is for http.ResponseController.
func (x *exchange) Unwrap() http.ResponseWriter { return x.ResponseWriter }

// wish is what the history takes from a request's body. It has no field for a password or a value.
type wish struct {
	Op, Pool, Node, Addr, To, Name, Role, Distribution, Prefix string

	Prefixes []string
	Weight   *int
	Erase    *router.Consent
	DryRun   bool `json:"dry_run"`

	Cold, Flush, Force bool
	DropBigKeys        bool `json:"drop_big_keys"`
	TakeOver           bool `json:"take_over"`
	AllowEviction      bool `json:"allow_eviction"`
	Strays             string
}

// consents returns the flags of proxyctl by which the request accepts a loss.
func (w wish) consents() (flags []string) {
	for flag, given := range map[string]bool{
		"--cold": w.Cold, "--flush": w.Flush, "--force": w.Force, "--drop-big-keys": w.DropBigKeys, "--take-over": w.TakeOver,
		"--allow-eviction": w.AllowEviction, "--strays " + w.Strays: w.Strays != "",
	} {
		if given {
			flags = append(flags, flag)
		}
	}
	slices.Sort(flags)
	return flags
}

func (x *exchange) newDeed(r *http.Request, w wish) *deed {
	var target []string
	for _, word := range []string{r.PathValue("id"), r.PathValue("name"), w.Name, w.Role, w.Node, w.Addr, w.To, w.Distribution} {
		if word != "" {
			target = append(target, word)
		}
	}
	if w.Weight != nil {
		target = append(target, "weight "+strconv.Itoa(*w.Weight))
	}
	for _, prefix := range append(w.Prefixes[:min(len(w.Prefixes), mostDetails)], w.Prefix) {
		if prefix != "" {
			target = append(target, strconv.Quote(prefix))
		}
	}
	target = append(target, w.consents()...)
	return newDeed(api.HistoryEntry{
		At: time.Now().UTC(), Name: x.caller.Name, Role: x.caller.Role, Address: x.caller.Addr, Proxy: x.server.Cluster.ID(),
		Action: tidy(cmp.Or(w.Op, x.rule.action, x.route)), Pool: tidy(cmp.Or(r.PathValue("pool"), w.Pool)),
		Target: tidy(strings.Join(target, " ")), Outcome: api.EndUnknown,
	})
}

// begin records a change before it is made, so that one is on record even if its proxy dies.
func (x *exchange) begin(r *http.Request) {
	if x.rule.action == "" {
		return
	}
	w := peekWish(r)
	if w.DryRun || x.rule.action == actionDiscard && w.Erase == nil {
		return
	}
	d := x.newDeed(r, w)
	if x.rule.action != actionPut || x.server.clerk.firstPutLately(d) {
		x.deed = d
		x.server.record(d)
	}
}

// peekWish leaves the body for the handler, which also refuses one that is malformed.
func peekWish(r *http.Request) (w wish) {
	var read bytes.Buffer
	_, _ = read.ReadFrom(r.Body)
	if withinBounds(read.Bytes()) {
		_ = json.NewDecoder(bytes.NewReader(read.Bytes())).Decode(&w)
	}
	r.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(&read, r.Body), r.Body} // which repeats the error, if there was one
	return w
}

// deny records a request that its caller's role does not allow.
func (x *exchange) deny(r *http.Request, err error) {
	if classify(err).Code != api.Forbidden || !x.server.clerk.mayDeny(x.caller.Name) {
		return
	}
	r.Body = io.NopCloser(io.LimitReader(r.Body, smallBody))
	x.deed = x.newDeed(r, peekWish(r))
	x.end(nil, err)
}

// end records how a request went. It is called before the answer is sent, so that the
// caller finds it in the history.
func (x *exchange) end(answer any, err error) {
	d := x.deed
	if x.deed = nil; d == nil {
		return
	}
	d.Outcome, d.Details, d.Moves = outcomeOf(answer, err)
	d.Details = tidyAll(d.Details)
	if x.rule.action == actionPut && d.Outcome != api.EndedDone {
		x.server.clerk.forgetPut(d)
	}
	log := x.server.Logger
	if d.Pool != "" {
		log = log.With("pool", d.Pool)
	}
	log.Info("admin request", "from", d.Address, "caller", d.Name, "action", d.Action, "outcome", d.Outcome)
	x.server.record(d)
}

// conclude ends the exchange that a response belongs to, and returns the error to answer with.
// A caller who was cut short by whileAllowed gets the reason, unless a change has been made.
func conclude(w http.ResponseWriter, r *http.Request, answer any, err error) error {
	x := w.(*exchange) // as handle gives every handler
	x.end(answer, err)
	if cause, withdrawn := errors.AsType[*api.Error](context.Cause(r.Context())); withdrawn && (err != nil || x.rule.action == "") {
		return cause
	}
	return err
}

func outcomeOf(answer any, err error) (_ api.Ending, details []string, moves []api.HistoryMove) {
	if purged, ok := answer.(api.Purged); ok {
		var keys int64
		for _, n := range purged.Keys {
			keys += n
		}
		details = []string{fmt.Sprint("keys deleted: ", keys)}
	}
	if err != nil && classify(err).OnlyAsks() {
		return endedAsking, nil, nil
	} else if err != nil {
		details = append(details, strings.Split(err.Error(), "\n")...)
		switch code := classify(err).Code; {
		case code == api.Forbidden:
			return api.EndedDenied, details, nil
		case mayHaveRun(err):
			return api.EndUnknown, details, nil
		}
		return api.EndedFailed, details, nil
	}
	changed := true
	switch a := answer.(type) {
	case nil:
		return api.EndUnknown, nil, nil
	case api.Plan:
		for _, m := range a.Moves {
			moves = append(moves, api.HistoryMove{Pool: m.Pool, ID: m.ID})
		}
		// What cannot be undone comes first, since a long list is cut short.
		for _, erasure := range a.Erases {
			details = append(details, erasure.String())
		}
		details = slices.Concat(details, api.RiskLines(a.Risks), a.Changes)
		if changed = len(a.Changes) > 0; moves != nil {
			return api.StillMoving, details, moves
		}
	case api.Outcome:
		changed, details = a.Changed, strings.Split(a.Message, "\n")
	case api.FailoverOutcome:
		return outcomeOf(a.Outcome, nil)
	case api.DiscardOutcome:
		return outcomeOf(a.Outcome, nil)
	case api.IssuedToken:
		if !a.Expires.IsZero() {
			details = []string{"expires at " + a.Expires.Format(time.RFC3339)}
		}
	case []router.PutOutcome:
		details = []string{"this also stands for the same caller's puts to the pool in the next minute"}
	}
	if !changed {
		return api.EndedUnchanged, details, nil
	}
	return api.EndedDone, details, nil
}

// login matches the user and password of a URL, or of an address that was written as one.
var login = regexp.MustCompile(`[^\s"/]*:[^\s"]*@`)

// tidy bounds a text for the history, and takes out what may be a credential that was typed in the wrong place.
func tidy(text string) string {
	text = login.ReplaceAllString(api.TokenShape.ReplaceAllString(text, api.Hidden), api.Hidden+"@")
	if short := fmt.Sprintf("%.*s", longestDetail, text); short != text {
		return short + "…"
	}
	return text
}

func tidyAll(lines []string) []string {
	if more := len(lines) - mostDetails; more > 0 {
		lines = append(slices.Clip(lines[:mostDetails-1]), fmt.Sprintf("and %d more", more+1))
	}
	return each(lines, tidy)
}
