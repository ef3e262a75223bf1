package flow

import (
	"errors"
	"fmt"
	"math"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
)

// The codecs of the common types, which do not allocate.

var (
	errNull    = errors.New("it is NULL, which needs a pointer or a sql.Null")
	errBadText = errors.New("text must be UTF-8, with no zero byte")
)

// For each wire type, the Go type that holds all its values.
var naturalTypes = map[oid]reflect.Type{
	pgtype.BoolOID:        reflect.TypeFor[bool](),
	pgtype.Int2OID:        reflect.TypeFor[int16](),
	pgtype.Int4OID:        reflect.TypeFor[int32](),
	pgtype.Int8OID:        reflect.TypeFor[int64](),
	pgtype.Float4OID:      reflect.TypeFor[float32](),
	pgtype.Float8OID:      reflect.TypeFor[float64](),
	pgtype.ByteaOID:       reflect.TypeFor[[]byte](),
	pgtype.TextOID:        reflect.TypeFor[string](),
	pgtype.DateOID:        timeType,
	pgtype.TimestampOID:   timeType,
	pgtype.TimestamptzOID: timeType,
}

var integerCodecs = map[reflect.Kind]func(size uintptr) codec{
	reflect.Int: integerCodec[int], reflect.Uint: integerCodec[uint],
	reflect.Int8: integerCodec[int8], reflect.Uint8: integerCodec[uint8],
	reflect.Int16: integerCodec[int16], reflect.Uint16: integerCodec[uint16],
	reflect.Int32: integerCodec[int32], reflect.Uint32: integerCodec[uint32],
	reflect.Int64: integerCodec[int64], reflect.Uint64: integerCodec[uint64],
}

func scalarCodec(wire oid, t reflect.Type) (codec, bool) {
	switch kind := t.Kind(); wire {
	case pgtype.Int2OID, pgtype.Int4OID, pgtype.Int8OID:
		if newCodec, ok := integerCodecs[kind]; ok {
			return newCodec(naturalTypes[wire].Size()), true
		}
	case pgtype.Float4OID, pgtype.Float8OID:
		if kind == reflect.Float32 {
			return floatCodec[float32](wire), true
		}
		return floatCodec[float64](wire), kind == reflect.Float64
	case pgtype.BoolOID:
		return boolCodec, kind == reflect.Bool
	case pgtype.TextOID:
		return stringCodec, kind == reflect.String
	case pgtype.ByteaOID:
		return bytesCodec, kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	case pgtype.TimestamptzOID:
		return timestamptzCodec, t == timeType
	case pgtype.TimestampOID:
		return timestampCodec, t == timeType
	case pgtype.DateOID:
		return dateCodec, t == timeType
	}
	return codec{}, false
}

type integer interface {
	int | int8 | int16 | int32 | int64 | uint | uint8 | uint16 | uint32 | uint64
}

func integerCodec[T integer](size uintptr) codec {
	return codec{
		decode: func(value []byte, target unsafe.Pointer) error {
			var n int64
			switch len(value) {
			case 8:
				n = int64(be.Uint64(value))
			case 4:
				n = int64(int32(be.Uint32(value)))
			case 2:
				n = int64(int16(be.Uint16(value)))
			default:
				return errNull
			}
			if int64(T(n)) != n || (T(n) < 0) != (n < 0) {
				return fmt.Errorf("%d is out of range for %T", n, T(0))
			}
			*(*T)(target) = T(n)
			return nil
		},
		encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
			value := *(*T)(source)
			switch n := int64(value); {
			case (value < 0) != (n < 0):
			case size == 8:
				return be.AppendUint64(buf, uint64(n)), nil
			case size == 4 && n == int64(int32(n)):
				return be.AppendUint32(buf, uint32(n)), nil
			case size == 2 && n == int64(int16(n)):
				return be.AppendUint16(buf, uint16(n)), nil
			}
			return nil, fmt.Errorf("%d is out of range", value)
		},
		exact: true,
	}
}

// notNullCodec is for conversions that cannot fail.
func notNullCodec[T any](decode func([]byte) T, encode func([]byte, T) []byte) codec {
	return codec{
		decode: func(value []byte, target unsafe.Pointer) error {
			if value == nil {
				return errNull
			}
			*(*T)(target) = decode(value)
			return nil
		},
		encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
			return encode(buf, *(*T)(source)), nil
		},
		exact: true,
	}
}

func floatCodec[T float32 | float64](wire oid) codec {
	if wire == pgtype.Float4OID {
		return notNullCodec(
			func(value []byte) T { return T(math.Float32frombits(be.Uint32(value))) },
			func(buf []byte, f T) []byte { return be.AppendUint32(buf, math.Float32bits(float32(f))) })
	}
	c := notNullCodec(
		func(value []byte) T { return T(math.Float64frombits(be.Uint64(value))) },
		func(buf []byte, f T) []byte { return be.AppendUint64(buf, math.Float64bits(float64(f))) })
	c.exact = unsafe.Sizeof(T(0)) == 8
	return c
}

var boolCodec = notNullCodec(
	func(value []byte) bool { return value[0] != 0 },
	func(buf []byte, b bool) []byte {
		if b {
			return append(buf, 1)
		}
		return append(buf, 0)
	})

func decodeTime(value []byte) time.Time { return timestamp(be.Uint64(value)).time() }

func encodeTime(buf []byte, t time.Time) []byte { return be.AppendUint64(buf, uint64(timestampOf(t))) }

var timestamptzCodec = notNullCodec(decodeTime, encodeTime)

var timestampCodec = notNullCodec(decodeTime,
	func(buf []byte, t time.Time) []byte { return encodeTime(buf, wallClock(t)) })

var dateCodec = notNullCodec(
	func(value []byte) time.Time { return timeOfDate(int32(be.Uint32(value))) },
	func(buf []byte, t time.Time) []byte { return be.AppendUint32(buf, uint32(dateOf(t))) })

// decodeString need not copy, as a value's bytes never change.
func decodeString(value []byte) string { return unsafe.String(unsafe.SliceData(value), len(value)) }

// checkText finds at the item what would otherwise fail its whole batch in the server.
func checkText(s string) error {
	if !utf8.ValidString(s) || strings.IndexByte(s, 0) >= 0 {
		return errBadText
	}
	return nil
}

var stringCodec = codec{
	decode: notNullCodec(decodeString, nil).decode,
	encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
		return append(buf, *(*string)(source)...), checkText(*(*string)(source))
	},
	exact: true,
}

var bytesCodec = codec{
	decode: func(value []byte, target unsafe.Pointer) error {
		if value != nil {
			*(*[]byte)(target) = append([]byte{}, value...)
		}
		return nil
	},
	encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
		if *(*[]byte)(source) == nil {
			return nil, nil
		}
		return append(buf, *(*[]byte)(source)...), nil
	},
	exact: true,
}
