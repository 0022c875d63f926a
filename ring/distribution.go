package ring

// Distribution is a way to share keys among nodes.
type Distribution string

// The distributions.
const (
	// VirtualNodes is consistent hashing in which a node's points depend on
	// its own name and weight alone, so a change moves no key between the
	// nodes that it leaves untouched.
	VirtualNodes Distribution = "ring"
	// Modulo places keys as Twemproxy's "modula" does. So do several clients, whose
	// lists it follows if the nodes are named "1", "2" and so on: gomemcache with the
	// hash "crc32a", php-memcached with "one_at_a_time", python-memcached with
	// "cmemcache" and spymemcached with "java".
	Modulo Distribution = "modulo"
	// Ketama places keys as Twemproxy's "ketama" does.
	Ketama Distribution = "ketama"
	// Slots hashes keys as Redis Cluster does, and looks the slot up in a table.
	Slots Distribution = "slots"
	// Random picks any node on every lookup, whatever the key and the weights.
	Random Distribution = "random"
	// Dalli places keys as that Ruby client does, if nodes are named "HOST:PORT".
	Dalli Distribution = "dalli"
	// Rendezvous places keys as pymemcache's HashClient does, if nodes are named
	// "HOST:PORT". A lookup hashes the key once for each node.
	Rendezvous Distribution = "rendezvous"
	// Libmemcached places keys as that library's unweighted "consistent" distribution
	// does, if nodes are named "HOST:PORT", or "HOST" on port 11211.
	Libmemcached Distribution = "libmemcached"
	// Codis hashes keys into 1,024 slots as Codis does, and looks the slot up in a table.
	Codis Distribution = "codis"
)

// Distributions returns the names that Config.Distribution accepts.
func Distributions() []string { return append(KeyedDistributions(), string(Random)) }

// KeyedDistributions returns those of Distributions under which a key has one owner.
func KeyedDistributions() []string {
	return []string{
		string(VirtualNodes), string(Modulo), string(Ketama), string(Slots),
		string(Dalli), string(Rendezvous), string(Libmemcached), string(Codis),
	}
}

// DefaultHash returns the hash that a distribution uses unless told otherwise.
func DefaultHash(d Distribution) string {
	switch d {
	case Ketama, Modulo, Random:
		return hashNames[hashFNV1a64]
	case Slots:
		return hashNames[hashCRC16]
	case Dalli, Codis:
		return hashNames[hashCRC32a]
	case Rendezvous:
		return hashNames[hashMurmur3]
	case Libmemcached:
		return hashNames[hashOneAtATime]
	default:
		return hashNames[hashXX]
	}
}

// Hashes returns the names of the hashes that the distribution can use.
func (d Distribution) Hashes() []string {
	switch d {
	case Slots, Codis, Dalli, Libmemcached:
		return []string{DefaultHash(d)}
	case Rendezvous:
		return []string{hashNames[hashMurmur3], hashNames[hashMurmur3Bytes]}
	default:
		return Hashes()
	}
}

// Weighted reports whether the distribution accepts a weight above 1.
func (d Distribution) Weighted() bool { return d != Rendezvous && d != Libmemcached }
