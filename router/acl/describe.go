package acl

import "strings"

// String returns the rules as ACL LIST shows them. Parsing that gives equal rules.
func (r *Rules) String() string {
	channels := r.DescribeChannels()
	if !r.allChannels {
		channels = "resetchannels " + channels
	}
	return strings.Join(strings.FieldsFunc(r.DescribeKeys()+" "+channels+" "+r.DescribeCommands(), isSpace), " ")
}

// DescribeKeys returns the field "keys" of ACL GETUSER.
func (r *Rules) DescribeKeys() string {
	if r.allKeys {
		return "~*"
	}
	words := make([]string, len(r.keys))
	for i, p := range r.keys {
		words[i] = [...]string{Read: "%R~", Write: "%W~", ReadWrite: "~"}[p.Grants] + p.String()
		if words[i] == "~*" { // which would also allow the empty key
			words[i] = "%RW~*"
		}
	}
	return strings.Join(words, " ")
}

// DescribeChannels returns the field "channels" of ACL GETUSER.
func (r *Rules) DescribeChannels() string {
	if r.allChannels {
		return "&*"
	}
	words := make([]string, len(r.channels))
	for i, p := range r.channels {
		words[i] = "&" + p.String()
	}
	return strings.Join(words, " ")
}

// DescribeCommands returns the field "commands" of ACL GETUSER.
func (r *Rules) DescribeCommands() string {
	words := []string{sign(r.allCommands) + "@all"}
	for _, rule := range r.commands {
		words = append(words, rule.String())
	}
	return strings.Join(words, " ")
}

func (c CommandRule) String() string {
	if c.Name != "" {
		return sign(c.Allow) + c.Name
	}
	return sign(c.Allow) + "@" + c.Category.Names()[0]
}

func sign(allow bool) string {
	if allow {
		return "+"
	}
	return "-"
}
