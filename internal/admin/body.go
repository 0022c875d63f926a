package admin

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"sync"
	"time"

	"ringproxy/internal/admin/api"
	"ringproxy/router"
)

const (
	// Decoded, "{}," takes a hundred times its size and `"",` eight times, so
	// bytes alone do not bound a request.
	maxObjects = 1 << 16
	maxValues  = 1 << 20
	// Requests with more objects than this are decoded one at a time, since a list that grows takes several times its size.
	manyObjects = 1 << 12

	// Requests with bodies over smallBody share bodyBudget bytes, and wait up to
	// bodyWait for their share. leastShare allows for what decoding adds.
	smallBody  = 4 << 10
	bodyBudget = 2 * api.MaxBody
	leastShare = bodyBudget / 4
	bodyWait   = 20 * time.Second
)

// bodyRoom returns bodyBudget for a proxy with a memory budget. One body always fits.
func bodyRoom(memory int) int64 { return int64(max(router.Scaled(bodyBudget, memory), api.MaxBody)) }

var decodingMany sync.Mutex

var errBodyTooLarge = refuse(api.TooLarge, "the request is over %d MiB", api.MaxBody>>20)

// serveWithinBudget serves a request once there is room for its body.
func (s *Server) serveWithinBudget(w http.ResponseWriter, r *http.Request, serve func()) {
	size := r.ContentLength
	if size < 0 { // unknown
		size = api.MaxBody
	}
	if size > api.MaxBody {
		// A client that is still writing would not read the refusal.
		_, _ = io.CopyN(io.Discard, r.Body, api.MaxBody)
		respond(w, nil, errBodyTooLarge)
		return
	}
	if size > smallBody {
		ctx, cancel := context.WithTimeout(r.Context(), bodyWait)
		defer cancel()
		share := max(size, leastShare)
		if s.bodies.Acquire(ctx, share) != nil {
			respond(w, nil, refuse(api.Unavailable, "the proxy is busy with other large requests; try again"))
			return
		}
		defer s.bodies.Release(share)
	}
	r.Body = http.MaxBytesReader(w, r.Body, api.MaxBody)
	serve()
}

// body decodes a request. It refuses unknown fields, since ignoring a misspelt
// option would make some other change than the one that was meant.
func body[T any](r *http.Request) (request T, err error) {
	text, err := io.ReadAll(r.Body)
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return request, errBodyTooLarge
	} else if err == nil {
		if !withinBounds(text) {
			return request, refuse(api.TooLarge, "the request has over %d objects or %d values", maxObjects, maxValues)
		}
		if bytes.Count(text, []byte("{")) > manyObjects {
			decodingMany.Lock()
			defer decodingMany.Unlock()
		}
		err = decodeStrictly(text, &request)
	}
	if err != nil {
		return request, refuse(api.Invalid, "read the request: %v", err)
	}
	return request, nil
}

func withinBounds(text []byte) bool {
	return bytes.Count(text, []byte("{")) <= maxObjects && bytes.Count(text, []byte(",")) < maxValues
}

func decodeStrictly(text []byte, into any) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(into)
	if err == nil && decoder.More() {
		return errors.New("something follows the JSON value")
	}
	return err
}
