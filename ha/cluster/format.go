package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"
)

// format is the version of everything stored: the proxy's own file, Raft's
// entries and its snapshots.
const format = 1

var errNewerFormat = errors.New("it was written by a newer release of ringproxy; upgrade this proxy")

// envelope wraps a stored value.
type envelope struct {
	Format int             `json:"format"`
	CRC32  uint32          `json:"crc32"` // of the bytes of Data
	Data   json.RawMessage `json:"data"`
}

func seal(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	return json.Marshal(envelope{format, crc32.ChecksumIEEE(data), data})
}

func unseal(sealed []byte, v any) error {
	var e envelope
	switch err := json.Unmarshal(sealed, &e); {
	case err != nil:
		return err
	case e.Format > format:
		return fmt.Errorf("format %d: %w", e.Format, errNewerFormat)
	case e.Format != format || e.CRC32 != crc32.ChecksumIEEE(e.Data):
		return errors.New("its checksum does not match")
	}
	return json.Unmarshal(e.Data, v)
}
