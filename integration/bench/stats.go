package main

import (
	"cmp"
	"slices"
)

// quantile returns the value that has the share q below it.
func quantile[V cmp.Ordered](values []V, q float64) V {
	values = slices.Sorted(slices.Values(values))
	return values[min(int(q*float64(len(values))), len(values)-1)]
}

func median[V cmp.Ordered](values []V) V { return quantile(values, 0.5) }

// verdict is the word printed beside a target.
func verdict(met bool) string {
	if met {
		return "met"
	}
	return "MISSED"
}
