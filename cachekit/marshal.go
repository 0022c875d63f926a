package cachekit

import (
	"bytes"
	"encoding"
	"fmt"
	"reflect"
	"slices"
	"time"

	"github.com/vmihailenco/msgpack/v5"
)

// maxDepth bounds the nesting of a value, and so ends a cycle.
const maxDepth = 100

var errTooDeep = fmt.Errorf("the value nests more than %d deep", maxDepth)

// Marshal returns a value as MessagePack that uses no extension types:
//
//   - A struct is an array of its exported fields in order, without those tagged
//     `json:"-"`. An embedded struct is one field.
//   - A time.Time is Unix seconds: an integer, or with a fraction a float64, which
//     keeps microseconds. The zero time is nil.
//   - Any other encoding.TextMarshaler is its text.
//   - A map's entries are in the order of their encoded keys.
//
// New fields go at the end of a struct. Any other change needs a new
// Family.Version.
func Marshal(value any) ([]byte, error) {
	data, err := marshal(reflect.ValueOf(value), 0)
	if err != nil {
		return nil, fmt.Errorf("marshal %T: %w", value, err)
	}
	return data, nil
}

func marshal(v reflect.Value, depth int) ([]byte, error) {
	var out bytes.Buffer
	e := msgpack.NewEncoder(&out)
	e.UseCompactInts(true)
	err := encode(e, v, depth)
	return out.Bytes(), err
}

// encode walks the value itself, because the library can change how times are
// written only for the whole process.
func encode(e *msgpack.Encoder, v reflect.Value, depth int) error {
	if depth++; depth > maxDepth {
		return errTooDeep
	}
	switch kind := v.Kind(); {
	case kind == reflect.Invalid, (kind == reflect.Slice || kind == reflect.Map) && v.IsNil():
		return e.EncodeNil()
	case kind == reflect.Pointer, kind == reflect.Interface:
		return encode(e, v.Elem(), depth)
	case v.Type() == timeType:
		t, _ := reflect.TypeAssert[time.Time](v)
		return encodeTime(e, t)
	case isText(v.Type()):
		addressable := reflect.New(v.Type())
		addressable.Elem().Set(v)
		marshaler, _ := reflect.TypeAssert[encoding.TextMarshaler](addressable)
		text, err := marshaler.MarshalText()
		if err != nil {
			return err
		}
		return e.EncodeString(string(text))
	case isBytes(v.Type()):
		return e.EncodeBytes(v.Bytes())
	case kind == reflect.Struct, kind == reflect.Slice, kind == reflect.Array:
		parts, err := elements(v)
		if err == nil {
			err = e.EncodeArrayLen(len(parts))
		}
		for i := 0; i < len(parts) && err == nil; i++ {
			err = encode(e, parts[i], depth)
		}
		return err
	case kind == reflect.Map:
		return encodeMap(e, v, depth)
	default:
		return e.EncodeValue(v)
	}
}

func encodeTime(e *msgpack.Encoder, t time.Time) error {
	switch {
	case t.IsZero():
		return e.EncodeNil()
	case t.Nanosecond() < int(time.Microsecond):
		return e.EncodeInt(t.Unix())
	default:
		return e.EncodeFloat64(float64(t.UnixMicro()) / 1e6)
	}
}

func encodeMap(e *msgpack.Encoder, v reflect.Value, depth int) error {
	var entries [][]byte
	for key, value := range v.Seq2() {
		entry, err := marshal(key, depth)
		if err != nil {
			return err
		}
		rest, err := marshal(value, depth)
		if err != nil {
			return err
		}
		entries = append(entries, append(entry, rest...))
	}
	slices.SortFunc(entries, bytes.Compare)
	if err := e.EncodeMapLen(len(entries)); err != nil {
		return err
	}
	_, err := e.Writer().Write(slices.Concat(entries...))
	return err
}

var timeType = reflect.TypeFor[time.Time]()

func isBytes(t reflect.Type) bool {
	return t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8
}

// isText is false for a struct that only borrows the methods of a field that it
// embeds, which would lose its other fields.
func isText(t reflect.Type) bool {
	if t.Kind() == reflect.Struct {
		for field := range t.Fields() {
			if field.Anonymous && field.IsExported() {
				return false
			}
		}
	}
	p := reflect.PointerTo(t)
	return p.Implements(reflect.TypeFor[encoding.TextMarshaler]()) && p.Implements(reflect.TypeFor[encoding.TextUnmarshaler]())
}

// elements returns the parts of a struct, slice or array that are stored.
func elements(v reflect.Value) (parts []reflect.Value, err error) {
	if v.Kind() != reflect.Struct {
		for i := range v.Len() {
			parts = append(parts, v.Index(i))
		}
		return parts, nil
	}
	for field, value := range v.Fields() {
		switch {
		case field.Tag.Get("json") == "-":
		case field.IsExported(), field.Anonymous && value.Kind() == reflect.Struct && !isText(field.Type):
			parts = append(parts, value)
		case field.Anonymous:
			return nil, fmt.Errorf("the embedded field %s is not exported; give it a name that is", field.Name)
		}
	}
	return parts, nil
}
