package redis

import "ringproxy/proxy/internal/wire"

var _ wire.Forecaster = (*session)(nil)

func (s *session) Forecast(in []byte) (size, words int) { return s.parser.Forecast(in) }
