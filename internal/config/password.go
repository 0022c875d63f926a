package config

import (
	"regexp"
	"strings"

	"ringproxy/internal/secret"
)

// passwordKeys are the settings, in either format, that may hold a password.
var passwordKeys = []string{"password", "backend_password", "redis_auth"}

// otherToolsReference matches the ways in which shells, Kubernetes and template tools name a
// secret, and ours when it is mistyped. Taken for the password, each would be easy to guess.
var otherToolsReference = regexp.MustCompile(`(?s)^(?:` + strings.Join([]string{
	`\$[A-Za-z_]\w*`, `\$\(.+\)`, `\$?\{\{.+\}\}`, `\{\$\w+\}`, `<%.+%>`, `%[A-Z_]{3}[A-Z0-9_]*%`,
	`\$?file:/.+`, `\$?env:[A-Z_][A-Z0-9_]*`, `\$\{[^}]*`, `.*\$\{(?:[A-Z_][A-Z0-9_]*|file:/[^}]+)\}.*`,
}, "|") + `)$`)

// looksLikeReference reports whether a text that would be taken literally seems to name a secret.
func looksLikeReference(text string) bool {
	return secret.Masked(text) != text && otherToolsReference.MatchString(text)
}

// passwordField checks only what a file says, so that a cluster which has stored such a password can still be changed.
func passwordField(key string, p *string) field {
	f := text(key, p)
	read := f.read
	f.read = func(v value) {
		if read(v); looksLikeReference(*p) {
			v.fail("%s looks like the name of a variable or a file, but would be the password itself; write the whole value as "+
				"${NAME} or ${file:PATH}. If it really is the password, put it in such a variable or file", key)
		}
	}
	return f
}

// literalField is for a text that stands beside passwords, and unlike them cannot name a variable.
func literalField(key string, p *string) field {
	f := text(key, p)
	read := f.read
	f.read = func(v value) {
		if read(v); strings.Contains(*p, "${") || strings.HasPrefix(*p, "$") && looksLikeReference(*p) {
			v.fail("%s is %s, but only passwords can name a variable; write the value itself", key, quote(*p))
		}
	}
	return f
}

// password checks the form of a password, which no message shows.
func (in *inspector) password(at path, what, password string) {
	switch password {
	case secret.Mask:
		in.warn(at, "%s is masked: apply keeps the running one, but a proxy cannot start from this file", what)
	case "${}", "${file:}":
		in.fail(at, "%s names nothing; write ${NAME} or ${file:PATH}", what)
	}
}
