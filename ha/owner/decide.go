package owner

// standing is what is known of whether another cluster runs.
type standing int

const (
	undecided standing = iota
	alive
	dead
)

// verdict is what to do about the record found at a place.
type verdict int

const (
	// free: it is missing, or this cluster's, or one that it may overwrite.
	free verdict = iota
	// inherit: its cluster is dead and placed keys alike, so it may be replaced.
	inherit
	// wait: its cluster places keys alike, and it is too soon to say if it runs.
	wait
	// contested: it is left alone, and reported.
	contested
	// outdated: it is this cluster's, from a later placement than the leader has.
	outdated
)

// decide compares the record found with the one that the leader would write.
// It calls stands only if the answer matters.
func decide(found, mine *record, stands func() standing) verdict {
	if found == nil || found.among(mine.TookOver) {
		return free
	}
	alike := found.placesAll(mine)
	switch {
	case found.Cluster == mine.Cluster && found.Version > mine.Version && !alike:
		return outdated
	case found.Cluster == mine.Cluster:
		return free
	case !alike:
		return contested
	}
	switch stands() {
	case dead:
		return inherit
	case alive:
		return contested
	}
	return wait
}
