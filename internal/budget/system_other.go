//go:build !linux

package budget

// systemSources is empty, so that the budget follows the host or GOMEMLIMIT.
var systemSources []source
