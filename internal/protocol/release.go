package protocol

import (
	"fmt"
	"regexp"
	"strconv"
)

// Release is a version of memcached. A later one is greater.
type Release int

// The first releases of memcached with something that ringproxy depends on.
const (
	// SinceGat has the text commands gat and gats.
	SinceGat Release = 1_005_003
	// SinceDumpEnd ends a metadump with END, and gives each item's size.
	SinceDumpEnd Release = 1_005_004
	// SinceLogin takes passwords in the text protocol, with -Y.
	SinceLogin Release = 1_005_015
	// SinceMetaGet has mg, md and me as they are now, for keys that a line can hold.
	SinceMetaGet Release = 1_006_000
	// SinceHashWalk lists its keys without missing those that are in use.
	SinceHashWalk Release = 1_006_009
	// SinceMetaSet has ms as it is now, and keys in base64.
	SinceMetaSet Release = 1_006_010
	// SinceMetaDeleteCAS heeds the flag C of md. Before, it never matches.
	SinceMetaDeleteCAS Release = 1_006_013
	// SinceChosenCAS has the meta flag E, which sets an item's CAS value.
	SinceChosenCAS Release = 1_006_027
)

// UsualRelease is assumed of a server whose version is not memcached's, such as
// another proxy.
const UsualRelease Release = 1_006_018

var releasePattern = regexp.MustCompile(`^1\.(\d{1,3})\.(\d{1,3})`)

// ParseRelease reads a version such as "1.5.22 Ubuntu".
func ParseRelease(version string) Release {
	parts := releasePattern.FindStringSubmatch(version)
	if parts == nil {
		return UsualRelease
	}
	minor, _ := strconv.Atoi(parts[1])
	patch, _ := strconv.Atoi(parts[2])
	return Release(1_000_000 + 1000*minor + patch)
}

func (r Release) String() string {
	return fmt.Sprintf("%d.%d.%d", r/1_000_000, r/1000%1000, r%1000)
}
