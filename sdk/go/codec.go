package flow

import (
	"database/sql"
	"database/sql/driver"
	"fmt"
	"reflect"
	"strings"
	"time"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
)

// A codec converts between one column and one Go type. It takes pointers with no type, as an interface
// or a reflect.Value would cost an allocation for each value.
type codec struct {
	// decode is given a target that is zero.
	decode func(value []byte, target unsafe.Pointer) error
	// encode appends to buf, which is not nil, or returns nil for NULL.
	encode func(buf []byte, source unsafe.Pointer) ([]byte, error)
	// exact says that encode gives back the very bytes that were decoded.
	exact bool
}

var (
	timeType    = reflect.TypeFor[time.Time]()
	scannerType = reflect.TypeFor[sql.Scanner]()
	valuerType  = reflect.TypeFor[driver.Valuer]()
)

func newCodec(types *pgtype.Map, c *columnLayout, t reflect.Type) (codec, error) {
	switch {
	case t.Kind() == reflect.Pointer:
		inner, err := newCodec(types, c, t.Elem())
		return pointerCodec(inner, t.Elem()), err
	case isSQLNull(t):
		inner, err := newCodec(types, c, t.Field(0).Type)
		return sqlNullCodec(inner, t.Field(1).Offset), err
	case t.Kind() == reflect.Interface && t.NumMethod() == 0:
		return anyCodec(types, c), nil
	case reflect.PointerTo(t).Implements(scannerType) || reflect.PointerTo(t).Implements(valuerType):
		return pgxCodec(types, c, t), nil
	}

	wire, _ := c.wireType()
	if scalar, ok := scalarCodec(wire, t); ok {
		return scalar, nil
	}
	// Of what pgx could convert, these would lose something or fail on some values.
	isText := c.OID == pgtype.TextOID || c.OID == pgtype.VarcharOID || c.OID == pgtype.BPCharOID
	isScalar := t.Kind() <= reflect.Complex128 || t == timeType
	if wire != pgtype.TextOID && (t.Kind() != reflect.Struct || isScalar) || isText && isScalar {
		return codec{}, errorOf(ErrMismatch, "%s cannot hold column %q of type %s", t, c.Name, c.Type)
	}
	return pgxCodec(types, c, t), nil
}

// isSQLNull is true of sql.Null, sql.NullString and so on.
func isSQLNull(t reflect.Type) bool {
	return t.PkgPath() == "database/sql" && strings.HasPrefix(t.Name(), "Null")
}

func pointerCodec(inner codec, element reflect.Type) codec {
	return codec{
		decode: func(value []byte, target unsafe.Pointer) error {
			if value == nil {
				return nil
			}
			*(*unsafe.Pointer)(target) = reflect.New(element).UnsafePointer()
			return inner.decode(value, *(*unsafe.Pointer)(target))
		},
		encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
			if *(*unsafe.Pointer)(source) == nil {
				return nil, nil
			}
			return inner.encode(buf, *(*unsafe.Pointer)(source))
		},
		exact: inner.exact,
	}
}

func sqlNullCodec(inner codec, validOffset uintptr) codec {
	return codec{
		decode: func(value []byte, target unsafe.Pointer) error {
			if value == nil {
				return nil
			}
			*(*bool)(unsafe.Add(target, validOffset)) = true
			return inner.decode(value, target)
		},
		encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
			if !*(*bool)(unsafe.Add(source, validOffset)) {
				return nil, nil
			}
			return inner.encode(buf, source)
		},
		exact: inner.exact,
	}
}

// anyCodec decodes to a type that loses nothing, and encodes whatever fits.
func anyCodec(types *pgtype.Map, c *columnLayout) codec {
	wire, _ := c.wireType()
	natural := naturalTypes[wire]
	scalar, _ := scalarCodec(wire, natural)
	codecs := map[reflect.Type]codec{natural: scalar}

	return codec{
		decode: func(value []byte, target unsafe.Pointer) error {
			if value == nil {
				return nil
			}
			decoded := reflect.New(natural)
			err := scalar.decode(value, decoded.UnsafePointer())
			*(*any)(target) = decoded.Elem().Interface()
			return err
		},
		encode: func(buf []byte, source unsafe.Pointer) (_ []byte, err error) {
			value := *(*any)(source)
			if value == nil {
				return nil, nil
			}
			t := reflect.TypeOf(value)
			inner, ok := codecs[t]
			if !ok {
				if inner, err = newCodec(types, c, t); err != nil {
					return nil, err
				}
				codecs[t] = inner
			}
			return inner.encode(buf, addressOfCopy(value))
		},
		exact: true,
	}
}

func addressOfCopy(value any) unsafe.Pointer {
	pointer := reflect.New(reflect.TypeOf(value))
	pointer.Elem().Set(reflect.ValueOf(value))
	return pointer.UnsafePointer()
}

func pgxCodec(types *pgtype.Map, c *columnLayout, t reflect.Type) codec {
	typeID, format := uint32(c.OID), int16(pgtype.BinaryFormatCode)
	if wire, _ := c.wireType(); wire == pgtype.TextOID {
		format = pgtype.TextFormatCode
	}
	if _, known := types.TypeForOID(typeID); !known {
		typeID = pgtype.TextOID
		if strings.HasSuffix(c.Type, "[]") {
			typeID = pgtype.TextArrayOID
		}
	}
	plan := types.PlanScan(typeID, format, reflect.New(t).Interface())
	valuerIsPointer := !t.Implements(valuerType) && reflect.PointerTo(t).Implements(valuerType)

	return codec{
		decode: func(value []byte, target unsafe.Pointer) error {
			// A scanner may keep the bytes, and the handler then change them.
			if value != nil {
				value = append([]byte{}, value...)
			}
			return plan.Scan(value, reflect.NewAt(t, target).Interface())
		},
		encode: func(buf []byte, source unsafe.Pointer) ([]byte, error) {
			value := reflect.NewAt(t, source)
			if !valuerIsPointer {
				value = value.Elem()
			}
			buf, err := types.Encode(typeID, format, value.Interface(), buf)
			if err != nil {
				return nil, fmt.Errorf("cannot store %s as %s: %w", t, c.Type, err)
			}
			return buf, nil
		},
	}
}
