package flow

import (
	"reflect"
	"unsafe"
)

// A Builder makes an output's row where its columns are known only at run time. It remembers its first
// error for [Builder.Emit] to return.
type Builder struct {
	rt     *Runtime
	output int32
	row    [][]byte
	err    error
}

// Builder begins a row for that output, with all columns NULL. The stream can be "" where there is only
// one output.
func (rt *Runtime) Builder(stream string) *Builder {
	b := &Builder{rt: rt}
	if b.output, b.err = rt.findOutput(stream); b.err == nil {
		b.row = make([][]byte, len(rt.outputs[b.output].columns))
	}
	return b
}

// Columns returns the names of the output's columns, in order.
func (b *Builder) Columns() []string {
	if b.row == nil {
		return nil
	}
	return b.rt.outputs[b.output].columnNames()
}

// Set sets a column to a value of any type that a struct's field could have, or to nil.
func (b *Builder) Set(column string, value any) *Builder {
	if b.err != nil {
		return b
	}
	var bound *binding[any]
	if bound, b.err = bind[any](&b.rt.outputs[b.output].shape, column); b.err == nil {
		bound.value = value
		b.err = b.rt.encodeFields(b.row, bound.fields, unsafe.Pointer(&bound.value))
	}
	return b
}

// SetStruct sets the columns that the struct has fields for.
func (b *Builder) SetStruct(row any) *Builder {
	if b.err != nil {
		return b
	}
	var parts []structField
	if parts, b.err = structFields(reflect.TypeOf(row)); b.err != nil {
		return b
	}
	source := addressOfCopy(row)
	for _, part := range parts {
		b.Set(part.column, reflect.NewAt(part.typ, unsafe.Add(source, part.offset)).Elem().Interface())
	}
	return b
}

// Emit sends the row as it is now. The builder can be changed and used again during the call.
func (b *Builder) Emit() error { return b.EmitWith(EmitOptions{}) }

// EmitWith is [Builder.Emit] with options.
func (b *Builder) EmitWith(options EmitOptions) error {
	if b.err != nil {
		return b.err
	}
	return b.rt.emit(b.output, b.row, &options)
}
