package resp

// mostOutlined keeps a long request, which seldom has just one key, from being read twice.
const mostOutlined = 32

// Outline says where the first two words of a request lie, and where it ends. Most
// requests can be routed by that much.
type Outline struct {
	Words                                     int
	NameStart, NameEnd, KeyStart, KeyEnd, End int
}

// Read outlines the request at in[at:]. It reports false unless that is a whole array
// of two to mostOutlined words which Parser.Array would accept.
func (o *Outline) Read(in []byte, at int, limits *Limits) bool {
	start := at
	var words int
	if h := in[at:]; len(h) < 4 || h[0] != '*' {
		return false
	} else if h[1]-'0' <= 9 && h[2] == '\r' && h[3] == '\n' {
		words, at = int(h[1]-'0'), at+4
	} else {
		words, at = header(in, at+1)
	}
	if at <= 0 || words < 2 || words > min(limits.Arguments, mostOutlined) {
		return false
	}
	for word := range words {
		var size int
		h := in[at:]
		switch {
		case len(h) < 6 || h[0] != '$':
			return false
		case h[1]-'0' <= 9 && h[2] == '\r' && h[3] == '\n':
			size, at = int(h[1]-'0'), at+4
		case h[1]-'1' <= 8 && h[2]-'0' <= 9 && h[3] == '\r' && h[4] == '\n':
			size, at = int((h[1]-'0')*10+h[2]-'0'), at+5
		default:
			if size, at = header(in, at+1); at <= 0 || size < 0 {
				return false
			}
		}
		end := at + size
		if size > limits.ValueSize || end+2 > len(in) || in[end] != '\r' || in[end+1] != '\n' {
			return false
		}
		switch word {
		case 0:
			o.NameStart, o.NameEnd = at, end
		case 1:
			o.KeyStart, o.KeyEnd = at, end
		}
		at = end + 2
	}
	o.Words, o.End = words, at
	return at-start <= limits.RequestSize
}
