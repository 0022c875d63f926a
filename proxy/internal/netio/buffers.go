package netio

import "math/bits"

const (
	smallestClass = 7  // 128 bytes
	largestClass  = 22 // 4 MiB
	// mostKept is the most bytes that Buffers ever keeps for reuse.
	mostKept = 64 << 20
)

// Buffers recycles byte slices for one goroutine, in sizes that are powers of
// two. The zero value is ready.
type Buffers struct {
	classes [largestClass + 1]struct {
		free   [][]byte
		unused int // the fewest that were free since the last Trim
	}
	kept    int
	forgone int // how much less than mostKept it may keep
	dropped int
}

// KeepAtMost lowers the limit on the bytes that are kept for reuse.
func (b *Buffers) KeepAtMost(limit int) { b.forgone = max(mostKept-limit, 0) }

// Capacity returns the capacity of the slice that Get returns for size.
func Capacity(size int) int {
	if class := classOf(size); class <= largestClass {
		return 1 << class
	}
	return size
}

func classOf(size int) int { return max(bits.Len(uint(max(size, 1)-1)), smallestClass) }

// Get returns an empty slice with room for size bytes.
func (b *Buffers) Get(size int) []byte {
	class := classOf(size)
	if class > largestClass {
		return make([]byte, 0, size)
	}
	c := &b.classes[class]
	last := len(c.free) - 1
	if last < 0 {
		return make([]byte, 0, 1<<class)
	}
	p := c.free[last]
	c.free[last] = nil
	c.free, c.unused = c.free[:last], min(c.unused, last)
	b.kept -= cap(p)
	return p
}

// Put takes back a slice that nobody uses any more. It may be nil.
func (b *Buffers) Put(p []byte) {
	size := cap(p)
	class := bits.Len(uint(size)) - 1
	if class < smallestClass || class > largestClass || size != 1<<class || b.kept+size > mostKept-b.forgone {
		b.dropped += size
		return
	}
	b.classes[class].free = append(b.classes[class].free, p[:0])
	b.kept += size
}

// Grow returns p, or a copy in its place, with room for n more bytes.
func (b *Buffers) Grow(p []byte, n int) []byte {
	if cap(p)-len(p) >= n {
		return p
	}
	grown := append(b.Get(max(len(p)+n, len(p)+len(p)/2)), p...)
	b.Put(p)
	return grown
}

// Copy returns a copy of p.
func (b *Buffers) Copy(p []byte) []byte { return append(b.Get(len(p)), p...) }

// Trim lets go of the slices that were not needed since the last call, and
// returns how many bytes have become garbage in that time.
func (b *Buffers) Trim() (garbage int) {
	for class := range b.classes {
		c := &b.classes[class]
		keep := len(c.free) - c.unused
		clear(c.free[keep:])
		b.kept -= c.unused << class
		b.dropped += c.unused << class
		c.free, c.unused = c.free[:keep], keep
	}
	garbage, b.dropped = b.dropped, 0
	return garbage
}
