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
//     `json:"-"`. An embedded struct is one field. One that has only unexported
//     fields is refused.
//   - A time.Time is Unix seconds: an integer, or with a fraction a float64, which
//     keeps microseconds. The zero time is nil.
//   - Any other type with MarshalText and UnmarshalText is its text.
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
	err := encode(msgpack.NewEncoder(&out), v, depth)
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
	case isTime(v.Type()):
		t, _ := reflect.TypeAssert[time.Time](v.Convert(timeType))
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
		return encodeScalar(e, v)
	}
}

// encodeScalar goes by the kind alone. The library would call a type's own
// methods, and write what Unmarshal cannot read.
func encodeScalar(e *msgpack.Encoder, v reflect.Value) error {
	switch kind := v.Kind(); {
	case v.CanInt():
		return e.EncodeInt(v.Int())
	case v.CanUint():
		return e.EncodeUint(v.Uint())
	case kind == reflect.Float32:
		return e.EncodeFloat32(float32(v.Float()))
	case kind == reflect.Float64:
		return e.EncodeFloat64(v.Float())
	case kind == reflect.Bool:
		return e.EncodeBool(v.Bool())
	case kind == reflect.String:
		return e.EncodeString(v.String())
	default:
		return fmt.Errorf("a %s cannot be stored", v.Type())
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

// isTime includes a type defined as time.Time, unless it has a text of its own.
func isTime(t reflect.Type) bool {
	return t == timeType || t.Kind() == reflect.Struct && t.ConvertibleTo(timeType) && !isText(t)
}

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
	hidden := false
	for field, value := range v.Fields() {
		switch {
		case field.Tag.Get("json") == "-":
		case field.IsExported(), field.Anonymous && value.Kind() == reflect.Struct && !isText(field.Type) && !isTime(field.Type):
			parts = append(parts, value)
		case field.Anonymous:
			return nil, fmt.Errorf("the embedded field %s is not exported; give it a name that is", field.Name)
		default:
			hidden = true
		}
	}
	if hidden && len(parts) == 0 {
		return nil, fmt.Errorf("a %s has no exported fields, so it would be lost; give it MarshalText and UnmarshalText, or tag it `json:\"-\"`", v.Type())
	}
	return parts, nil
}
