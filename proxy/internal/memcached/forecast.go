package memcached

import (
	"bytes"

	"ringproxy/proxy/internal/wire"
)

var _ wire.Forecaster = (*session)(nil)

func (s *session) Forecast(in []byte) (size, words int) {
	if s.need > 0 || s.discard > 0 || len(in) == 0 || in[0] == magicRequest {
		return s.need, 0
	}
	end := bytes.IndexByte(in[s.searched:], '\n')
	if end < 0 {
		return 0, 0
	}
	line := in[:s.searched+end]
	return len(line) + 1, bytes.Count(line, []byte{' '})
}
