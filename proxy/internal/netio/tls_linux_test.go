package netio_test

import (
	"bytes"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hkdf"
	"crypto/sha256"
	"crypto/tls"
	"encoding/binary"
	"encoding/hex"
	"net"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"testing"

	"ringproxy/integration/testbed"
)

// rekeyer writes a client's TLS 1.3 records, since crypto/tls never starts a key update.
type rekeyer struct {
	t        *testing.T
	secret   []byte
	sequence uint64
}

func (r *rig) establishRekeyer() (*tls.Conn, *end, *rekeyer) {
	var keyLog bytes.Buffer
	r.client.KeyLogWriter = &keyLog
	client, e := r.establish()
	if client.ConnectionState().CipherSuite != tls.TLS_AES_128_GCM_SHA256 {
		r.t.Skip("this processor has no AES instructions, so crypto/tls chose another cipher")
	}
	secret, err := hex.DecodeString(regexp.MustCompile(`CLIENT_TRAFFIC_SECRET_0 \w+ (\w+)`).FindStringSubmatch(keyLog.String())[1])
	must(r.t, err)
	return client, e, &rekeyer{t: r.t, secret: secret}
}

func (k *rekeyer) expand(label string, size byte) []byte {
	info := append([]byte{0, size, byte(len("tls13 " + label))}, "tls13 "+label+"\x00"...)
	key, err := hkdf.Expand(sha256.New, k.secret, string(info), int(size))
	must(k.t, err)
	return key
}

// record takes the content, followed by the byte of its type.
func (k *rekeyer) record(content string) []byte {
	block, err := aes.NewCipher(k.expand("key", 16))
	must(k.t, err)
	gcm, err := cipher.NewGCM(block)
	must(k.t, err)
	nonce := k.expand("iv", 12)
	binary.BigEndian.PutUint64(nonce[4:], binary.BigEndian.Uint64(nonce[4:])^k.sequence)
	k.sequence++
	header := []byte{23, 3, 3, 0, byte(len(content) + gcm.Overhead())}
	return append(header, gcm.Seal(nil, nonce, []byte(content), header)...)
}

// update asks for new keys, in a message that spans two records, and then sends text.
func (k *rekeyer) update(text string) []byte {
	records := append(k.record("\x18\x00\x16"), k.record("\x00\x01\x01\x16")...)
	k.secret, k.sequence = k.expand("traffic upd", 32), 0
	return append(records, k.record(text+"\x17")...)
}

func TestTLSFollowsKeyUpdatesThatArriveByteByByte(t *testing.T) {
	r := newRig(t, false)
	client, e, keys := r.establishRekeyer()
	e.echoes = true
	for _, text := range []string{"one", "two"} {
		for _, b := range keys.update(text) {
			before := e.calls
			_, err := client.NetConn().Write([]byte{b})
			must(t, err)
			r.until("a read", func() bool { return e.calls > before })
		}
		r.beside("the echo", func() error { return expect(client, []byte(text)) })
	}
}

func TestTLSBoundsItsAnswersToKeyUpdates(t *testing.T) {
	r := newRig(t, false)
	must(t, r.ln.Close())
	var err error
	r.ln, err = net.Listen("unix", filepath.Join(t.TempDir(), "s")) // Its buffers fill sooner than TCP's.
	must(t, err)
	client, e, keys := r.establishRekeyer()
	for sent := 1; sent < 50_000 && e.readErr == nil; sent++ {
		_, err := client.NetConn().Write(keys.update("x"))
		must(t, err)
		r.until("a read", func() bool { return len(e.got) == sent || e.readErr != nil })
	}
	if e.readErr == nil || !strings.Contains(e.readErr.Error(), "key updates") {
		t.Errorf("a client that reads no answers ended in %v", e.readErr)
	}
}

func TestTLSAllocatesNothingBeyondCryptoTLS(t *testing.T) {
	r := newRig(t, false)
	client, e := r.establish()
	e.echoes = true
	message := make([]byte, 100)
	allocations := testing.AllocsPerRun(200, func() {
		_, _ = client.Write(message)
		for before := e.gone; e.gone == before; r.loop.Dispatch() {
			r.loop.Wait(testbed.Patience)
		}
		_, _ = client.Read(message)
	})
	// On each side, crypto/tls allocates a small reader whenever it needs input.
	// Under the race detector, sync.Pool also drops some of what it is given.
	if allocations > 2 && !testbed.Race() {
		t.Errorf("a round trip makes %v allocations", allocations)
	}
}

func TestAnIdleTLSSocketHoldsNoGoroutineAndLittleMemory(t *testing.T) {
	const clients, mostBytes = 100, 10 << 10
	r := newRig(t, false)
	goroutines := runtime.NumGoroutine()
	var ends []*end
	for range clients {
		client, e := r.establish()
		_, err := client.Write([]byte("request"))
		must(t, err)
		r.until("the request", func() bool { return len(e.got) > 0 })
		*e = end{socket: e.socket}
		ends = append(ends, e)
	}
	r.until("the handshakes' goroutines to end", func() bool { return runtime.NumGoroutine() <= goroutines })
	heap := func() int {
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // The second empties every sync.Pool.
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	with := heap()
	for _, e := range ends {
		e.socket.Close()
		e.socket = nil
	}
	each := (with - heap()) / clients
	if t.Logf("an idle socket holds %d bytes", each); each < 1 || each > mostBytes {
		t.Errorf("want at most %d", mostBytes)
	}
}
