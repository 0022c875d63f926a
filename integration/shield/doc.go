// Package shield tests what keeps load off a database, on the built programs and
// real servers: the fill guard, the near cache, TTL jitter, and the proxyctl
// commands that work on a pool's data.
package shield
