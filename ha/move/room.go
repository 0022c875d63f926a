package move

import (
	"sync"
	"time"

	"ringproxy/internal/keyspace"
	"ringproxy/router"
)

// freeingWaitLimit is the longest wait for a server to free what was deleted.
const freeingWaitLimit = 5 * time.Second

// settledMemory is readMemory, once a server with a limit has freed what was deleted.
func (f *fleet) settledMemory(addr string) (keyspace.Memory, error) {
	for began := time.Now(); ; time.Sleep(10 * time.Millisecond) {
		memory, err := f.readMemory(addr)
		if err != nil || !memory.Freeing || memory.Limit == 0 || time.Since(began) > freeingWaitLimit {
			return memory, err
		}
	}
}

// forecastGaps say why a move can run out of room after its forecast has found some.
var forecastGaps = map[router.Protocol]string{
	router.Redis:     "clients' writes during the move take room too, and keys can need more memory on a server of another release or with other settings",
	router.Memcached: "clients' writes during the move take room too, as do the copies of keys that a full giver has evicted since; a slow --rate makes that worse",
}

// room lets batches into one server for as long as they fit. Clients write to it
// too, and a forecast can be wrong, so it goes by readings. It is safe for concurrent use.
type room struct {
	fleet *fleet
	addr  string
	// writing is held for reading by each batch that has been let in and has not
	// landed, so that a reading counts every batch exactly once.
	writing sync.RWMutex

	mu     sync.Mutex
	memory keyspace.Memory
	readAt time.Time
	since  keyspace.Load // let in since then
	// used means that a key has been let in, and evictions is the server's count from then.
	used      bool
	evictions int64
}

// entry is the way into a room for one goroutine, which must call leave.
type entry struct {
	room    *room
	average int64 // the size of a key that the giver will not measure
	growth  float64
	// replaced returns the sizes of the server's keys that the batch overwrites.
	replaced func() ([]int64, error)
	inside   bool
}

// admit is keyspace.Fence.Admit.
func (e *entry) admit(sizes []int64) error {
	e.leave()
	for !e.inside {
		e.room.writing.RLock()
		if e.inside = e.room.take(e, sizes); !e.inside {
			e.room.writing.RUnlock()
			if err := e.reread(sizes); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *entry) leave() {
	if e.inside {
		e.inside = false
		e.room.writing.RUnlock()
	}
}

// take lets a batch in if a recent reading shows room for it.
func (r *room) take(e *entry, sizes []int64) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	load := r.since
	addSizes(r.memory, &load, sizes, e.average, e.growth)
	if time.Since(r.readAt) > stride || r.shortage(&load) != "" {
		return false
	}
	if !r.used && load.Bytes() > r.since.Bytes() {
		r.used, r.evictions = true, r.memory.Evictions
		r.fleet.progress.receive(r.addr)
	}
	r.since = load
	return true
}

// shortage asks for half the headroom, so that a forecast has some slack.
func (r *room) shortage(load *keyspace.Load) string {
	return r.fleet.shortage(r.addr, r.memory, load, load, headroom(r.memory.Limit)/2)
}

// vetEvictions refuses to go on with a server that has evicted since it was first
// given keys. They may be among those evicted, and their givers still have them.
func (r *room) vetEvictions(count int64) error {
	if !r.used || count <= r.evictions || r.fleet.options.AllowEviction {
		return nil
	}
	return refuse("the keys do not fit: server %s has evicted %s since the copy began, and its limit is %s; %s",
		r.addr, countKeys(count-r.evictions), inBytes(r.memory.Limit), roomAdvice(true))
}

// reread takes a reading while no batch is on its way, and fails unless that shows room for one.
func (e *entry) reread(sizes []int64) (err error) {
	r := e.room
	r.writing.Lock()
	defer r.writing.Unlock()
	short := func(read func(string) (keyspace.Memory, error), replaced []int64) (string, error) {
		r.since = keyspace.Load{}
		if r.memory, err = read(r.addr); err == nil {
			err = r.vetEvictions(r.memory.Evictions)
		}
		if err != nil {
			return "", err
		}
		r.readAt = time.Now()
		addSizes(r.memory, &r.since, replaced, 0, -1)
		load := r.since
		addSizes(r.memory, &load, sizes, e.average, e.growth)
		return r.shortage(&load), nil
	}
	if why, err := short(r.fleet.readMemory, nil); err != nil || why == "" {
		return err
	}
	replaced, err := e.replaced()
	if err != nil {
		return err
	}
	why, err := short(r.fleet.settledMemory, replaced)
	if err != nil || why == "" {
		return err
	}
	return refuse("the keys do not fit, so the copy stopped before its next batch: %s\n%s\n%s",
		why, forecastGaps[r.fleet.pool.Protocol], roomAdvice(r.fleet.evictionHelps(r.memory)))
}

// addSizes adds keys to a load, each a number of times.
func addSizes(memory keyspace.Memory, load *keyspace.Load, sizes []int64, average int64, times float64) {
	for _, size := range sizes {
		if size == keyspace.UnknownSize {
			size = average
		}
		memory.Add(load, size, times)
	}
}

// openRooms takes a first reading of each server.
func (c *copier) openRooms() error {
	c.rooms, c.averages = map[string]*room{}, map[string]int64{}
	for addr := range c.servers {
		c.rooms[addr] = &room{fleet: c.fleet, addr: addr}
	}
	c.metered = time.Now()
	return onEach(c.reached(c.involved()), func(addr string) error {
		memory, err := c.readMemory(addr)
		c.mu.Lock()
		defer c.mu.Unlock()
		c.rooms[addr].memory, c.averages[addr] = memory, memory.AverageSize()
		return err
	})
}

// vetRooms is vetEvictions for the newest readings. No batch may be on its way.
func (c *copier) vetRooms() error {
	latest := c.progress.readings()
	for _, addr := range c.receivers {
		if err := c.rooms[addr].vetEvictions(latest[addr].Evictions); err != nil {
			return err
		}
	}
	return nil
}

// vetFull refuses a move to a server that is too full even to be marked.
func (c *copier) vetFull() error {
	for _, addr := range c.receivers {
		if memory := c.rooms[addr].memory; memory.Limit > 0 && memory.Used > memory.Limit-headroom(memory.Limit) && !memory.EvictsAny {
			return refuse("the keys do not fit: server %s holds %s already, and its limit is %s; %s", addr, inBytes(memory.Used), inBytes(memory.Limit), roomAdvice(false))
		}
	}
	return nil
}

// enter returns a fence that lets some keys pass only if their receiver has room.
func (c *copier) enter(r route, fence keyspace.Fence, keys [][]byte) (keyspace.Fence, *entry) {
	e := &entry{room: c.rooms[r.receiver], average: c.averages[r.giver], growth: c.growthOf(r), replaced: func() ([]int64, error) {
		return c.servers[r.receiver].Sizes(r.database, keys)
	}}
	fence.Admit = e.admit
	return fence, e
}
