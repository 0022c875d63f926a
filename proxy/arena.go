package proxy

import "ringproxy/proxy/internal/netio"

// arena holds copies that stay where they are until all are released together. It
// borrows its room from the worker's buffers. The zero value is empty.
type arena struct {
	open []byte
	full [][]byte
}

// reserve makes sure that the next n bytes need no further buffer.
func (a *arena) reserve(buffers *netio.Buffers, n int) {
	if cap(a.open)-len(a.open) >= n {
		return
	}
	if a.open != nil {
		a.full = append(a.full, a.open)
	}
	a.open = buffers.Get(n)
}

func (a *arena) fits(p []byte) bool { return cap(a.open)-len(a.open) >= len(p) }

// add returns a copy of p, for which there must be room. A copy of nil is nil.
func (a *arena) add(p []byte) []byte {
	if p == nil {
		return nil
	}
	start, end := len(a.open), len(a.open)+len(p)
	a.open = a.open[:end]
	copy(a.open[start:], p)
	return a.open[start:end:end]
}

func (a *arena) release(buffers *netio.Buffers) {
	if a.open == nil {
		return
	}
	buffers.Put(a.open)
	for _, p := range a.full {
		buffers.Put(p)
	}
	a.open = nil
	if len(a.full) > 0 {
		a.full = clearedOrNil(a.full)
	}
}
