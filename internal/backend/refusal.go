package backend

import (
	"errors"

	"ringproxy/internal/protocol"
)

// Refusal is a server's error reply, or a login that could not be tried for
// want of the password. Either way the server is alive.
type Refusal struct {
	// Command is the name of the command, or "AUTH" for any login.
	Command string
	// Code is the first word of the server's error, such as OOM or
	// CLIENT_ERROR. The rest is dropped, since it may repeat an argument.
	Code string
	// Reason is our own explanation, if we have one.
	Reason error
}

func (r *Refusal) Error() string {
	switch {
	case r.Reason != nil:
		return r.Reason.Error()
	case r.Code == "":
		return "the server refuses " + r.Command
	}
	return "the server refuses " + r.Command + " (" + r.Code + ")"
}

func (r *Refusal) Unwrap() error { return r.Reason }

// Refused reports whether err is or wraps a Refusal.
func Refused(err error) bool {
	_, ok := errors.AsType[*Refusal](err)
	return ok
}

// Check returns a Refusal of the command if reply is an error, and otherwise nil.
func Check(command string, reply protocol.Reply) error {
	if reply.Failed() {
		return refusal(command, reply.Text)
	}
	return nil
}

// refusal makes a Refusal of the text of either server's error.
func refusal(command string, text []byte) *Refusal {
	return &Refusal{Command: command, Code: protocol.Code(text)}
}
