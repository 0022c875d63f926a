//go:build movehooks

package move

import (
	"context"
	"os"
	"path/filepath"
	"strconv"
	"time"
)

// hooksVariable names a directory through which a test steers moves. Only a
// build with the tag movehooks reads it.
const hooksVariable = "RINGPROXY_MOVE_HOOKS"

func hookFile(name string) (path string, exists bool) {
	dir := os.Getenv(hooksVariable)
	if dir == "" {
		return "", false
	}
	path = filepath.Join(dir, name)
	_, err := os.Stat(path)
	return path, err == nil
}

// pauseAt waits for as long as the file pause-STEP exists, after it has written
// the process id to at-STEP.
func pauseAt(ctx context.Context, step Step) {
	for announced := false; ctx.Err() == nil; time.Sleep(2 * time.Millisecond) {
		if _, paused := hookFile("pause-" + string(step)); !paused {
			return
		}
		if !announced {
			path, _ := hookFile("at-" + string(step))
			announced = os.WriteFile(path, []byte(strconv.Itoa(os.Getpid())), 0o600) == nil
		}
	}
}

// catchesUp is false while the file no-catch-up exists.
func catchesUp() bool {
	_, disabled := hookFile("no-catch-up")
	return !disabled
}
