package resp

// Forecast looks at the request that Array would be given, and changes nothing.
// size is how many bytes its headers have declared so far. args is how many
// arguments it has if it is whole, and otherwise 0. Neither is checked against a
// limit, and neither means anything for a request that Array refuses.
func (p *Parser) Forecast(in []byte) (size, args int) {
	if len(in) == 0 || in[0] != '*' {
		return 0, 0
	}
	count, pos := header(in, 1)
	if pos <= incomplete || count < 0 {
		return 0, 0
	}
	missing := count
	if p.checked != 0 {
		pos, missing = p.checked, p.missing
	}
	for ; missing > 0 && pos < len(in); missing-- {
		length, start := header(in, pos+1)
		if start <= incomplete || length < 0 {
			break
		}
		pos = start + length + len("\r\n")
	}
	if missing > 0 || pos > len(in) {
		return pos, 0
	}
	return pos, count
}
