package config

import (
	"strings"

	"ringproxy/internal/secret"
)

// password checks the form of a password, which no message shows.
func (in *inspector) password(at path, what, password string) {
	switch {
	case password == secret.Mask:
		in.warn(at, "%s is masked: apply keeps the running one, but a proxy cannot start from this file", what)
	case password == "${}" || password == "${file:}":
		in.fail(at, "%s names nothing; write ${NAME} or ${file:PATH}", what)
	case strings.HasPrefix(password, "${") && !strings.HasSuffix(password, "}"):
		in.warn(at, "%s starts with ${ but does not end with }, so it is taken literally", what)
	}
}
