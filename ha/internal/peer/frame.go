package peer

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"io"
)

// A frame is its length in four bytes, high first, and that much JSON.
const (
	headerSize   = 4
	maxGreeting  = 4 << 10
	maxFrameSize = 256 << 20
)

// request and response are the frames of a call. A connection carries one call
// at a time, and the caller hangs up to cancel it.
type request struct {
	Method string          `json:"method"`
	Body   json.RawMessage `json:"body"`
}

type response struct {
	Body  json.RawMessage `json:"body,omitempty"`
	Error *string         `json:"error,omitempty"`
}

func encodeFrame(v any) ([]byte, error) {
	buffer := bytes.NewBuffer(make([]byte, headerSize, 256))
	if err := json.NewEncoder(buffer).Encode(v); err != nil {
		return nil, err
	}
	frame := buffer.Bytes()
	size := len(frame) - headerSize
	if size > maxFrameSize {
		return nil, tooLarge(size, maxFrameSize)
	}
	binary.BigEndian.PutUint32(frame, uint32(size))
	return frame, nil
}

func writeFrame(w io.Writer, v any) error {
	frame, err := encodeFrame(v)
	if err == nil {
		_, err = w.Write(frame)
	}
	return err
}

// readFrame reads nothing past the frame, and holds only the bytes that came.
func readFrame(r io.Reader, limit int, v any) error {
	var header [headerSize]byte
	if _, err := io.ReadFull(r, header[:]); err != nil {
		return err
	}
	size := int(binary.BigEndian.Uint32(header[:]))
	if size > limit {
		return tooLarge(size, limit)
	}
	var body bytes.Buffer
	if _, err := io.CopyN(&body, r, int64(size)); err != nil {
		return err
	}
	return json.Unmarshal(body.Bytes(), v)
}

func tooLarge(size, limit int) error {
	return fmt.Errorf("a message of %d bytes is over the limit of %d between proxies", size, limit)
}
