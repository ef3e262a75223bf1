package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"
)

// A Harness stands in for the server, to test a computation with none. The handlers run as they do in a
// [Pipeline], and every value is encoded as for the wire. All timers are on event time, and one
// watermark stands for all inputs.
type Harness struct {
	rt         *Runtime
	definition Definition
	defaults   [][]byte
	watermark  timestamp
	sent       int

	states      map[string]harnessState // by keyID
	timers      []harnessItem
	emitted     []harnessRow
	deadLetters []string
}

// An Input is a message for [Harness.Send].
type Input struct {
	// Stream can be "" where there is only one input.
	Stream string
	// Row is a struct. OldRow is the one before an update.
	Row, OldRow any
	// EventTime, if zero, is the wall clock. A message before the watermark is late.
	EventTime time.Time
	// Operation, if empty, is Insert.
	Operation  Operation
	IsBackfill bool
}

type harnessState struct{ key, row [][]byte }

type harnessItem struct {
	id                     string
	stream                 int32
	key, row, oldRow       [][]byte
	eventTime, triggerTime timestamp
	operation              Operation
	isLate, isBackfill     bool
}

type harnessRow struct {
	emittedRow
	values  [][]byte
	parents []string
}

// NewHarness returns a harness with no state, and a watermark of [NegativeInfinity].
func NewHarness(c Computation, definition Definition) (*Harness, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	l, err := definition.layout(&c)
	if err != nil {
		return nil, err
	}
	h := &Harness{definition: definition, watermark: timestampOf(NegativeInfinity),
		states: map[string]harnessState{}}
	if h.rt, err = newRuntime(&c, l, (*harnessServer)(h)); err != nil {
		return nil, err
	}
	if definition.State != nil {
		h.defaults, err = h.encode(&h.rt.state.shape, definition.State)
	}
	return h, err
}

// Send delivers the messages as one batch, and fires the timers that they make due. It returns the
// handlers' errors. A message that failed is dropped, and the others keep their effects.
func (h *Harness) Send(inputs ...Input) error {
	items := make([]harnessItem, len(inputs))
	for i, input := range inputs {
		var err error
		if items[i], err = h.newMessage(input); err != nil {
			return err
		}
	}
	return h.deliver(items)
}

// AdvanceWatermark moves event time on, and fires the timers that are then due.
func (h *Harness) AdvanceWatermark(to time.Time) error {
	h.watermark = max(h.watermark, timestampOf(to))
	return h.deliver(nil)
}

// Visit visits every key that has a state.
func (h *Harness) Visit() error {
	stream := slices.IndexFunc(h.rt.streams, func(s stream) bool { return s.Kind == visitStream })
	if stream < 0 {
		return errorOf(ErrMismatch, "the function handles no visits")
	}
	var items []harnessItem
	for _, id := range slices.Sorted(maps.Keys(h.states)) {
		items = append(items, harnessItem{id: h.newID(), stream: int32(stream), key: h.states[id].key,
			eventTime: timestampOf(time.Now()), triggerTime: noTime})
	}
	return h.deliver(items)
}

func (h *Harness) newID() string {
	h.sent++
	return fmt.Sprint(h.sent)
}

func (h *Harness) newMessage(input Input) (harnessItem, error) {
	place := slices.IndexFunc(h.rt.streams, func(s stream) bool {
		return s.Kind == inputStream && (s.Name == input.Stream || input.Stream == "" && len(h.definition.Inputs) == 1)
	})
	if place < 0 {
		return harnessItem{}, errorOf(ErrUnknownStream, "there is no input %q", input.Stream)
	}
	s := &h.rt.streams[place]
	it := harnessItem{id: h.newID(), stream: int32(place), triggerTime: noTime,
		eventTime: timestampOf(cmp.Or(input.EventTime, time.Now())),
		operation: cmp.Or(input.Operation, Insert), isBackfill: input.IsBackfill}
	it.isLate = it.eventTime < h.watermark

	var rowErr, oldErr error
	it.row, rowErr = h.encode(&s.rows.shape, input.Row)
	if it.oldRow = make([][]byte, len(s.Columns)); input.OldRow != nil {
		it.oldRow, oldErr = h.encode(&s.rows.shape, input.OldRow)
	}
	if err := cmp.Or(rowErr, oldErr); err != nil {
		return it, err
	}
	for _, name := range h.definition.GroupBy {
		it.key = append(it.key, it.row[slices.Index(s.rows.columnNames(), name)])
	}
	return it, nil
}

// deliver runs due timers ahead of the items, until neither is left.
func (h *Harness) deliver(items []harnessItem) error {
	var failures []error
	for {
		batch := h.takeDueTimers()
		if len(batch) == 0 {
			batch, items = items, nil
		}
		if len(batch) == 0 {
			return errors.Join(failures...)
		}
		deferred, err := h.runBatch(batch)
		items = append(deferred, items...)
		failures = append(failures, err)
	}
}

func keyID(key [][]byte) string {
	var id []byte
	for _, value := range key {
		id = appendValue(id, value)
	}
	return string(id)
}

// takeDueTimers takes at most one for each key, as its handler may cancel the next.
func (h *Harness) takeDueTimers() (due []harnessItem) {
	taken := map[string]bool{}
	h.timers = slices.DeleteFunc(h.timers, func(t harnessItem) bool {
		if t.triggerTime > h.watermark || taken[keyID(t.key)] {
			return false
		}
		taken[keyID(t.key)] = true
		due = append(due, t)
		return true
	})
	return due
}

func (h *Harness) runBatch(batch []harnessItem) (deferred []harnessItem, err error) {
	rt := h.rt
	keys := h.fill(batch)
	if err := rt.runBatch(context.Background()); err != nil {
		return nil, err
	}
	if len(batch) > 1 && len(rt.failures) > 0 && rt.failures[0].item == wholeBatch {
		return nil, errors.Join(h.deliver(batch[:len(batch)/2]), h.deliver(batch[len(batch)/2:]))
	}

	for _, f := range rt.failures {
		if f.setAside {
			h.deadLetters = append(h.deadLetters, f.err.Error())
		} else {
			err = errors.Join(err, f.err)
		}
	}
	for _, i := range rt.deferred {
		deferred = append(deferred, batch[i])
	}
	h.applyStates(keys)
	h.applyRows(batch)
	h.applyTimers(batch)
	return deferred, err
}

// fill does what flow.fetch does, for all columns, and returns the keys.
func (h *Harness) fill(batch []harnessItem) (keys [][][]byte) {
	rt := h.rt
	rt.itemStreams, rt.itemKeys, rt.keys = nil, nil, nil
	for _, c := range rt.columns {
		c.values = nil
	}
	add := func(c *column, value []byte) {
		if c != nil {
			c.values = append(c.values, value)
		}
	}
	addTime := func(c *column, t timestamp) { add(c, be.AppendUint64(nil, uint64(t))) }
	addFlag := func(c *column, flag bool) { add(c, appendBool(nil, flag)[4:]) }

	places := map[string]int32{}
	for _, it := range batch {
		id := keyID(it.key)
		if _, seen := places[id]; !seen {
			places[id] = int32(len(keys))
			keys = append(keys, it.key)
			state, stored := h.states[id]
			rt.keys = append(rt.keys, keyStatus{stored: stored})
			for i, value := range it.key {
				add(rt.keyRows.data[i], value)
			}
			for i, c := range rt.state.data {
				value := h.defaults[i]
				if place := slices.Index(h.definition.GroupBy, rt.state.columns[i].Name); place >= 0 {
					value = it.key[place]
				}
				add(c.defaults, value)
				if stored {
					value = state.row[i]
				}
				add(c.stored, value)
			}
		}
		rt.itemStreams, rt.itemKeys = append(rt.itemStreams, it.stream), append(rt.itemKeys, places[id])

		for i := range it.row {
			add(rt.streams[it.stream].rows.data[i], it.row[i])
			add(rt.streams[it.stream].oldRows.data[i], it.oldRow[i])
		}
		for _, s := range rt.streams {
			addTime(s.watermark, h.watermark)
			addTime(s.horizon, h.watermark)
		}
		addTime(rt.facts.watermark, h.watermark)
		addTime(rt.facts.eventTime, it.eventTime)
		addTime(rt.facts.triggerTime, it.triggerTime)
		addTime(rt.facts.systemTime, timestampOf(time.Now()))
		addFlag(rt.facts.isLate, it.isLate)
		addFlag(rt.facts.isBackfill, it.isBackfill)
		add(rt.facts.messageID, []byte(it.id))
		add(rt.facts.operation, []byte(it.operation))
	}
	rt.beginBatch()
	return keys
}

func (h *Harness) applyStates(keys [][][]byte) {
	for i, k := range h.rt.keys {
		if k.changed {
			state := harnessState{key: keys[i]}
			for place := range h.rt.state.data {
				state.row = append(state.row, h.rt.stateValue(place, int32(i)))
			}
			h.states[keyID(keys[i])] = state
		} else if k.cleared {
			delete(h.states, keyID(keys[i]))
		}
	}
}

func (h *Harness) applyRows(batch []harnessItem) {
	rt := h.rt
	parents, counts := rt.parents, make([]int, len(rt.outputs))
	for _, e := range rt.emitted {
		row := harnessRow{emittedRow: e, values: slices.Clone(rt.outputs[e.output].row(counts[e.output]))}
		counts[e.output]++
		for i, it := range batch {
			isParent := slices.Contains(parents[:e.parentCount], int32(i)) ||
				e.parentCount == 0 && rt.isInCall(Item{rt, int32(i)})
			if !isParent {
				continue
			}
			if e.eventTime == noTime && (row.parents == nil || it.eventTime < row.eventTime) {
				row.eventTime = it.eventTime
			}
			row.parents = append(row.parents, it.id)
		}
		parents = parents[e.parentCount:]
		h.emitted = append(h.emitted, row)
	}
}

func (h *Harness) applyTimers(batch []harnessItem) {
	for _, change := range h.rt.timerChanges {
		it := batch[change.item]
		h.timers = slices.DeleteFunc(h.timers, func(t harnessItem) bool {
			return keyID(t.key) == keyID(it.key) && (change.stream == allStreams || change.stream == t.stream) &&
				(change.action == setTimer || change.at == noTime || change.at == t.triggerTime)
		})
		if change.action == cancelTimers {
			continue
		}
		timer := harnessItem{id: h.newID(), stream: change.stream, key: it.key,
			eventTime: change.eventTime, triggerTime: change.at}
		if timer.eventTime == noTime {
			timer.eventTime = change.at
		}
		timer.isLate = timer.eventTime < h.watermark
		h.timers = append(h.timers, timer)
	}
	slices.SortStableFunc(h.timers, func(a, b harnessItem) int { return cmp.Compare(a.triggerTime, b.triggerTime) })
}

// A harnessServer keeps the methods of a server out of the harness's own.
type harnessServer Harness

func (s *harnessServer) loadWanted() error {
	for _, c := range s.rt.missingColumns() {
		c.loaded = true
	}
	return nil
}

func (s *harnessServer) sql() Querier {
	if s.definition.SQL == nil {
		panic(interruption{errors.New("the handler runs SQL, and the harness's Definition has none")})
	}
	return s.definition.SQL
}

func (s *harnessServer) endCall(err error) error { return err }
