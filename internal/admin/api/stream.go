package api

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"time"
)

const (
	// streamTimeout bounds a whole stream, and streamSilence the wait for a line.
	streamTimeout = 7 * 24 * time.Hour
	streamSilence = 2 * time.Minute
)

// Line is one line of a response that comes in parts. The last has Done or Error.
type Line[T any] struct {
	Part  *T     `json:"part,omitempty"`
	Done  bool   `json:"done,omitempty"`
	Error *Error `json:"error,omitempty"`
}

// streamReader stands for a response that is read as it comes.
type streamReader func(body io.ReadCloser)

// stream passes each part of a response to visit. Once the response has begun,
// no other proxy is tried.
func stream[T any](ctx context.Context, c *Client, path string, request any, visit func(T) error) error {
	var failure error
	read := streamReader(func(body io.ReadCloser) { failure = readLines(body, visit) })
	if err := c.Call(ctx, streamTimeout, http.MethodPost, path, request, read); err != nil {
		return err
	}
	return failure
}

func readLines[T any](body io.ReadCloser, visit func(T) error) error {
	for lines := json.NewDecoder(body); ; {
		var line Line[T]
		silence := time.AfterFunc(streamSilence, func() { _ = body.Close() })
		err := lines.Decode(&line)
		silence.Stop()
		switch {
		case err != nil:
			return &Error{Unavailable, "the proxy's answer broke off: " + err.Error()}
		case line.Error != nil:
			return line.Error
		case line.Done:
			return nil
		case line.Part != nil:
			if err := visit(*line.Part); err != nil {
				return err
			}
		}
	}
}
