package warm

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"
	"unicode/utf8"
)

// read words a file's entries, and any error, one a line.
func read(text string) string {
	var lines []string
	note := func(text string) { lines = append(lines, "note: "+text) }
	err := File(strings.NewReader(text), "", note)(context.Background(), func(e Entry) error {
		if e.Failure != "" {
			lines = append(lines, fmt.Sprintf("line %d: %s", e.Line, e.Failure))
		} else {
			lines = append(lines, fmt.Sprintf("%s=%s ttl %d flags %d", e.Key, e.Value, e.TTL, e.Flags))
		}
		return nil
	})
	if err != nil {
		lines = append(lines, "error: "+err.Error())
	}
	return strings.Join(lines, "\n")
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	const want = "a={\"n\":1} ttl 60000 flags 0\n7=é ttl 0 flags 3"
	for _, text := range []string{
		`{"key": "a", "value": {"n": 1}, "ttl": 60}` + "\n" + `{"key": 7, "value": "\u00e9", "ttl": null, "flags": 3}`,
		"\uFEFF\r\n" + `{"Key": "a", "VALUE": "{\"n\":1}", "ttl": "1m"}` + "\r\n\r\n" + `{"key": "7", "value_base64": "w6k=", "flags": "3"}` + "\r\n",
		"key,value,ttl,flags\na,\"{\"\"n\"\":1}\",60,\n7,é,,3",
		"\uFEFF\r\nFlags;KEY;Value;TTL;\r\n;a;\"{\"\"n\"\":1}\";60.0;\r\n;;;;\r\n3;7;é\r\n",
		"key, value, ttl, flags\na, \"{\"\"n\"\":1}\", 1m\n7, é, 0, 3\n",
		"key\tvalue\tvalue_base64\tttl\tflags\na\t\teyJuIjoxfQ==\t60\n7\té\t\t\t3\n",
	} {
		if got := read(text); got != want {
			t.Errorf("%q gives\n%s", text, got)
		}
	}
}

func TestFilesAsDatabasesExportThem(t *testing.T) {
	const ignored = `note: ignored the field "Updated"; those that count are key, value, value_base64, ttl, flags` + "\n"
	for text, want := range map[string]string{
		"key,value,ttl\na,1,-1":             "a=1 ttl 0 flags 0",
		"key,Updated,value\na,\xe9,1\nb,,2": ignored + "a=1 ttl 0 flags 0\nb=2 ttl 0 flags 0",
		`{"key": "a", "value": 1, "Updated": 1}` + "\n" + `{"key": "b", "value": 2, "Updated": 2}`: ignored + "a=1 ttl 0 flags 0\nb=2 ttl 0 flags 0",
		"\nkey,value,ttl\n\na,\"\",\"\"\nb,,5":                                                     "a= ttl 0 flags 0\nline 5: the value is missing",
		"key, value\n\"a\nb\", \"\"\nc,  ":                                                         "a\nb= ttl 0 flags 0\nline 4: the value is missing",
	} {
		if got := read(text); got != want {
			t.Errorf("%q gives\n%s", text, got)
		}
	}
}

func TestAValueArrivesByteForByteOrIsRefused(t *testing.T) {
	const stored, next = " ttl 0 flags 0", "\nb=2 ttl 0 flags 0"
	for text, want := range map[string]string{
		"key,value\n\n\"a\r\nb\",\"1\r\n\r\n\"\"2\n3\r\r\n\r\"\nb,2\n": "a\r\nb=1\r\n\r\n\"2\n3\r\r\n\r" + stored + next,
		"key,value\r\na,\"1\n2\"\r\nb,2\r\n":                           "a=1\n2" + stored + next,
		"key,value\r\r\na,1\r\r\nb,2\r\r\n":                            "a=1" + stored + next,
		"key,value_base64\r\na,\"QUJD\r\nREVG\"\r\n":                   "a=ABCDEF" + stored,
		"key,value\r\na,\"1\r\n2\"\r\nb,2\r\n":                         "line 2: " + unsureLineBreak + next,
		"key,value\r\na,\"1\r\n2\"":                                    "line 2: " + unsureLineBreak,
		"key,value\na,C:\\\\dir\\n\n":                                  "a=C:\\\\dir\\n" + stored,
		"key,value\na,\\N\nb,2":                                        "line 2: " + unsureNull + next,
		"key,value\na,\"\\N\"":                                         "a=\\N" + stored,
		"key\tvalue\na\t\\N\nb\t2":                                     "line 2: " + unsureEscape + next,
		"key\tvalue\na\tC:\\\\dir\\\\\nb\t2":                           "line 2: " + unsureEscape + next,
		"key\tvalue\na\\tb\t1\nb\t2":                                   "line 2: " + unsureEscape + next,
		"key\tvalue\tttl\na\t1\\\t2\nb\t2":                             "line 2: " + unsureEscape + next,
		"key\tvalue\tttl\na\t1\\\n2\t60\n":                             "error: line 2: " + unsureEscape,
		"key\tvalue\na\tNULL\nb\t2":                                    "line 2: " + unsureNull + next,
		"key\tvalue\na\t\"1\"\nb\t2":                                   "line 2: " + unsureQuotes + next,
		"key\tvalue\na\t\"1\nc\t3\"\nb\t2":                             "line 2: " + unsureQuotes + next,
		"\"key\"\t\"value\"\n\"a\"\t\"1\"":                             "a=1" + stored,
		"key\tvalue\na\t\"C:\\dir \"\"1\"\"\"":                         "a=C:\\dir \"1\"" + stored,
		"key|value|ttl\na|1\n2|60\nb|2|":                               "line 2: " + unsureRow + "\nline 3: " + unsureRow + next,
		"key|value\na|1\n\nmore\nb|2":                                  "line 2: " + unsurePart + "\nline 4: " + unsureRow + next,
		"key\tvalue\na\t1\nmore\nb\t2":                                 "line 2: " + unsurePart + "\nline 3: the value is missing" + next,
		"key|value\na|1\n\"more":                                       "line 2: " + unsurePart + "\nline 3: " + unsureQuotes,
		"key|value\r\na|1\r\n\r\n|\r\nb|2|\r\n":                        "a=1" + stored + next,
		"key\tvalue\tttl\na\t1\nmore\t600\nb\t2\t":                     "line 2: " + unsurePart + "\nline 3: " + unsurePart + next,
		"value|key\n1\nmore|a\n2|b":                                    "line 2: " + unsureRow + "\nline 3: " + unsurePart + next,
		"key|value\na|\"1\"\nb|2":                                      "line 2: " + unsureQuotes + next,
		"key|value\na|\"1\nc|3\"\nb|2":                                 "line 2: " + unsureQuotes + next,
		"key|value\n---|-----\na|1\nb|2\n(2 rows)\n":                   "a=1" + stored + next,
		"key,value\na,1\n\uFEFFkey,value\nb,2":                         "a=1" + stored + "\nline 3: the header is repeated" + next,
		`{"key": "a", "value": "\ud83d"}`:                              "line 1: " + halfCharacter,
		`{"key": "a", "value": "\ud83d\ude00\uFFFD\\ud83d"}`:           "a=😀\uFFFD\\ud83d" + stored,
	} {
		if got := read(text); got != want {
			t.Errorf("%q gives %q, want %q", text, got, want)
		}
	}
}

func TestAUnixTimeMayHaveAFraction(t *testing.T) {
	for text, want := range map[string]int64{"1798775607.913480": 1798775607913, "1798775607.5": 1798775607500, "1798775607913.48": 1798775607913} {
		var e Entry
		if failure := e.setTTL(text); failure != "" || e.TTL != want || e.Since.Unix() != 0 {
			t.Errorf("%s gives %+v and %q", text, e, failure)
		}
	}
}

func TestAUnixTimeIsADeadline(t *testing.T) {
	deadline := time.Now().Add(time.Hour)
	var entries []Entry
	for _, ttl := range []int64{deadline.Unix(), deadline.UnixMilli(), time.Now().Unix() - 1} {
		entries = append(entries, entry(map[string]string{"key": "a", "value": "1", "ttl": fmt.Sprint(ttl)}))
	}
	var r run
	_, items := r.unexpired(entries)
	if len(items) != 2 || r.Absent != 1 || r.Expired != 1 {
		t.Fatalf("got %+v and %d expired; want two items and one expired", items, r.Expired)
	}
	for _, item := range items {
		if left := time.Duration(item.TTL) * time.Millisecond; left.Round(10*time.Minute) != time.Hour {
			t.Errorf("the value lives for %v, want an hour", left)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"":                                   "error: the file is empty",
		`[{"key": "a"}]`:                     "error: the file is a JSON array",
		"\na,1\nb,2\n":                       "error: line 2: the header lacks a column; the first line must name them",
		"key,value,tll\n":                    `error: line 1: the header has the unknown column "tll"; did you mean "ttl"?`,
		"key,value,ttl\na,1,99999999999\n":   "line 2: the ttl is not",
		"key,value\ra,1\r":                   "error: the lines end in a carriage return alone",
		"key,ttl\n":                          "error: line 1: the header lacks a column",
		"\nkey,value\na,1,2\nb,2":            "line 3: a cell is under no column",
		"key,value\na,\"1\nb,2\n":            "error: line 2: a quote is not closed",
		"key,value\na,1\"\nb,2\n":            "line 2: a quote is misplaced",
		"key,value\na,\xe9\n":                "line 2: the text is not UTF-8",
		"key,value\na ,1\n":                  "line 2: the key has a space at one end",
		"key,value\na,\n":                    "line 2: the value is missing",
		"key,value\na\n":                     "line 2: the value is missing",
		"key,value,ttl\na,1,-2\n":            "line 2: the ttl is not",
		"key,value,ttl\na,1,1.500\n":         "line 2: the ttl is not",
		`{"key": "a", "value": null}`:        "line 1: the value is missing",
		`{"key": "a", "value": 1, "tll": 5}`: `line 1: unknown field "tll"`,
		"{\n" + `"key": "a"}`:                "line 1: the line is not one whole JSON object",
		strings.Repeat("x", longestRecord+1): "error: line 1: a record is over the limit",
	} {
		if got := read(text); !strings.HasPrefix(got, want) {
			t.Errorf("%.50q gives %s; want %s", text, got, want)
		}
	}
}

func FuzzQuotedValue(f *testing.F) {
	f.Add("a\r\n\"b\"\r\r\n\n\r")
	f.Fuzz(func(t *testing.T, value string) {
		got := read("key,value\na,\"" + strings.ReplaceAll(value, `"`, `""`) + "\"\n")
		if utf8.ValidString(value) && got != "a="+value+" ttl 0 flags 0" {
			t.Errorf("%q gives %q", value, got)
		}
	})
}

func FuzzFile(f *testing.F) {
	f.Add("key,value,ttl\na,\"b\",1\n")
	f.Add("key\tvalue\r\n\"a\r\n\"\t\\N\\\r\n")
	f.Add(`{"key": "a", "value": [1], "flags": 2}`)
	f.Fuzz(func(t *testing.T, text string) {
		_ = File(strings.NewReader(text), "", func(string) {})(context.Background(), func(e Entry) error {
			if e.Line < 1 || e.TTL < 0 || e.Failure == "" && len(e.Key) == 0 {
				t.Errorf("got %+v", e)
			}
			return nil
		})
	})
}
