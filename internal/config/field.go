package config

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
)

// field ties a key of a file to a variable. Reading and exporting share one
// list of fields, so the two cannot drift apart.
type field struct {
	key  string
	read func(value)
	// show returns a scalar field's variable as read would accept it.
	show func() any
}

// scalar returns a field whose text goes through parse. An error of parse
// completes the sentence "KEY is TEXT; ".
func scalar[T any](key string, p *T, parse func(string) (T, error), format func(T) any) field {
	return field{
		key:  key,
		show: func() any { return format(*p) },
		read: func(v value) {
			text, ok := v.text()
			if !ok {
				return
			}
			if parsed, err := parse(strings.TrimSpace(text)); err != nil {
				v.fail("%s is %s; %v", key, quote(text), err)
			} else {
				*p = parsed
			}
		},
	}
}

func itself[T any](v T) any { return v }

// text returns a field that takes anything, and never shows it in a message.
func text(key string, p *string) field {
	return field{key: key, read: func(v value) { *p, _ = v.text() }, show: func() any { return *p }}
}

// nested returns a field for a list or a mapping.
func nested(key string, read func(value)) field { return field{key: key, read: read} }

func choice[T ~string](key string, p *T, choices ...string) field {
	return scalar(key, p, func(text string) (T, error) {
		if lower := strings.ToLower(text); slices.Contains(choices, lower) {
			return T(lower), nil
		}
		return "", errors.New(Suggest(text, choices))
	}, itself)
}

// toggle returns a field of two words, which stand for false and true.
func toggle(key string, p *bool, off, on string) field {
	return scalar(key, p, func(text string) (bool, error) {
		if !strings.EqualFold(text, off) && !strings.EqualFold(text, on) {
			return false, fmt.Errorf("use %s or %s", off, on)
		}
		return strings.EqualFold(text, on), nil
	}, func(set bool) any {
		if set {
			return on
		}
		return off
	})
}

func boolean(key string, p *bool) field { return toggle(key, p, "false", "true") }

func number(key string, p *int, least int) field {
	return scalar(key, p, func(text string) (int, error) {
		n, err := strconv.ParseInt(text, 10, 32)
		if err != nil || int(n) < least {
			return 0, fmt.Errorf("use a whole number from %d to %d, in digits only", least, math.MaxInt32)
		}
		return int(n), nil
	}, itself)
}

func duration(key string, p *time.Duration) field {
	return scalar(key, p, func(text string) (time.Duration, error) {
		d, err := time.ParseDuration(strings.ToLower(strings.ReplaceAll(text, " ", "")))
		if err != nil || d < 0 {
			return 0, errors.New("use a number and a unit, such as 400ms, 1.5s or 2m")
		}
		return d, nil
	}, func(d time.Duration) any { return d.String() })
}

func size(key string, p *int) field {
	return scalar(key, p, func(text string) (int, error) {
		// ParseBytes drops commas, so it would read 1,5GB as 15GB.
		n, err := humanize.ParseBytes(text)
		if err != nil || n == 0 || n > math.MaxInt || strings.Contains(text, ",") {
			return 0, errors.New("use a size above zero, such as 65536, 64KiB or 1.5GB")
		}
		return int(n), nil
	}, formatSize)
}

// formatSize uses the largest binary unit that loses nothing.
func formatSize(n int) any {
	var shown any = n
	for _, unit := range []string{"KiB", "MiB", "GiB", "TiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n /= 1024
		shown = strconv.Itoa(n) + unit
	}
	return shown
}

func parseMode(text string) (uint32, error) {
	mode, err := strconv.ParseUint(strings.TrimPrefix(text, "0o"), 8, 9)
	if err != nil {
		return 0, errors.New("use octal permissions, such as 0660")
	}
	return uint32(mode), nil
}

func formatMode(mode uint32) any { return fmt.Sprintf("%04o", mode) }
