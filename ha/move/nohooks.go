//go:build !movehooks

package move

import "context"

// pauseAt and catchesUp let tests steer a move in a build with the tag
// movehooks: see hooks.go.
func pauseAt(context.Context, Step) {}

func catchesUp() bool { return true }
