package script

import (
	"slices"
	"strings"

	"github.com/yuin/gopher-lua/ast"
	"github.com/yuin/gopher-lua/parse"
)

// Code past either limit is not read, and so nothing is proved of it.
const mostBytes, mostTokens = 4 << 20, 50_000

// tokenize returns the tokens of some code, of which the last is its end.
func tokenize(code string) (tokens []ast.Token, ok bool) {
	if len(code) > mostBytes {
		return nil, false
	}
	scanner, lexer := parse.NewScanner(strings.NewReader(code), ""), new(parse.Lexer)
	for len(tokens) < mostTokens {
		token, err := scanner.Scan(lexer)
		if err != nil {
			break
		}
		if tokens = append(tokens, token); token.Type == parse.EOF {
			return tokens, true
		}
	}
	return nil, false
}

func wordsOf(tokens []ast.Token) map[string]bool {
	const longestCommand = 32
	words := map[string]bool{}
	for _, token := range tokens {
		if token.Type == parse.TIdent {
			words[token.Str] = true
		} else if token.Type == parse.TString && len(token.Str) <= longestCommand {
			words[strings.ToLower(token.Str)] = true
		}
	}
	return words
}

// findTailCalls returns the offset after the `return` of each `return redis.call(...)`.
// Lua forgets the line of such a call once it is to a shim, and an error must give it.
// redisNames has the names that always stand for `redis`, or for its call or pcall.
func findTailCalls(code string, tokens []ast.Token, redisNames map[string]bool) (offsets []int) {
	starts := lineStarts(code)
	var open []int // the places of the brackets that have yet to be closed
	for i, token := range tokens {
		switch {
		case token.Type == '(':
			open = append(open, i)
			continue
		case token.Type != ')' || len(open) == 0:
			continue
		}
		name := open[len(open)-1] - 1
		open = open[:len(open)-1]
		if name > 2 && tokens[name-1].Type == '.' && isCall(tokens[name].Str) {
			name -= 2
		}
		if name < 1 || tokens[name-1].Type != parse.TReturn || tokens[name].Type != parse.TIdent ||
			!endsBlock(tokens[i+1]) || !redisNames[tokens[name].Str] {
			continue
		}
		if at := tokens[name-1].Pos; at.Line <= len(starts) {
			if offset := starts[at.Line-1] + at.Column - 1; strings.HasPrefix(code[min(offset, len(code)):], "return") {
				offsets = append(offsets, offset+len("return"))
			}
		}
	}
	slices.Sort(offsets)
	return offsets
}

func isCall(field string) bool { return field == "call" || field == "pcall" }

func endsBlock(token ast.Token) bool {
	return slices.Contains([]int{parse.EOF, ';', parse.TEnd, parse.TElse, parse.TElseIf, parse.TUntil}, token.Type)
}

// lineStarts counts lines as Lua does, for which \r\n and \n\r are each one break.
func lineStarts(code string) []int {
	starts := []int{0}
	for i := 0; i < len(code); i++ {
		if b := code[i]; b == '\n' || b == '\r' {
			if i+1 < len(code) && code[i+1] == '\n'+'\r'-b {
				i++
			}
			starts = append(starts, i+1)
		}
	}
	return starts
}
