// Package logs stands between a proxy's log calls and their output. It limits
// how often one thing is said, without losing the last word on it, and keeps
// the latest lines as the events that the dashboard and proxyctl show:
//
//	handler := logs.Wrap(slog.NewTextHandler(os.Stderr, nil))
//	defer handler.Flush()
//	slog.New(handler).Warn("node is down", "pool", pool, "addr", addr)
//
// A line with an attribute "remedy" is also a problem in proxyctl status for
// the next minute. No caller may log a cached value or a secret.
package logs

import (
	"context"
	"log/slog"
	"slices"
)

// Handler is a slog.Handler. Debug lines pass through it untouched.
type Handler struct {
	next    slog.Handler
	attrs   []slog.Attr // those that next has been given
	limiter *limiter
	journal *journal
}

// Wrap returns a Handler that writes to next, or next itself if it is one.
func Wrap(next slog.Handler) *Handler {
	if h, ok := next.(*Handler); ok {
		return h
	}
	return &Handler{next: next, limiter: new(limiter), journal: new(journal)}
}

// Enabled is true from Info up, since events do not depend on the output's level.
func (h *Handler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.next.Enabled(ctx, level)
}

// WithAttrs returns a Handler with the same limits and events.
func (h *Handler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return &Handler{h.next.WithAttrs(attrs), slices.Concat(h.attrs, attrs), h.limiter, h.journal}
}

// WithGroup returns a Handler with the same limits and events. Events are flat.
func (h *Handler) WithGroup(name string) slog.Handler {
	return &Handler{h.next.WithGroup(name), h.attrs, h.limiter, h.journal}
}

// Handle writes a record now, or holds it back as a repeat.
func (h *Handler) Handle(ctx context.Context, r slog.Record) error {
	if r.Level < slog.LevelInfo {
		return h.next.Handle(ctx, r)
	}
	if l := (line{h, r}); h.limiter.admit(l) {
		return l.write(ctx)
	}
	return nil
}

// Flush writes what is being held back. Call it before the process exits.
func (h *Handler) Flush() { h.limiter.endPeriod() }

// Events returns the latest lines, oldest first.
func (h *Handler) Events() []Event { return h.journal.events() }

// line is a record with the handler that it came through.
type line struct {
	via *Handler
	slog.Record
}

func (l line) attrs() []slog.Attr { return slices.AppendSeq(slices.Clip(l.via.attrs), l.Attrs) }

func (l line) write(ctx context.Context) error {
	l.via.journal.add(l)
	if !l.via.next.Enabled(ctx, l.Level) {
		return nil
	}
	return l.via.next.Handle(ctx, l.Record)
}
