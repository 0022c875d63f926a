package cli

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// ParseDuration is time.ParseDuration that also takes whole days, as in 7d, and
// whole seconds without a unit. It refuses a negative time.
func ParseDuration(text string) (time.Duration, error) {
	text = strings.ToLower(strings.ReplaceAll(text, " ", ""))
	digits, unit := strings.TrimSuffix(text, ".0"), time.Second
	if days, ok := strings.CutSuffix(text, "d"); ok {
		digits, unit = days, 24*time.Hour
	}
	if n, err := strconv.ParseInt(digits, 10, 64); err == nil && n >= 0 && n <= int64(math.MaxInt64/unit) {
		return time.Duration(n) * unit, nil
	}
	if d, err := time.ParseDuration(text); err == nil && d >= 0 {
		return d, nil
	}
	return 0, errors.New("use a time such as 30s, 90m, 72h or 7d")
}

// Duration is a flag that ParseDuration reads.
type Duration time.Duration

// Set implements pflag.Value.
func (d *Duration) Set(text string) error {
	parsed, err := ParseDuration(text)
	*d = Duration(parsed)
	return err
}

func (d *Duration) String() string {
	if *d == 0 {
		return "0"
	}
	return time.Duration(*d).String()
}

// Type implements pflag.Value.
func (*Duration) Type() string { return "duration" }
