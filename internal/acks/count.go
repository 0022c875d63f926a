package acks

import "ringproxy/internal/protocol"

// Count returns how many of the replicas in a primary's INFO have acknowledged an offset.
func Count(info protocol.Info, offset int64) int { return len(level(info.Replicas(), offset)) }
