package flow

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"unsafe"
)

// Between calls a state exists only as bytes. A call works on a decoded copy, which is encoded again if
// it succeeds, so that nothing a failed call has reached through the copy can last.

// State returns the state of the item's key as a struct, which the handler changes in place. A key with
// no state starts from its key columns and the column defaults, and gets a row once that is changed.
// Columns that S lacks stay as they are. The pointer is valid during the call.
func State[S any](it Item) (*S, error) { return StateColumn[S](it, wholeRow) }

// RawState is [StateColumn] for a bytea column, with nil for NULL.
func RawState(it Item, column string) (*[]byte, error) { return StateColumn[[]byte](it, column) }

// StateColumn is [State] for one column.
func StateColumn[T any](it Item, column string) (*T, error) {
	rt, key := it.rt, it.key()
	table := &rt.state
	if table.data == nil {
		return nil, errNoState
	}
	b, err := bind[T](&table.shape, column)
	if err != nil {
		return nil, err
	}
	if len(b.states) < len(rt.keys) {
		b.states, b.opened = make([]T, len(rt.keys)), make([]int32, len(rt.keys))
	}

	state := &b.states[key]
	if place := int(b.opened[key]); place < len(table.open) {
		if o := &table.open[place]; o.fields == &b.fields && o.key == key {
			return state, nil
		}
	}

	var zero T
	*state = zero
	for i := range b.fields {
		f := &b.fields[i]
		if stored := table.data[f.place].stored; !stored.wanted {
			table.want(b.fields)
		}
		if err := f.decode(rt.stateValue(f.place, key), unsafe.Pointer(state)); err != nil {
			return nil, err
		}
	}
	b.opened[key] = int32(len(table.open))
	table.open = append(table.open, openState{&b.fields, unsafe.Pointer(state), key})
	return state, nil
}

var errNoState = errorOf(ErrMismatch, "the computation has no state")

// StateExists reports whether the item's key had a state when the call began.
func (it Item) StateExists() bool {
	k := it.rt.keys[it.key()]
	return k.changed || k.stored && !k.cleared
}

// ClearState deletes the state of the item's key, and leaves its timers. Pointers to that state no
// longer change it: call [State] again for a new one.
func (it Item) ClearState() error {
	rt, key := it.rt, it.key()
	if rt.state.data == nil {
		return errNoState
	}
	rt.keys[key].clearing = true
	rt.state.clearing = append(rt.state.clearing, key)
	for _, b := range rt.state.bindings {
		b.(interface{ close([]openState, int32) }).close(rt.state.open, key)
	}
	return nil
}

func (b *binding[T]) close(open []openState, key int32) {
	if int(key) < len(b.opened) && int(b.opened[key]) < len(open) {
		if o := &open[b.opened[key]]; o.fields == &b.fields && o.key == key {
			o.fields = nil
		}
	}
}

type stateTable struct {
	shape
	data    []stateColumn
	onlyKey bool

	// Of the running call.
	open     []openState
	clearing []int32
	writes   []stateWrite
}

type stateColumn struct {
	stored, defaults *column
	written          []writtenValue // for each key; empty if none has one
}

type writtenValue struct {
	value []byte
	isSet bool
}

type openState struct {
	fields *[]field // nil once the state is cleared
	value  unsafe.Pointer
	key    int32
}

type stateWrite struct {
	value []byte
	place int
	key   int32
}

func (t *stateTable) reset() {
	for i := range t.data {
		t.data[i].written = t.data[i].written[:0]
	}
}

// want has the columns fetched in one round trip.
func (t *stateTable) want(fields []field) {
	for _, f := range fields {
		t.data[f.place].stored.wanted = true
	}
}

func (rt *Runtime) stateValue(place int, key int32) []byte {
	c, k := &rt.state.data[place], &rt.keys[key]
	switch {
	case !k.clearing && len(c.written) > 0 && c.written[key].isSet:
		return c.written[key].value
	case k.clearing || k.cleared:
		return rt.value(c.defaults, key)
	}
	return rt.value(c.stored, key)
}

func sameValue(a, b []byte) bool { return (a == nil) == (b == nil) && bytes.Equal(a, b) }

// encodeOpenStates lists the columns that the call has changed.
func (rt *Runtime) encodeOpenStates() error {
	table := &rt.state
	for _, o := range table.open {
		if o.fields == nil {
			continue
		}
		for i := range *o.fields {
			f := &(*o.fields)[i]
			value, err := f.encode(&rt.scratch, o.value)
			if err != nil {
				return err
			}
			old := rt.stateValue(f.place, o.key)
			if sameValue(value, old) || !f.codec.exact && sameValue(value, f.reencode(old)) {
				continue
			}
			if c := &table.columns[f.place]; c.IsKey || c.IsGenerated {
				return fmt.Errorf("column %q of the state is generated or in its key, and cannot be changed", c.Name)
			}
			table.writes = append(table.writes, stateWrite{rt.arena.clone(value), f.place, o.key})
		}
	}
	return nil
}

// reencode gives what the field encodes to if the handler leaves it alone. Such a field must not be
// written, as it may have lost something: digits of a numeric, or members of a JSON object.
func (f *field) reencode(value []byte) []byte {
	decoded := reflect.New(f.typ).UnsafePointer()
	if f.codec.decode(value, decoded) != nil {
		return value
	}
	again, err := f.codec.encode([]byte{}, decoded)
	if err != nil {
		return value
	}
	return again
}

func (rt *Runtime) keepStateChanges() {
	table := &rt.state
	if table.onlyKey {
		rt.createKeyOnlyStates()
	}
	for _, key := range table.clearing {
		rt.keys[key].cleared, rt.keys[key].changed = true, false
		for i := range table.data {
			if written := table.data[i].written; len(written) > 0 {
				written[key] = writtenValue{}
			}
		}
	}
	for _, w := range table.writes {
		c := &table.data[w.place]
		if len(c.written) == 0 {
			c.written = zeroed(c.written, len(rt.keys))
		}
		c.written[w.key] = writtenValue{w.value, true}
		rt.keys[w.key].changed = true
	}
	rt.dropStateChanges()
}

// A table with nothing but its key has nothing to change, and so gets a row for every key that is seen.
func (rt *Runtime) createKeyOnlyStates() {
	first, end := rt.current, rt.current+1
	if rt.current == wholeBatch {
		first, end = 0, int32(len(rt.itemKeys))
	}
	for i := first; i < end; i++ {
		if it := (Item{rt, i}); rt.isInCall(it) && !it.StateExists() {
			rt.keys[it.key()].changed = true
		}
	}
}

func (rt *Runtime) dropStateChanges() {
	table := &rt.state
	for _, key := range table.clearing {
		rt.keys[key].clearing = false
	}
	table.open, table.clearing, table.writes = table.open[:0], table.clearing[:0], table.writes[:0]
}

// loadWrittenColumns makes sure that stateValue has what the server is to get: a column that is written
// for one key is sent for all that have changed.
func (rt *Runtime) loadWrittenColumns() {
	restarted := slices.ContainsFunc(rt.keys, func(k keyStatus) bool { return k.cleared && k.changed })
	for place, layout := range rt.state.columns {
		c := &rt.state.data[place]
		// The server would compute a default anew, and a volatile one would not be what the handler saw.
		if restarted && c.defaults.loaded && len(c.written) == 0 && !layout.IsKey && !layout.IsGenerated {
			c.written = zeroed(c.written, len(rt.keys))
		}
		if len(c.written) == 0 {
			continue
		}
		for key, k := range rt.keys {
			if k.changed {
				rt.stateValue(place, int32(key))
			}
		}
	}
}
