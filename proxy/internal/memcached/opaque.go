package memcached

import "slices"

// The near cache keeps a reply for each distinct request, and many clients put
// a new opaque token in each of theirs. So the node is sent a constant one, and
// the client's is put back in the reply.

var constantOpaque = []byte("O0")

func (k *codec) nearCached(key []byte) bool { return k.env.Routes.Rule(key).NearCache > 0 }

// hideOpaque returns the memo of an mg that has the flag O.
func (s *session) hideOpaque(m *metaRequest) (memo []byte) {
	memo = s.echoes(m)
	m.shape |= renamed
	flags := m.words[2:]
	flags[slices.IndexFunc(flags, func(flag []byte) bool { return flag[0] == 'O' })] = constantOpaque
	return memo
}

// ownOpaque returns the client's O flag from the memo of a meta command, or
// else the node's.
func ownOpaque(memo, nodes []byte) []byte {
	_, flags, _ := splitMemo(memo)
	for flag, rest := nextWord(flags); len(flag) > 0; flag, rest = nextWord(rest) {
		if flag[0] == 'O' {
			return flag
		}
	}
	return nodes
}
