package flow

import (
	"cmp"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"unicode"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
)

// A structField is a part of a Go value that stands for the named column.
type structField struct {
	column string
	typ    reflect.Type
	offset uintptr
}

func structFields(t reflect.Type) ([]structField, error) {
	if t == nil || t.Kind() != reflect.Struct || t == timeType {
		return nil, errorOf(ErrMismatch, "a row must be a struct, not %v", t)
	}
	var fields []structField
	for i := range t.NumField() {
		f := t.Field(i)
		switch tag := f.Tag.Get("flow"); {
		case tag == "-":
		case f.Anonymous && tag == "":
			embedded, err := structFields(f.Type)
			if err != nil {
				return nil, fmt.Errorf("embedded in %s: %w", t, err)
			}
			for _, e := range embedded {
				fields = append(fields, structField{e.column, e.typ, f.Offset + e.offset})
			}
		case f.IsExported():
			fields = append(fields, structField{cmp.Or(tag, snakeCase(f.Name)), f.Type, f.Offset})
		case tag != "":
			return nil, errorOf(ErrMismatch, "field %s of %s has a tag, and is not exported", f.Name, t)
		}
	}
	return fields, nil
}

// snakeCase makes user_id of UserID, and url_count of URLCount.
func snakeCase(name string) string {
	var snake strings.Builder
	letters := []rune(name)
	for i, letter := range letters {
		startsWord := i > 0 && unicode.IsUpper(letter) && letters[i-1] != '_' &&
			(!unicode.IsUpper(letters[i-1]) || i+1 < len(letters) && unicode.IsLower(letters[i+1]))
		if startsWord {
			snake.WriteByte('_')
		}
		snake.WriteRune(unicode.ToLower(letter))
	}
	return snake.String()
}

// A shape is the columns of a stream, the key or the state.
type shape struct {
	what     string // for errors
	columns  []columnLayout
	types    *pgtype.Map
	bindings []any // each a *binding[T]
}

func (s *shape) columnNames() []string {
	names := make([]string, len(s.columns))
	for i, c := range s.columns {
		names[i] = c.Name
	}
	return names
}

// A field is a structField that has found its column.
type field struct {
	structField
	place int
	codec codec
}

func (f *field) decode(value []byte, target unsafe.Pointer) error {
	if err := f.codec.decode(value, unsafe.Add(target, f.offset)); err != nil {
		return fmt.Errorf("reading column %q: %w", f.column, err)
	}
	return nil
}

// encode gives bytes that last until the next use of scratch.
func (f *field) encode(scratch *[]byte, source unsafe.Pointer) ([]byte, error) {
	if *scratch == nil {
		*scratch = []byte{}
	}
	value, err := f.codec.encode((*scratch)[:0], unsafe.Add(source, f.offset))
	if err != nil {
		return nil, fmt.Errorf("writing column %q: %w", f.column, err)
	}
	if cap(value) > cap(*scratch) {
		*scratch = value
	}
	return value, nil
}

// wholeRow, in place of a column's name, asks for a struct's fields.
const wholeRow = "\x00"

func (s *shape) fieldsOf(t reflect.Type, column string) ([]field, error) {
	parts := []structField{{column: column, typ: t}}
	if column == wholeRow {
		var err error
		if parts, err = structFields(t); err != nil {
			return nil, err
		}
	}

	fields := make([]field, len(parts))
	for i, part := range parts {
		place := slices.IndexFunc(s.columns, func(c columnLayout) bool { return c.Name == part.column })
		if place < 0 {
			return nil, errorOf(ErrUnknownColumn, "%s has no column %q for %s, only: %s",
				s.what, part.column, t, strings.Join(s.columnNames(), ", "))
		}
		if slices.ContainsFunc(fields[:i], func(f field) bool { return f.place == place }) {
			return nil, errorOf(ErrMismatch, "%s has two fields for column %q", t, part.column)
		}
		codec, err := newCodec(s.types, &s.columns[place], part.typ)
		if err != nil {
			return nil, fmt.Errorf("%s does not fit %s: %w", t, s.what, err)
		}
		fields[i] = field{part, place, codec}
	}
	return fields, nil
}

// A binding ties T to a shape, or to one of its columns.
type binding[T any] struct {
	column string
	fields []field
	// Codecs work on this, as a pointer to the caller's variable would move that to the heap.
	value T
	// For the state: each key's copy, and where the call that last opened it has listed it.
	states []T
	opened []int32
}

func bind[T any](s *shape, column string) (*binding[T], error) {
	for _, candidate := range s.bindings {
		if b, ok := candidate.(*binding[T]); ok && b.column == column {
			return b, nil
		}
	}
	fields, err := s.fieldsOf(reflect.TypeFor[T](), column)
	if err != nil {
		return nil, err
	}
	b := &binding[T]{column: strings.Clone(column), fields: fields}
	s.bindings = append(s.bindings, b)
	return b, nil
}
