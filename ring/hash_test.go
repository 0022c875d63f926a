package ring

import "testing"

func TestHashValues(t *testing.T) {
	want := map[hashID][2]uint32{
		hashMD5: {0x2D48D08B, 0x621CCE47}, hashCRC32a: {0x743D4D51, 0x806DD3D3},
		hashCRC32: {0x0000743D, 0x0000006D}, hashCRC16: {0x97C0F23E, 0x28330514},
		hashFNV132: {0x16931312, 0xC399D668}, hashFNV1a32: {0xC5C819C4, 0x21F45476},
		hashFNV164: {0xE731AB72, 0xE820D8A8}, hashFNV1a64: {0xD92AA344, 0x25474616},
		hashOneAtATime: {0xCFDD81F3, 0x824EC0B7}, hashHsieh: {0x76BB02A4, 0x52241112},
		hashMurmur: {0xB9576DC6, 0xA4A65401}, hashJenkins: {0x309C0865, 0xF4343EC5},
	}
	for h, sums := range want {
		for i, key := range []string{"info_v1_1000_1001", "café:键"} {
			if got := h.sum([]byte(key)); got != sums[i] {
				t.Errorf("%s(%q) = %#x, want %#x", hashNames[h], key, got, sums[i])
			}
		}
	}
}
