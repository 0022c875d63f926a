// Package budget finds how much memory this process may use, and has Go's
// collector keep within that. The budget is the least of what its cgroups, its
// resource limits, the host and GOMEMLIMIT allow:
//
//	b := budget.Find()
//	b.Enforce(func() int { return bytesThatBuffersMayHold })
package budget

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"os"
	"runtime/debug"
	"slices"

	"github.com/KimMachineGun/automemlimit/memlimit"
)

// Budget is the memory that the process may use.
type Budget struct {
	// Bytes is 0 if no limit could be found.
	Bytes int
	// Source names the limit that is lowest.
	Source string
}

// GoLimit returns the part of the budget that Go's runtime may have. The rest is
// for the program's code, the kernel's socket buffers, and what is allocated
// while a collection is under way.
func (b Budget) GoLimit() int { return b.Bytes / 4 * 3 }

// Find returns the budget. It must come before Enforce. An error tells of limits
// that could not be read, and the budget then follows the others.
func Find() (Budget, error) {
	var found []Budget
	var problems []error
	for _, source := range append([]source{{"GOMEMLIMIT", fromEnvironment}, {"host", memlimit.FromSystem}}, systemSources...) {
		switch bytes, err := source.read(); {
		case errors.Is(err, memlimit.ErrNoLimit), errors.Is(err, memlimit.ErrNoCgroup), errors.Is(err, os.ErrNotExist):
		case err != nil:
			problems = append(problems, fmt.Errorf("%s: %w", source.name, err))
		default:
			found = append(found, Budget{int(min(max(bytes, least), math.MaxInt)), source.name})
		}
	}
	if len(found) == 0 {
		return Budget{Source: "none"}, errors.Join(problems...)
	}
	return slices.MinFunc(found, func(a, b Budget) int { return cmp.Compare(a.Bytes, b.Bytes) }), errors.Join(problems...)
}

// least is the smallest budget. Limits derived from less would refuse ordinary
// requests.
const least = 32 << 20

// source is one limit on memory. read returns memlimit.ErrNoLimit if it is not set.
type source struct {
	name string
	read func() (uint64, error)
}

func setByEnvironment() bool { return os.Getenv("GOMEMLIMIT") != "" }

// fromEnvironment returns the budget whose GoLimit is GOMEMLIMIT.
func fromEnvironment() (uint64, error) {
	limit := debug.SetMemoryLimit(-1) // which only reads it
	if !setByEnvironment() || limit == math.MaxInt64 {
		return 0, memlimit.ErrNoLimit
	}
	return uint64(limit) / 3 * 4, nil
}
