package memcached

import "testing"

func FuzzRepliesThatAreCounted(f *testing.F) {
	for _, reply := range []string{
		"VALUE a 0 1\r\nx\r\nVALUE b 0 3 77\r\nxyz\r\nEND\r\n", "VALUE a 0 9\r\nx", "SERVER_ERROR out of memory storing object\r\n", "ERROR\r\n",
	} {
		f.Add([]byte(reply))
	}
	keys := [][]byte{[]byte("a"), []byte("b")}
	f.Fuzz(func(t *testing.T, reply []byte) {
		if place, size := new(codec).LargestValue(reply, keys); place >= len(keys) || size > len(reply) {
			t.Errorf("%q has a value of %d bytes at %d", reply, size, place)
		}
		if word, cause := new(codec).ReadError(reply, false); word != nil && cause == "" {
			t.Errorf("%q is an error with no cause", reply)
		}
	})
}
