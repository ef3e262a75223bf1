package flow

import (
	"reflect"
	"slices"
	"time"
	"unsafe"
)

// An EmittedRow is a row that a [Harness] has collected.
type EmittedRow[T any] struct {
	Row       T
	EventTime time.Time
	// Parents has the IDs of the items that it comes from. The harness numbers them from "1".
	Parents       []string
	Undistributed bool
	// IDSuffix is "" for the default.
	IDSuffix string
}

// Emitted returns all that the handlers have sent to an output, in order.
func Emitted[T any](h *Harness, stream string) ([]EmittedRow[T], error) {
	place, err := h.rt.findOutput(stream)
	if err != nil {
		return nil, err
	}
	var rows []EmittedRow[T]
	for _, e := range h.emitted {
		if e.output != place {
			continue
		}
		row, err := decodeStruct[T](&h.rt.outputs[place].shape, e.values)
		if err != nil {
			return nil, err
		}
		rows = append(rows, EmittedRow[T]{row, e.eventTime.time(), e.parents, e.undistributed, e.idSuffix})
	}
	return rows, nil
}

// StoredState returns the state of the key that has those values, or nil if it has none.
func StoredState[S any](h *Harness, key ...any) (*S, error) {
	id, err := h.keyID(key)
	stored, exists := h.states[id]
	if err != nil || !exists {
		return nil, err
	}
	state, err := decodeStruct[S](&h.rt.state.shape, stored.row)
	return &state, err
}

// Timers returns the trigger times, in order, of the timers of the key that has those values.
func (h *Harness) Timers(key ...any) ([]time.Time, error) {
	id, err := h.keyID(key)
	if err != nil {
		return nil, err
	}
	var times []time.Time
	for _, t := range h.timers {
		if keyID(t.key) == id {
			times = append(times, t.triggerTime.time())
		}
	}
	return times, nil
}

// DeadLetters returns the reasons of the items that [Item.DeadLetter] has set aside, in order.
func (h *Harness) DeadLetters() []string { return slices.Clone(h.deadLetters) }

func (h *Harness) keyID(values []any) (string, error) {
	if len(values) != len(h.definition.GroupBy) {
		return "", errorOf(ErrMismatch, "the key has %d columns, not %d", len(h.definition.GroupBy), len(values))
	}
	key := make([][]byte, len(values))
	for i, name := range h.definition.GroupBy {
		b, err := bind[any](&h.rt.keyRows.shape, name)
		if err == nil {
			err = h.rt.encodeFields(key, b.fields, unsafe.Pointer(&values[i]))
		}
		if err != nil {
			return "", err
		}
	}
	return keyID(key), nil
}

func (h *Harness) encode(s *shape, row any) ([][]byte, error) {
	fields, err := s.fieldsOf(reflect.TypeOf(row), wholeRow)
	if err != nil {
		return nil, err
	}
	values := make([][]byte, len(s.columns))
	return values, h.rt.encodeFields(values, fields, addressOfCopy(row))
}

func decodeStruct[T any](s *shape, values [][]byte) (row T, err error) {
	fields, err := s.fieldsOf(reflect.TypeFor[T](), wholeRow)
	for i := 0; i < len(fields) && err == nil; i++ {
		err = fields[i].decode(values[fields[i].place], unsafe.Pointer(&row))
	}
	return row, err
}
