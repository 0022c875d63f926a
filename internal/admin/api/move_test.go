package api

import (
	"encoding/json"
	"testing"
)

func TestAnEarlierReleasesCountIsNotTakenForTheWholeLoss(t *testing.T) {
	for text, lossless := range map[string]bool{
		`{"outcome": "switched", "keys_lost": 0}`:                    false,
		`{"outcome": "switched", "keys_lost": 0, "accounted": true}`: true,
	} {
		var m Move
		if err := json.Unmarshal([]byte(text), &m); err != nil || m.Lossless() != lossless || (len(m.Losses) == 0) != lossless {
			t.Errorf("%s gives %+v, %v", text, m, err)
		}
	}
}
