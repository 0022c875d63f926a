package adopt

import (
	"cmp"
	"net"
	"slices"
	"strings"

	"ringproxy/ring"
	"ringproxy/router"
)

// method is a placement without its nodes.
type method struct {
	distribution ring.Distribution
	hash, tag    string
	// origin names what is known to place keys so.
	origin string
	// rare methods are tried only if no other fits.
	rare bool
}

// clientMethods are those of client libraries, which have no hash tags.
var clientMethods = []method{
	{distribution: ring.Dalli, hash: "crc32a", origin: "Dalli"},
	{distribution: ring.Rendezvous, hash: "murmur3", origin: "pymemcache"},
	{distribution: ring.Rendezvous, hash: "murmur3_bytes", origin: "pymemcache with keys given as bytes"},
	{distribution: ring.Modulo, hash: "java", origin: "spymemcached"},
	{distribution: ring.Modulo, hash: "one_at_a_time", origin: "php-memcached"},
	{distribution: ring.Libmemcached, hash: "one_at_a_time", origin: "php-memcached with DISTRIBUTION_CONSISTENT"},
	{distribution: ring.Ketama, hash: "md5", origin: "a libketama-compatible client"},
	{distribution: ring.Modulo, hash: "crc32a", origin: "gomemcache"},
	{distribution: ring.Modulo, hash: "cmemcache", origin: "python-memcached"},
}

// rareTags are tried where the sample has keys with such a tag.
var rareTags = []string{"$$", "::", "[]", "()", "<>", "||", "##", "@@"}

// methods returns all that agree with what is Known. Of two that fit equally well, the earlier is chosen.
func (s *search) methods() (methods []method) {
	tags := []string{"", "{}"}
	for _, tag := range rareTags {
		if slices.ContainsFunc(s.glance, func(k placedKey) bool { return len(ring.Tag(k.key, tag)) < len(k.key) }) {
			tags = append(tags, tag)
		}
	}
	if s.Known.HashTag != nil {
		tags = []string{*s.Known.HashTag}
	}
	var proxies []method
	for _, tag := range tags {
		for _, hash := range ring.TwemproxyHashes() {
			proxies = append(proxies, method{ring.Ketama, hash, tag, "Twemproxy", false}, method{ring.Modulo, hash, tag, "Twemproxy", false})
		}
	}
	if i := slices.Index(tags, s.Pool.HashTag); i > 0 { // our own default for the protocol
		tags[0], tags[i] = tags[i], tags[0]
	}
	for _, tag := range tags {
		for _, d := range []ring.Distribution{ring.VirtualNodes, ring.Ketama, ring.Modulo, ring.Dalli, ring.Rendezvous, ring.Libmemcached} {
			for _, hash := range d.Hashes() {
				proxies = append(proxies, method{d, hash, tag, "ringproxy", d != ring.VirtualNodes || hash != ring.DefaultHash(d)})
			}
		}
	}
	all := slices.Concat(clientMethods, proxies)
	if s.Pool.Protocol == router.Redis {
		all = slices.Concat(proxies, clientMethods)
	}
	all = append(all, method{ring.Codis, "crc32a", "{}", "Codis", false}, method{ring.Slots, "crc16", "{}", "Redis Cluster's slots", false})
	for _, m := range all {
		i := slices.IndexFunc(methods, func(o method) bool { return o.distribution == m.distribution && o.hash == m.hash && o.tag == m.tag })
		switch {
		case !s.Known.allows(m):
		case i < 0:
			methods = append(methods, m)
		case methods[i].rare:
			methods[i] = m
		case !m.rare:
			methods[i].origin += " or " + m.origin
		}
	}
	return methods
}

func (k Known) allows(m method) bool {
	return cmp.Or(k.Distribution, m.distribution) == m.distribution && cmp.Or(k.Hash, m.hash) == m.hash &&
		(k.HashTag == nil || *k.HashTag == m.tag) && (k.VNodes == 0 || m.distribution == ring.VirtualNodes)
}

// spellings returns each way in which a client that was given these servers may name them all.
func spellings(servers []server) (lists [][]string) {
	for way := range len(spell(servers[0])) {
		names := make([]string, len(servers))
		for i, s := range servers {
			names[i] = spell(s)[way]
		}
		if !slices.ContainsFunc(lists, func(other []string) bool { return slices.Equal(other, names) }) {
			lists = append(lists, names)
		}
	}
	return lists
}

// mixedSpellings returns the further lists in which one server's host is written in another way than the others'.
func mixedSpellings(servers []server) (lists [][]string) {
	// These ways of spell differ only in the host, with the port and without.
	alike, plain := [][]int{{1, 3, 5}, {2, 4, 6}}, spellings(servers)
	for _, ways := range alike {
		for _, usual := range ways {
			for _, odd := range ways {
				for i := range servers {
					var names []string
					for _, s := range servers {
						names = append(names, spell(s)[usual])
					}
					names[i] = spell(servers[i])[odd]
					if !slices.ContainsFunc(slices.Concat(plain, lists), func(other []string) bool { return slices.Equal(other, names) }) {
						lists = append(lists, names)
					}
				}
			}
		}
	}
	return lists
}

// spell returns a server's name in each way, of which there are as many for every server.
func spell(s server) []string {
	const ways, memcachedPort = 10, "11211"
	name := cmp.Or(s.Name, s.Addr)
	names := slices.Repeat([]string{name}, ways)
	if strings.HasPrefix(name, "/") { // Twemproxy and libmemcached give a socket an empty port and port 0
		names[1], names[2] = name+":", name+":0"
		return names
	}
	host, port, err := net.SplitHostPort(name)
	if err != nil {
		return names
	}
	ip, local := cmp.Or(s.ip, host), host
	if net.ParseIP(host).IsLoopback() {
		local = "localhost"
	}
	names = names[:1]
	for _, host := range []string{host, ip, local} {
		// Clients leave the brackets off IPv6, and Twemproxy and libmemcached the usual port.
		names = append(names, host+":"+port, strings.TrimSuffix(host+":"+port, ":"+memcachedPort))
	}
	// Java prints an address that it was given by name with both.
	return append(names, net.JoinHostPort(ip, port), host+"/"+net.JoinHostPort(ip, port), local+"/"+net.JoinHostPort(ip, port))
}
