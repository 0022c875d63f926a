package resp

import "testing"

// FuzzForecast checks each forecast against what the parser then finds.
func FuzzForecast(f *testing.F) {
	for _, tt := range requestCases {
		f.Add([]byte(tt.in))
	}
	f.Add([]byte("*2\r\n$999999999999999999\r\n"))
	f.Fuzz(func(t *testing.T, in []byte) {
		var p Parser
		longest := 0
		for have := 1; have <= len(in) && in[0] == '*'; have++ {
			size, count := p.Forecast(in[:have])
			longest = max(longest, size)
			args, n, err := p.Array(in[:have], nil, &small)
			if err != nil {
				return
			}
			if n == 0 && count != 0 || n > 0 && (count != len(args) || count > 0 && longest != n) {
				t.Fatalf("%q: forecast %d bytes and %d arguments, found %d and %d", in[:have], longest, count, n, len(args))
			}
			if n > 0 {
				return
			}
		}
	})
}
