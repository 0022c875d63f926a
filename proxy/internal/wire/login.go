package wire

import (
	"ringproxy/router"
	"ringproxy/router/acl"
)

// Verdict is the outcome of Peer.CheckPassword.
type Verdict uint8

// The verdicts.
const (
	// Later means that the attempt must wait its turn. Next then returns 0, with the Command
	// left zeroed and nothing changed or noted, and is given the same request again.
	Later Verdict = iota
	Wrong
	Right
)

// Operator is the account of a client that is Peer.Internal. It is in no pool's routes, no
// change of users affects it, and no user can have its name.
var Operator = &router.Account{User: router.User{Name: "ringproxy itself", ACL: acl.Everything.String()}, Rules: acl.Everything}
