package flow

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"time"
	"unsafe"
)

// EmitOptions are the less common choices for an emitted row.
type EmitOptions struct {
	// EventTime is the row's event time. Zero means the least of its parents'.
	EventTime time.Time
	// Parents are the items that the row comes from. None means all those of the call.
	Parents []Item
	// Undistributed sends the row nowhere. In a source's handler it still moves the watermark.
	Undistributed bool
	// IDSuffix tells the row from its parents' other rows in its message ID.
	IDSuffix IDSuffix
}

// An IDSuffix ends a message ID. The zero value is the row's number among its parents' rows; the others
// give IDs that do not depend on the order of emitting.
type IDSuffix struct {
	isHash, isUsers bool
	text            string
}

// PayloadHashSuffix returns the suffix that is a 128-bit hash of the row's values.
func PayloadHashSuffix() IDSuffix { return IDSuffix{isHash: true} }

// UserSuffix returns the suffix that is that text, which must not be empty.
func UserSuffix(text string) IDSuffix { return IDSuffix{isUsers: true, text: text} }

// Emit sends a struct to an output. Columns that it lacks are NULL. The stream can be "" where there
// is only one output.
func Emit[T any](rt *Runtime, stream string, row T) error {
	return EmitWith(rt, stream, row, EmitOptions{})
}

// EmitWith is [Emit] with options.
func EmitWith[T any](rt *Runtime, stream string, row T, options EmitOptions) error {
	place, err := rt.findOutput(stream)
	if err != nil {
		return err
	}
	o := &rt.outputs[place]
	b, err := bind[T](&o.shape, wholeRow)
	if err != nil {
		return err
	}
	b.value = row
	o.next = zeroed(o.next, len(o.columns))
	if err := rt.encodeFields(o.next, b.fields, unsafe.Pointer(&b.value)); err != nil {
		return err
	}
	return rt.emit(place, o.next, &options)
}

type output struct {
	shape
	name   string
	rows   int
	values [][]byte // row after row
	given  []bool   // for each column, whether any row has a value
	next   [][]byte // kept for its memory
}

func (o *output) reset() {
	o.rows, o.values = 0, o.values[:0]
	clear(o.given)
}

func (o *output) row(i int) [][]byte { return o.values[i*len(o.columns):][:len(o.columns)] }

type emittedRow struct {
	output, parentCount int32
	eventTime           timestamp
	idSuffix            string
	undistributed       bool
}

func (rt *Runtime) findOutput(name string) (int32, error) {
	if name == "" && len(rt.outputs) == 1 {
		return 0, nil
	}
	for i := range rt.outputs {
		if rt.outputs[i].name == name {
			return int32(i), nil
		}
	}
	return 0, errorOf(ErrUnknownStream, "there is no output %q among the %d", name, len(rt.outputs))
}

func (rt *Runtime) encodeFields(row [][]byte, fields []field, source unsafe.Pointer) error {
	for i := range fields {
		value, err := fields[i].encode(&rt.scratch, source)
		if err != nil {
			return err
		}
		row[fields[i].place] = rt.arena.clone(value)
	}
	return nil
}

func (rt *Runtime) emit(place int32, row [][]byte, options *EmitOptions) error {
	suffix, err := options.IDSuffix.of(row)
	if err != nil {
		return err
	}
	for _, parent := range options.Parents {
		if !rt.isInCall(parent) {
			return errors.New("a parent must be an item of the call")
		}
	}

	parentsBefore := len(rt.parents)
	for _, parent := range options.Parents {
		rt.parents = append(rt.parents, parent.index)
	}
	if len(options.Parents) == 0 && rt.current != wholeBatch {
		rt.parents = append(rt.parents, rt.current)
	}
	rt.emitted = append(rt.emitted, emittedRow{place, int32(len(rt.parents) - parentsBefore),
		optionalTimestamp(options.EventTime), suffix, options.Undistributed})

	o := &rt.outputs[place]
	o.rows++
	o.values = append(o.values, row...)
	for i, value := range row {
		o.given[i] = o.given[i] || value != nil
	}
	return nil
}

func (s IDSuffix) of(row [][]byte) (string, error) {
	switch {
	case s.isHash:
		var all []byte
		for _, value := range row {
			all = appendValue(all, value)
		}
		hash := sha256.Sum256(all)
		return hex.EncodeToString(hash[:16]), nil
	case s.isUsers && (s.text == "" || checkText(s.text) != nil):
		return "", fmt.Errorf("an ID suffix cannot be %q", s.text)
	}
	return s.text, nil
}

func (rt *Runtime) dropEmittedFrom(first int) {
	for _, row := range rt.emitted[first:] {
		o := &rt.outputs[row.output]
		o.rows--
		o.values = o.values[:o.rows*len(o.columns)]
	}
	rt.emitted = rt.emitted[:first]
}
