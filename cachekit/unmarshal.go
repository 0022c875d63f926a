package cachekit

import (
	"bytes"
	"encoding"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"time"

	"github.com/vmihailenco/msgpack/v5"
	"github.com/vmihailenco/msgpack/v5/msgpcode"
)

// Unmarshal reads what Marshal wrote into the value that into points to. Fields
// that the data lacks are zero, and those beyond the struct's are skipped, so
// code on either side of an added field can share values. Times come back in UTC.
// In an interface, a struct comes back as []any and a map as map[any]any.
func Unmarshal(data []byte, into any) error {
	v := reflect.ValueOf(into)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("unmarshal into %T: it must be a pointer, and not nil", into)
	}
	in := bytes.NewReader(data)
	v.Elem().SetZero()
	err := decoder{msgpack.NewDecoder(in), in}.value(v.Elem(), 0)
	if err == nil && in.Len() > 0 {
		err = errors.New("something follows the value")
	}
	if err != nil {
		return fmt.Errorf("unmarshal into %T: %w", into, err)
	}
	return nil
}

type decoder struct {
	*msgpack.Decoder
	in *bytes.Reader
}

// value reads into v, which is zero.
func (d decoder) value(v reflect.Value, depth int) error {
	if depth++; depth > maxDepth {
		return errTooDeep
	}
	code, err := d.PeekCode()
	switch kind := v.Kind(); {
	case err != nil:
		return io.ErrUnexpectedEOF
	case msgpcode.IsExt(code):
		return errors.New("the data has a MessagePack extension type")
	case code == msgpcode.Nil:
		return d.DecodeNil()
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return d.value(v.Elem(), depth)
	case kind == reflect.Interface && v.NumMethod() == 0:
		return d.anything(v, code, depth)
	case isTime(v.Type()):
		return d.time(v, code)
	case isText(v.Type()), isBytes(v.Type()), kind == reflect.String:
		return d.text(v)
	case kind == reflect.Struct, kind == reflect.Slice, kind == reflect.Array:
		return d.array(v, depth)
	case kind == reflect.Map:
		return d.entries(v, depth)
	case v.CanInt(), v.CanUint():
		return d.integer(v, code)
	case kind == reflect.Interface:
		return fmt.Errorf("cannot tell which type the %s was", v.Type())
	case v.CanFloat():
		x, err := d.DecodeFloat64()
		v.SetFloat(x)
		return err
	case kind == reflect.Bool:
		on, err := d.DecodeBool()
		v.SetBool(on)
		return err
	default:
		return fmt.Errorf("a %s cannot be stored", v.Type())
	}
}

// length refuses a count that the rest of the data cannot hold.
func (d decoder) length(n int, err error) (int, error) {
	if err == nil && (n < 0 || n > d.in.Len()) {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

func (d decoder) anything(v reflect.Value, code byte, depth int) error {
	var sample any
	switch {
	case msgpcode.IsFixedArray(code), code == msgpcode.Array16, code == msgpcode.Array32:
		sample = []any{}
	case msgpcode.IsFixedMap(code), code == msgpcode.Map16, code == msgpcode.Map32:
		sample = map[any]any{}
	case msgpcode.IsString(code):
		sample = ""
	case msgpcode.IsBin(code):
		sample = []byte{}
	case code == msgpcode.True, code == msgpcode.False:
		sample = false
	case code == msgpcode.Float, code == msgpcode.Double:
		sample = 0.0
	case code == msgpcode.Uint64:
		sample = uint64(0)
	default:
		sample = int64(0)
	}
	concrete := reflect.New(reflect.TypeOf(sample)).Elem()
	err := d.value(concrete, depth-1)
	v.Set(concrete)
	return err
}

func (d decoder) time(v reflect.Value, code byte) error {
	if code != msgpcode.Float && code != msgpcode.Double {
		seconds, err := d.DecodeInt64()
		v.Set(reflect.ValueOf(time.Unix(seconds, 0).UTC()).Convert(v.Type()))
		return err
	}
	seconds, err := d.DecodeFloat64()
	v.Set(reflect.ValueOf(time.UnixMicro(int64(math.Round(seconds * 1e6))).UTC()).Convert(v.Type()))
	return err
}

func (d decoder) text(v reflect.Value) error {
	n, err := d.length(d.DecodeBytesLen())
	if err != nil {
		return err
	}
	text := make([]byte, n)
	switch err := d.ReadFull(text); {
	case err != nil:
		return err
	case isText(v.Type()):
		unmarshaler, _ := reflect.TypeAssert[encoding.TextUnmarshaler](v.Addr())
		return unmarshaler.UnmarshalText(text)
	case v.Kind() == reflect.String:
		v.SetString(string(text))
	default:
		v.SetBytes(text)
	}
	return nil
}

func (d decoder) integer(v reflect.Value, code byte) error {
	n, err := d.DecodeInt64()
	huge := n < 0 && code == msgpcode.Uint64
	switch {
	case err != nil:
		return err
	case v.CanInt() && !huge && !v.OverflowInt(n):
		v.SetInt(n)
	case v.CanUint() && (n >= 0 || huge) && !v.OverflowUint(uint64(n)):
		v.SetUint(uint64(n))
	default:
		return fmt.Errorf("a number does not fit its %s", v.Type())
	}
	return nil
}

func (d decoder) array(v reflect.Value, depth int) error {
	n, err := d.length(d.DecodeArrayLen())
	if err != nil {
		return err
	}
	if v.Kind() == reflect.Slice {
		v.Set(reflect.MakeSlice(v.Type(), 0, 0))
	}
	parts, err := elements(v)
	for i := 0; i < n && err == nil; i++ {
		switch {
		case v.Kind() == reflect.Slice: // it grows only as the data bears its length out
			v.Grow(1)
			v.SetLen(i + 1)
			err = d.value(v.Index(i), depth)
		case i < len(parts):
			err = d.value(parts[i], depth)
		default:
			err = d.value(reflect.ValueOf(new(any)).Elem(), depth)
		}
	}
	return err
}

func (d decoder) entries(v reflect.Value, depth int) error {
	n, err := d.length(d.DecodeMapLen())
	if err != nil {
		return err
	}
	v.Set(reflect.MakeMap(v.Type()))
	for range n {
		key, value := reflect.New(v.Type().Key()).Elem(), reflect.New(v.Type().Elem()).Elem()
		if err := d.value(key, depth); err != nil {
			return err
		} else if !key.Comparable() {
			return errors.New("a map's key is an array or a map")
		}
		if err := d.value(value, depth); err != nil {
			return err
		}
		v.SetMapIndex(key, value)
	}
	return nil
}
