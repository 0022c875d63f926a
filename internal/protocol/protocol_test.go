package protocol

import (
	"bufio"
	"bytes"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
)

func reader(text string) *bufio.Reader { return bufio.NewReader(strings.NewReader(text)) }

// lines writes each | as a line ending.
func lines(text string) string { return strings.ReplaceAll(text, "|", "\r\n") }

func show(r Reply) string {
	switch r.Kind {
	case Integer:
		return fmt.Sprint(r.Int)
	case Array, Map, Push:
		var items []string
		for _, item := range r.Items {
			items = append(items, show(item))
		}
		return fmt.Sprintf("%c%v", r.Kind, items)
	}
	return fmt.Sprintf("%c%s", r.Kind, r.Text)
}

var replyCases = []struct{ in, want string }{
	{"+OK|", "+OK"},
	{":-7|", "-7"},
	{"$4|a|b|", "$a\r\nb"},
	{"$-1|", "_"},
	{"*-1|", "_"},
	{"*2|$1|0|*1|$0||", "*[$0 *[$]]"},
	{"%1|+a|:1|", "%[+a 1]"},
	{">2|$10|invalidate|_|", ">[$invalidate _]"},
	{"-ERR unknown command 'X', with args beginning with: 'a value'|", "-ERR unknown command 'X'"},
	{"$1|ab|", "a value is longer than announced"},
	{"$4000000000|x", "unexpected EOF"},
	{"$9223372036854775807|", "a reply announces a value of 9223372036854775807 bytes"},
	{"%9223372036854775807|", "EOF"},
	{strings.Repeat("*1|", 18), "a Redis reply is nested over 16 deep"},
	{"+" + strings.Repeat("x", 4096) + "|", "a reply has a line of over 4096 bytes"},
	{"ERROR|", `"ERROR" is not a Redis reply`},
	{"|", "an empty line is not a Redis reply"},
}

func TestReadReply(t *testing.T) {
	for _, tt := range replyCases {
		reply, err := ReadReply(reader(lines(tt.in)))
		got := show(reply)
		if err != nil {
			got = err.Error()
		}
		if got != tt.want {
			t.Errorf("%.40q: got %q, want %q", tt.in, got, tt.want)
		}
	}
}

func FuzzReply(f *testing.F) {
	for _, tt := range replyCases {
		f.Add([]byte(lines(tt.in)))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		if r, err := ParseReply(frame); err == nil && (!bytes.Contains(frame, r.Text) || len(r.Items) > len(frame)) {
			t.Errorf("%q gave %+v", frame, r)
		}
	})
}

// A command has the form of a reply, so whatever its arguments it must read back as it was.
func FuzzPipeline(f *testing.F) {
	f.Add("SET", []byte("a\r\n"), []byte{})
	f.Fuzz(func(t *testing.T, name string, key, value []byte) {
		var p, words Pipeline
		p.AddBytes(name, key, value)
		words.Add(name, string(key), string(value))
		p.Append(&words)
		in := reader(string(p.Bytes()))
		for range p.Len() {
			if r, err := ReadReply(in); err != nil || !slices.EqualFunc(r.Texts(), [][]byte{[]byte(name), key, value}, bytes.Equal) {
				t.Errorf("%q gave %+v, %v", p.Bytes(), r, err)
			}
		}
	})
}

var infoText = lines("# Replication|master_host:::1|master_repl_offset:12|" +
	"slave0:ip=::1,port=7001,state=online,offset=9,lag=0|slave1:ip=b.example,port=7002,state=wait_bgsave,offset=0,lag=0|" +
	"slave_priority:100||# Keyspace|db0:keys=3,expires=1,avg_ttl=5,subexpiry=0|db7:keys=0,expires=0|db12:keys=5000000000,expires=0|" +
	"db0_distrib_strings_sizes:2=1,4=2|")

func TestInfo(t *testing.T) {
	info := ParseInfo(infoText)
	if info.Get("master_host") != "::1" || info.Int("master_repl_offset") != 12 || info.Int("master_host") != 0 {
		t.Errorf("the fields are %v", info)
	}
	if got := info.Keys(); !maps.Equal(got, map[int]int64{0: 3, 12: 5e9}) {
		t.Errorf("the keys are %v", got)
	}
	if got := info.Replicas(); !slices.Equal(got, []Replica{{"[::1]:7001", 9}, {"b.example:7002", 0}}) {
		t.Errorf("the replicas are %v", got)
	}
}

func FuzzInfo(f *testing.F) {
	f.Add(infoText)
	f.Fuzz(func(t *testing.T, text string) {
		info := ParseInfo(text)
		for database, keys := range info.Keys() {
			if database < 0 || keys <= 0 || !strings.Contains(text, fmt.Sprint(keys)) {
				t.Errorf("database %d has %d keys", database, keys)
			}
		}
		if replicas := info.Replicas(); len(replicas) > strings.Count(text, "slave") {
			t.Errorf("the replicas are %v", replicas)
		}
	})
}

func TestMemcachedErrorsAreToldFromNonsense(t *testing.T) {
	for command, read := range map[string]func(*bufio.Reader) error{
		"stats": func(in *bufio.Reader) error { _, err := ReadStats(in); return err },
		"gets":  func(in *bufio.Reader) error { _, err := ReadItem(in); return err },
		"add":   func(in *bufio.Reader) error { _, err := ReadStored(in); return err },
	} {
		for reply, want := range map[string]bool{
			"ERROR|": true, "CLIENT_ERROR unauthenticated|": true, "SERVER_ERROR out of memory|": true,
			"-ERR unknown command|": false, "VALUE k 0 -1 1|": false, "VALUE k 0 1 1|x|VALUE k 0 1 1|": false, "STAT a 1|": false,
		} {
			err := read(reader(lines(reply)))
			if _, refused := errors.AsType[ErrorLine](err); err == nil || refused != want || IsErrorLine([]byte(lines(reply))) != want {
				t.Errorf("%s: %q gave %v", command, reply, err)
			}
		}
	}
}

func FuzzMemcached(f *testing.F) {
	for _, seed := range []string{"VA 1 t-1 f2 X|x|", "HD c7 s3|", "VALUE k 0 4 9|v1 7|END|", "STAT a b c|END|", "STORED|"} {
		f.Add(lines(seed))
	}
	f.Fuzz(func(t *testing.T, text string) {
		if r, err := ReadMeta(reader(text), nil); err == nil && !strings.Contains(text, string(r.Value)) {
			t.Errorf("meta reply %+v", r)
		}
		if item, err := ReadItem(reader(text)); err == nil && !strings.Contains(text, string(item.Value)) {
			t.Errorf("item %+v", item)
		}
		if stats, _ := ReadStats(reader(text)); len(stats) > strings.Count(text, "STAT ") {
			t.Errorf("statistics %v", stats)
		}
		if stored, _ := ReadStored(reader(text)); stored && !strings.HasPrefix(text, "STORED") {
			t.Error("stored with no word of success")
		}
	})
}
