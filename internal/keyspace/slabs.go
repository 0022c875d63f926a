package keyspace

import (
	"fmt"
	"math"
	"slices"
	"strconv"

	"ringproxy/internal/protocol"
)

// How memcached cuts up its memory: into pages, each of which goes to one class
// of items and is cut into chunks of that class's size.
const (
	slabPage        = 1 << 20
	mostSlabClasses = 63
	itemHeader      = 48
	chunkAlignment  = 8
)

// slabs is the state of a memcached's allocator.
type slabs struct {
	classes []slabClass // smallest first
	// sparePages have not been given to a class.
	sparePages int64
}

type slabClass struct{ chunkSize, pages, freeChunks int64 }

// readSlabs takes the answers to stats, stats settings and stats slabs. It returns
// nil if they do not describe an allocator.
func readSlabs(stats, settings, report protocol.Info) *slabs {
	largest := settings.Int("slab_chunk_max")
	factor, err := strconv.ParseFloat(settings.Get("growth_factor"), 64)
	if err != nil || !(factor > 1) || largest <= 0 || largest > slabPage {
		return nil
	}
	s := &slabs{sparePages: stats.Int("limit_maxbytes") / slabPage}
	// Only the classes that have pages are listed, so the sizes are worked out.
	for size := float64(itemHeader + max(settings.Int("chunk_size"), 0)); len(s.classes) < mostSlabClasses-1 && size < float64(largest)/factor; {
		size = math.Ceil(size/chunkAlignment) * chunkAlignment
		s.classes = append(s.classes, slabClass{chunkSize: int64(size)})
		size = math.Floor(size * factor)
	}
	s.classes = append(s.classes, slabClass{chunkSize: largest})
	for i := range s.classes {
		class, label := &s.classes[i], fmt.Sprint(i+1, ":")
		if listed := report.Int(label + "chunk_size"); listed > 0 && listed <= slabPage {
			*class = slabClass{listed, report.Int(label + "total_pages"), report.Int(label + "free_chunks")}
		}
		s.sparePages -= class.pages
	}
	// Each class is given its first page even past the limit, and may hand it back.
	s.sparePages = max(s.sparePages, stats.Int("slab_global_page_pool"))
	return s
}

// emptied leaves the pages with their classes, as deleting items does.
func (s *slabs) emptied() *slabs {
	empty := &slabs{slices.Clone(s.classes), s.sparePages}
	for i, class := range empty.classes {
		empty.classes[i].freeChunks = class.pages * (slabPage / class.chunkSize)
	}
	return empty
}

// add cuts an item that is larger than any chunk into the largest, and a rest.
func (s *slabs) add(load *Load, size int64, keys float64) {
	last := len(s.classes) - 1
	whole := (size - 1) / s.classes[last].chunkSize
	load.chunks[last] += float64(whole) * keys
	rest := size - whole*s.classes[last].chunkSize
	load.chunks[slices.IndexFunc(s.classes, func(c slabClass) bool { return c.chunkSize >= rest })] += keys
}

func (s *slabs) hold(load *Load) bool {
	var pages, firstPages int64
	for i, class := range s.classes {
		if lacking := load.chunks[i] - float64(class.freeChunks); lacking > 0 {
			pages += int64(math.Ceil(lacking / float64(slabPage/class.chunkSize)))
			if class.pages == 0 {
				firstPages++
			}
		}
	}
	return pages == firstPages || pages <= s.sparePages
}
