package script

// The code is cut into tokens here, by the rules of the Lua 5.1 that Redis embeds. The parser
// is given only a plain spelling of those tokens, since its own scanner differs on odd
// comments, escapes and numbers, and a script could hide a call in the difference.

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Code past either limit is not read, and so nothing is proved of it.
const mostBytes, mostTokens = 4 << 20, 50_000

type tokenKind uint8

const (
	// symbolToken is a keyword, an operator, or with no text the end of the code.
	symbolToken tokenKind = iota
	nameToken
	numberToken
	stringToken
)

type token struct {
	kind tokenKind
	// text is the value of a string, and the spelling of anything else.
	text string
	// end is the offset after it.
	end int
}

func (t token) is(symbols ...string) bool {
	return t.kind == symbolToken && slices.Contains(symbols, t.text)
}

var (
	keywords = strings.Fields("and break do else elseif end false for function if in local nil not or repeat return then true until while")
	// operators has each before any shorter one that it starts with.
	operators = strings.Fields("... .. == ~= <= >= + - * / % ^ # < > = ( ) { } [ ] ; : , .")
	// numeral matches all that Lua takes for one number, even if that then has no value.
	numeral     = regexp.MustCompile(`^[0-9.]+([Ee][+-]?)?\w*`)
	errTooLarge = fmt.Errorf("it has more than %d MiB or %d tokens", mostBytes>>20, mostTokens)
)

// tokenize returns the tokens of some code, of which the last is its end.
func tokenize(code string) (tokens []token, err error) {
	for rest := code; len(code) <= mostBytes && len(tokens) < mostTokens; {
		var t token
		if rest, err = skipBlank(rest); err == nil && rest == "" {
			return append(tokens, token{end: len(code)}), nil
		} else if err == nil {
			t, rest, err = cutToken(rest)
		}
		if err != nil {
			return nil, err
		}
		t.end = len(code) - len(rest)
		tokens = append(tokens, t)
	}
	return nil, errTooLarge
}

// skipBlank returns what follows any white space and comments.
func skipBlank(code string) (rest string, err error) {
	for err == nil {
		var comment bool
		if code, comment = strings.CutPrefix(strings.TrimLeft(code, " \t\n\v\f\r"), "--"); !comment {
			break
		}
		if opening := longOpening(code); opening != "" {
			_, code, err = cutLong(code, opening)
		} else if end := strings.IndexAny(code, "\n\r"); end >= 0 {
			code = code[end:]
		} else {
			code = ""
		}
	}
	return code, err
}

func isDigit(b byte) bool { return '0' <= b && b <= '9' }

func isWordByte(b byte) bool { return isDigit(b) || b == '_' || 'a' <= b|' ' && b|' ' <= 'z' }

func cutToken(code string) (t token, rest string, err error) {
	switch first, opening := code[0], longOpening(code); {
	case opening != "":
		t.kind = stringToken
		t.text, rest, err = cutLong(code, opening)
		return t, rest, err
	case first == '"' || first == '\'':
		t.kind = stringToken
		t.text, rest, err = cutQuoted(code)
		return t, rest, err
	case isDigit(first) || first == '.' && len(code) > 1 && isDigit(code[1]):
		t.kind, t.text = numberToken, numeral.FindString(code)
	case isWordByte(first):
		n := 1
		for n < len(code) && isWordByte(code[n]) {
			n++
		}
		if t.text = code[:n]; !slices.Contains(keywords, t.text) {
			t.kind = nameToken
		}
	default:
		i := slices.IndexFunc(operators, func(operator string) bool { return strings.HasPrefix(code, operator) })
		if i < 0 {
			return t, "", fmt.Errorf("it has the character %q outside a string", code[:1])
		}
		t.text = operators[i]
	}
	return t, code[len(t.text):], nil
}

// longOpening returns the [[ or [==[ that some code starts with, or "".
func longOpening(code string) string {
	if rest, found := strings.CutPrefix(code, "["); found {
		if rest = strings.TrimLeft(rest, "="); strings.HasPrefix(rest, "[") {
			return code[:len(code)-len(rest)+1]
		}
	}
	return ""
}

// lineEnds makes each one a line feed. Lua takes \r\n and \n\r for one.
var lineEnds = strings.NewReplacer("\r\n", "\n", "\n\r", "\n", "\r", "\n")

func cutLong(code, opening string) (value, rest string, err error) {
	value, rest, closed := strings.Cut(code[len(opening):], strings.ReplaceAll(opening, "[", "]"))
	if !closed {
		return "", "", errors.New("a long string or comment is never closed")
	} else if opening == "[[" && strings.Contains(value, "[[") { // which builds of Lua read in three ways
		return "", "", errors.New("it has [[ within [[ and ]]")
	}
	return strings.TrimPrefix(lineEnds.Replace(value), "\n"), rest, nil
}

func cutQuoted(code string) (value, rest string, err error) {
	var text []byte
	for i := 1; i < len(code) && code[i] != '\n' && code[i] != '\r'; {
		switch b := code[i]; {
		case b == code[0]:
			return string(text), code[i+1:], nil
		case b != '\\' || i+1 == len(code):
			text, i = append(text, b), i+1
		default:
			b, n, err := unescape(code[i+1:])
			if err != nil {
				return "", "", err
			}
			text, i = append(text, b), i+1+n
		}
	}
	return "", "", errors.New("a string is never closed")
}

// unescape reads what follows a backslash, which takes n bytes.
func unescape(code string) (b byte, n int, err error) {
	const mostDigits = 3
	switch first, named := code[0], strings.IndexByte("abfnrtv", code[0]); {
	case named >= 0:
		return "\a\b\f\n\r\t\v"[named], 1, nil
	case strings.HasPrefix(code, "\r\n"), strings.HasPrefix(code, "\n\r"):
		return '\n', 2, nil
	case first == '\r':
		return '\n', 1, nil
	case !isDigit(first):
		return first, 1, nil
	}
	for n < min(mostDigits, len(code)) && isDigit(code[n]) {
		n++
	}
	number, err := strconv.ParseUint(code[:n], 10, 8)
	if err != nil {
		return 0, 0, fmt.Errorf(`the escape \%s is too large`, code[:n])
	}
	return byte(number), n, nil
}

// spell returns the tokens as the parser is to read them. Only the `function` of a `local
// function` starts a new line, which is how a syntax tree shows that form. A number keeps
// its value only if it is a plain whole one.
func spell(tokens []token) string {
	var out strings.Builder
	for i, t := range tokens {
		if i > 0 && t.is("function") && tokens[i-1].is("local") {
			out.WriteByte('\n')
		}
		switch t.kind {
		case stringToken:
			out.WriteByte('"')
			for _, b := range []byte(t.text) {
				if b < ' ' || b > '~' || b == '"' || b == '\\' {
					out.Write([]byte{'\\', '0' + b/100, '0' + b/10%10, '0' + b%10})
				} else {
					out.WriteByte(b)
				}
			}
			out.WriteByte('"')
		case numberToken:
			if n, err := strconv.ParseUint(t.text, 10, 32); err == nil {
				out.WriteString(strconv.FormatUint(n, 10))
			} else {
				out.WriteString("0.5")
			}
		case symbolToken, nameToken:
			out.WriteString(t.text)
		}
		out.WriteByte(' ')
	}
	return out.String()
}

func wordsOf(tokens []token) map[string]bool {
	const longestCommand = 32
	words := map[string]bool{}
	for _, t := range tokens {
		if t.kind == nameToken {
			words[t.text] = true
		} else if t.kind == stringToken && len(t.text) <= longestCommand {
			words[strings.ToLower(t.text)] = true
		}
	}
	return words
}

// findTailCalls returns the offset after the `return` of each `return redis.call(...)`.
// Lua forgets the line of such a call once it is to a shim, and an error must give it.
// redisNames has the names that always stand for `redis`, or for its call or pcall.
func findTailCalls(tokens []token, redisNames map[string]bool) (offsets []int) {
	var open []int // the places of the brackets that have yet to be closed
	for i, t := range tokens {
		switch {
		case t.is("("):
			open = append(open, i)
			continue
		case !t.is(")") || len(open) == 0:
			continue
		}
		name := open[len(open)-1] - 1
		open = open[:len(open)-1]
		if name > 2 && tokens[name-1].is(".") && isCall(tokens[name].text) {
			name -= 2
		}
		if name >= 1 && tokens[name-1].is("return") && tokens[name].kind == nameToken && redisNames[tokens[name].text] &&
			tokens[i+1].is("", ";", "end", "else", "elseif", "until") {
			offsets = append(offsets, tokens[name-1].end)
		}
	}
	slices.Sort(offsets)
	return offsets
}

func isCall(field string) bool { return field == "call" || field == "pcall" }
