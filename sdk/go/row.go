package flow

import "unsafe"

// A Row is a message's columns, or a key's. Read it with [Decode] or [Get], during the handler's call.
type Row struct {
	set   *rowSet
	index int32
}

// A rowSet is the batch's rows of one shape.
type rowSet struct {
	shape
	rt   *Runtime
	data []*column
}

// Columns returns the columns' names, in order.
func (r Row) Columns() []string { return r.set.columnNames() }

// Decode returns the row as a struct.
func Decode[T any](row Row) (T, error) { return Get[T](row, wholeRow) }

// Get returns one column of the row. Get[any] gives nil for NULL; a bool, int16, int32, int64, float32,
// float64, []byte or [time.Time] for those types; and a string for all others.
func Get[T any](row Row, column string) (T, error) {
	var zero T
	set := row.set
	b, err := bind[T](&set.shape, column)
	if err != nil {
		return zero, err
	}
	for i := range b.fields {
		set.data[b.fields[i].place].wanted = true
	}
	b.value = zero
	for i := range b.fields {
		f := &b.fields[i]
		if err := f.decode(set.rt.value(set.data[f.place], row.index), unsafe.Pointer(&b.value)); err != nil {
			return zero, err
		}
	}
	return b.value, nil
}
