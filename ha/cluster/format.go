package cluster

import (
	"encoding/json"
	"errors"
	"fmt"
	"hash/crc32"

	"ringproxy/router"
)

// firstFormat is the format of a topology that names none.
const firstFormat router.Format = 1

var errNewerFormat = errors.New("it was written by a newer release of ringproxy; upgrade this proxy")

// envelope wraps everything stored: the proxy's own file, Raft's entries and
// its snapshots. Its format is that of the state inside, so a release reads
// exactly those whose every field it would keep.
type envelope struct {
	Format router.Format   `json:"format"`
	CRC32  uint32          `json:"crc32"` // of the bytes of Data
	Data   json.RawMessage `json:"data"`
}

func seal(format router.Format, v any) ([]byte, error) {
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
	case e.Format > router.NewestFormat:
		return fmt.Errorf("format %d: %w", e.Format, errNewerFormat)
	case e.Format < firstFormat || e.CRC32 != crc32.ChecksumIEEE(e.Data):
		return errors.New("its checksum does not match")
	}
	return json.Unmarshal(e.Data, v)
}
