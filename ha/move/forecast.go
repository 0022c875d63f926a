package move

import (
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

const (
	// sampleKeys of each giver are enough to see that a move fits with room to spare.
	sampleKeys = 2000
	// mostShortages is how many servers a refusal gives the figures of.
	mostShortages = 10
)

// forecast adds up the memory that a move would take on each receiver. It is
// safe for concurrent use.
type forecast struct {
	fleet  *fleet
	memory map[string]keyspace.Memory // by address, of the servers that answered

	mu sync.Mutex
	// lasting is the part of gets that has no deadline, going by each giver's share of such keys.
	gets, lasting, frees map[string]*keyspace.Load
	// tooLarge counts the items that their receivers would refuse, of which firstTooLarge is one.
	tooLarge      int64
	firstTooLarge []byte
}

// newForecast reads the memory of some servers, which must include the move's.
func (f *fleet) newForecast(list []string) (*forecast, error) {
	fc := &forecast{fleet: f, memory: map[string]keyspace.Memory{}}
	err := onEach(f.reached(list), func(addr string) error {
		read := f.readMemory
		if slices.Contains(f.receivers, addr) {
			read = f.settledMemory
		}
		memory, err := read(addr)
		if f.options.Flush && f.joining(addr) {
			memory = memory.Emptied()
		}
		fc.mu.Lock()
		defer fc.mu.Unlock()
		fc.memory[addr] = memory
		return err
	})
	fc.reset()
	return fc, err
}

func (fc *forecast) reset() {
	fc.gets, fc.lasting, fc.frees = map[string]*keyspace.Load{}, map[string]*keyspace.Load{}, map[string]*keyspace.Load{}
	fc.tooLarge, fc.firstTooLarge = 0, nil
	for addr := range fc.memory {
		fc.gets[addr], fc.lasting[addr], fc.frees[addr] = new(keyspace.Load), new(keyspace.Load), new(keyspace.Load)
	}
}

// binds reports whether a server's limit can refuse the move.
func (fc *forecast) binds(addr string) bool {
	memory, options := fc.memory[addr], fc.fleet.options
	return memory.Limit > 0 && !options.Cold && (!options.AllowEviction || !memory.EvictsAny)
}

// needed reports whether any receiver's can.
func (fc *forecast) needed() bool { return slices.ContainsFunc(fc.fleet.receivers, fc.binds) }

// weigh adds the moving keys of a giver's batch, each of which stands for a number of keys.
func (fc *forecast) weigh(giver keyspace.Server, batch keyspace.Batch, times float64) (err error) {
	var keys [][]byte
	var receivers []string
	var sizes []int64
	for i, key := range batch.Keys {
		if to := fc.fleet.destination(giver.Addr(), key); to != "" {
			if keys, receivers = append(keys, key), append(receivers, to); batch.Sizes != nil {
				sizes = append(sizes, batch.Sizes[i])
			}
		}
	}
	if len(sizes) < len(keys) {
		if sizes, err = giver.Sizes(batch.Database, keys); err != nil {
			return err
		}
	}
	fc.mu.Lock()
	defer fc.mu.Unlock()
	from := fc.memory[giver.Addr()]
	addSizes(from, fc.frees[giver.Addr()], sizes, from.AverageSize(), times)
	for i := 0; i < len(receivers) && !fc.fleet.options.Cold; i++ {
		fc.give(from, receivers[i], keys[i], sizes[i], times)
	}
	return nil
}

// weighEveryKey returns a walk that adds each moving key.
func (fc *forecast) weighEveryKey() *walk {
	return fc.fleet.walk(fc.fleet.reached(fc.fleet.givers), func(giver keyspace.Server, batch keyspace.Batch) error {
		return fc.weigh(giver, batch, 1)
	})
}

// give adds a key to a server's load, a number of times. It needs fc.mu.
func (fc *forecast) give(from keyspace.Memory, addr string, key []byte, size int64, times float64) {
	switch to, answered := fc.memory[addr]; {
	case !answered:
	case to.LargestItem > 0 && size > to.LargestItem && times > 0:
		fc.tooLarge, fc.firstTooLarge = fc.tooLarge+1, key
	default:
		addSizes(to, fc.gets[addr], []int64{size}, from.AverageSize(), times)
		addSizes(to, fc.lasting[addr], []int64{size}, from.AverageSize(), times*from.LastingShare())
	}
}

// weighStrays allows for strays that are deleted or rehomed before the copy. It takes
// every owner to lack its key.
func (fc *forecast) weighStrays(server keyspace.Server, database int, keys [][]byte) error {
	f := fc.fleet
	if len(keys) == 0 || !f.options.Strays.Erases() {
		return nil
	}
	sizes, err := server.Sizes(database, keys)
	fc.mu.Lock()
	defer fc.mu.Unlock()
	from := fc.memory[server.Addr()]
	for i, size := range sizes {
		if fc.give(from, server.Addr(), keys[i], size, -1); f.options.Strays == router.DeleteStrays {
			continue
		}
		owner, next := f.server(keys[i]), f.away(keys[i]).Addr
		if fc.give(from, owner, keys[i], size, 1); next != owner {
			fc.give(from, next, keys[i], size, 1)
		}
	}
	return err
}

// shortage says why a receiver has no room, or returns "". It counts the move's
// marker, which can take a page of a memcached.
func (fc *forecast) shortage(addr string) string {
	const markerOverhead = 70
	memory, load := fc.memory[addr], *fc.gets[addr]
	if load.Bytes() > 0 {
		memory.Add(&load, int64(markerOverhead+len(fc.fleet.markerKey())), 1)
	}
	return fc.fleet.shortage(addr, memory, &load, fc.lasting[addr], headroom(memory.Limit))
}

// verdict refuses a move that does not fit. The keys that a receiver gives away
// count, since they leave only at the sweep.
func (fc *forecast) verdict() error {
	if fc.tooLarge > 0 && !fc.fleet.options.DropBigKeys {
		return refuseTooLarge(keyspace.Quote(fc.firstTooLarge))
	}
	var lines []string
	evict := true
	for _, addr := range slices.Sorted(maps.Keys(fc.memory)) {
		if why := fc.shortage(addr); why != "" {
			lines, evict = append(lines, why), evict && fc.fleet.evictionHelps(fc.memory[addr])
		}
	}
	if len(lines) == 0 {
		return nil
	}
	if len(lines) > mostShortages {
		lines = append(lines[:mostShortages], "and more, which --dry-run lists")
	}
	if fc.fleet.options.Strays == router.RehomeStrays {
		lines = append(lines, "that counts the strays, which go to their present owners before any key moves")
	}
	return refuse("the keys do not fit\n%s\n%s", strings.Join(lines, "\n"), roomAdvice(evict))
}

// warnings say what an operator should know of a move that may go ahead.
func (fc *forecast) warnings() []string {
	warnings := fc.growthWarning()
	if fc.tooLarge > 0 && fc.fleet.options.DropBigKeys {
		warnings = append(warnings, "--drop-big-keys would lose "+countKeys(fc.tooLarge)+", such as "+keyspace.Quote(fc.firstTooLarge))
	}
	return warnings
}

// outlook returns a server's part of the forecast, or nil if it did not answer.
func (fc *forecast) outlook(addr string) *router.Outlook {
	memory, read := fc.memory[addr]
	if !read {
		return nil
	}
	peak := memory.Used + fc.gets[addr].Bytes()
	return &router.Outlook{
		Bytes: memory.Used, Limit: memory.Limit, Peak: peak, After: max(peak-fc.frees[addr].Bytes(), memory.Emptied().Used),
		Short: shortage(addr, memory, fc.gets[addr], headroom(memory.Limit)) != "",
	}
}

// checkRoom makes one stride of the check that comes before the copy. A sample,
// taken from the copy's own listing, can let the move go ahead. Only a count of
// every moving key can refuse it.
func (c *copier) checkRoom() (done bool, err error) {
	if c.forecast == nil {
		waitingFor := c.turns.take(c)
		if c.progress.await(waitingFor); waitingFor != "" {
			time.Sleep(linkPoll)
			return false, c.ctx.Err()
		}
		if c.forecast, err = c.newForecast(c.involved()); err != nil || !c.forecast.needed() {
			return err == nil, err
		}
		c.sampling = true
	}
	if c.sampling {
		if done, err := c.copying.lookAhead(sampleKeys, c.forecast.weigh); !done || err != nil {
			return false, err
		}
		if c.sampling = false; c.forecast.verdict() == nil {
			return true, nil
		}
		// The count may take long, so the copy gets a new listing after it.
		c.forecast.reset()
		clear(c.postponed)
		c.copying = c.walk(c.reached(c.givers), c.copyBatch)
		c.weighing = c.forecast.weighEveryKey()
	}
	if done, err = c.weighing.advance(); !done || err != nil {
		return false, err
	}
	return true, c.forecast.verdict()
}
