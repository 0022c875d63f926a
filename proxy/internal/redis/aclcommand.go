package redis

// ACL describes the pool's users, and never the nodes'. It shows no password, and no hash of one.

import (
	"fmt"
	"slices"
	"strings"

	"github.com/tidwall/redcon"

	"ringproxy/proxy/internal/redis/internal/command"
	"ringproxy/router"
	"ringproxy/router/acl"
)

// remedyFor says what to do in place of a command that is Refused.
func remedyFor(spec *command.Spec) string {
	switch spec.Name {
	case "acl|setuser", "acl|deluser", "acl|load", "acl|save":
		return "change the pool's users in the topology file, and apply that"
	}
	return "send it to a node directly"
}

func errSubcommandArity(subcommand string) error {
	return errorf("ERR unknown subcommand or wrong number of arguments for '%s'. Try ACL HELP.", subcommand)
}

var aclHelp = []string{
	"ACL <subcommand> [<arg> ...]. The users are those of the pool's topology file. Subcommands are:",
	"CAT [<category>]", "    List the categories, or the commands in one.",
	"DRYRUN <username> <command> [<arg> ...]", "    Say whether a user may send a command, without running it.",
	"GETUSER <username>", "    Describe a user.",
	"LIST", "    Describe every user, one a line.",
	"LOG [<count> | RESET]", "    Show or forget what this proxy has denied.",
	"USERS", "    List the users' names.",
	"WHOAMI", "    Name this connection's user.",
	"HELP", "    Show this text.",
}

// appendACL carries out the subcommands of ACL.
func (s *session) appendACL(dst []byte, r request) []byte {
	switch r.spec.Name {
	case "acl|whoami":
		return appendStrings(dst, s.userName())
	case "acl|cat":
		return appendCategory(dst, r.args[2:])
	case "acl|log":
		return s.appendACLLog(dst, r.args[2:])
	case "acl|help":
		dst = redcon.AppendArray(dst, len(aclHelp))
		for _, line := range aclHelp {
			dst = redcon.AppendString(dst, line)
		}
		return dst
	}
	routes, _ := s.peer.Routes()
	switch r.spec.Name {
	case "acl|getuser":
		return s.appendUser(dst, routes.Account(string(r.args[2])))
	case "acl|dryrun":
		return s.appendDryRun(dst, routes, r.args[2], r.args[3:])
	}
	dst = redcon.AppendArray(dst, len(routes.Accounts))
	for _, account := range slices.SortedFunc(slices.Values(routes.Accounts), func(a, b *router.Account) int { return strings.Compare(a.Name, b.Name) }) {
		line := account.Name
		if r.spec.Name == "acl|list" {
			line = fmt.Sprintf("user %s %s %s", account.Name, strings.Join(flagsOf(account), " "), account.Rules)
		}
		dst = appendStrings(dst, line)
	}
	return dst
}

func flagsOf(account *router.Account) []string {
	if account.Password == "" {
		return []string{"on", "nopass"}
	}
	return []string{"on"}
}

// appendUser carries out ACL GETUSER.
func (s *session) appendUser(dst []byte, account *router.Account) []byte {
	d := s.dialect()
	if account == nil {
		return d.AppendNull(dst)
	}
	flags, rules := flagsOf(account), account.Rules
	dst = appendStrings(d.AppendSet(appendStrings(d.AppendMap(dst, 6), "flags"), len(flags)), flags...)
	dst = redcon.AppendArray(appendStrings(dst, "passwords"), 0)
	dst = appendStrings(dst, "commands", rules.DescribeCommands(), "keys", rules.DescribeKeys(), "channels", rules.DescribeChannels())
	return redcon.AppendArray(appendStrings(dst, "selectors"), 0)
}

// appendCategory carries out ACL CAT.
func appendCategory(dst []byte, args [][]byte) []byte {
	names := acl.CategoryNames()
	if len(args) > 1 {
		return appendFailure(dst, errSubcommandArity("cat"))
	} else if len(args) == 1 {
		name := string(clip(args[0], quoteLimit))
		category := acl.Category(name)
		if category == 0 {
			return appendFailure(dst, errorf("ERR Unknown category '%s'", name))
		}
		names = slices.DeleteFunc(acl.CommandNames(), func(name string) bool { return acl.CategoriesOf(name)&category == 0 })
	}
	return appendStrings(redcon.AppendArray(dst, len(names)), names...)
}

// appendDryRun carries out ACL DRYRUN.
func (s *session) appendDryRun(dst []byte, routes *router.Routes, user []byte, args [][]byte) []byte {
	account, spec := routes.Account(string(user)), s.state.learner.last.Load().commands().Find(args)
	switch {
	case account == nil:
		return appendFailure(dst, errorf("ERR User '%s' not found", clip(user, quoteLimit)))
	case spec == nil:
		return appendFailure(dst, errorf("ERR Command '%s' not found", clip(args[0], quoteLimit)))
	case !spec.Accepts(len(args)):
		return appendFailure(dst, errArity(spec.Name))
	}
	switch d := spec.Judge(account.Rules, args); {
	case d == nil:
		return redcon.AppendOK(dst)
	case d.Reason == command.DeniedCommand:
		return appendStrings(dst, fmt.Sprintf("User %s has no permissions to run the '%s' command", account.Name, d.Object))
	default:
		return appendStrings(dst, fmt.Sprintf("User %s has no permissions to access the '%s' %s", account.Name, d.Object, d.Reason))
	}
}
