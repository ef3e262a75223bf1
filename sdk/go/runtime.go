package flow

import (
	"encoding/json"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// A Runtime is a handler's way to its outputs, its parameters and its transaction. It is valid during
// the call, and on its goroutine.
type Runtime struct {
	computation *Computation
	server      server

	// From the layout.
	parameters       map[string]json.RawMessage
	parsedParameters []any // each a *parameter[T]
	streams          []stream
	outputs          []output
	keyRows          rowSet
	state            stateTable
	facts            facts
	columns          []*column // all that can be fetched

	// For each item of the batch: its stream, its place among that stream's items, and its key.
	itemStreams, itemPlaces, itemKeys []int32
	keys                              []keyStatus
	current                           int32 // the item that a row function is called for, or wholeBatch

	effects
	arena   arena
	scratch []byte

	// For batch functions.
	isSetAside []bool
	messages   []Message
	timers     []Timer
	visits     []Visit
}

// A server is a session, or the harness's stand-in for one.
type server interface {
	loadWanted() error
	sql() Querier
	// endCall keeps the SQL of a call that succeeded, and takes it back otherwise. It returns the
	// call's error, which may be one that the handler did not report.
	endCall(err error) error
}

type stream struct {
	streamLayout
	items int32

	// Of an input.
	rows, oldRows rowSet
	watermark     *column

	// Of a timer stream.
	horizon  *column
	earliest []timestamp // for each key, its earliest timer of this batch; empty if no key has any
}

type keyStatus struct {
	stored   bool // it had a state when the batch began
	cleared  bool
	changed  bool // since it was last cleared
	clearing bool // by the running call
	hasTimer bool // of this batch
	deferred bool
}

// The effects are what the calls have done so far, besides changing states. Indexes begin at 0.
type effects struct {
	emitted      []emittedRow
	parents      []int32
	timerChanges []timerChange
	deferred     []int32
	failures     []failure
}

type failure struct {
	item     int32
	err      error
	setAside bool
}

const wholeBatch = -1

func newRuntime(c *Computation, l *layout, server server) (*Runtime, error) {
	if err := c.checkAgainst(l); err != nil {
		return nil, err
	}
	rt := &Runtime{computation: c, server: server, parameters: l.Parameters}
	types := pgtype.NewMap()
	newRowSet := func(what string, columns []columnLayout) rowSet {
		return rowSet{shape: shape{what: what, columns: columns, types: types}, rt: rt}
	}

	for _, sl := range l.Streams {
		s := stream{streamLayout: sl}
		switch s.Kind {
		case inputStream:
			s.watermark = rt.newStreamFact("watermark", s.Name)
			s.rows = newRowSet(fmt.Sprintf("input %q", s.Name), s.Columns)
			s.oldRows = s.rows
			for _, c := range s.Columns {
				const call = "flow.fetch_messages(%[2]s, %[3]s, %[1]s"
				s.rows.data = append(s.rows.data, rt.newColumn(c, call+")", s.Name, c.Name))
				s.oldRows.data = append(s.oldRows.data, rt.newColumn(c, call+", true)", s.Name, c.Name))
			}
		case timerStream:
			s.horizon = rt.newStreamFact("horizon", s.Name)
		}
		rt.streams = append(rt.streams, s)
	}

	rt.keyRows = newRowSet("the key", l.Key)
	for i, c := range l.Key {
		rt.keyRows.data = append(rt.keyRows.data, rt.newColumn(c, fmt.Sprintf("flow.fetch_keys(%d, %%s)", i+1)))
	}

	rt.state.shape = shape{what: "the state", columns: l.State, types: types}
	rt.state.onlyKey = len(l.State) > 0
	for _, c := range l.State {
		rt.state.onlyKey = rt.state.onlyKey && c.IsKey
		rt.state.data = append(rt.state.data, stateColumn{
			stored:   rt.newColumn(c, "flow.fetch_states(%[2]s, %[1]s)", c.Name),
			defaults: rt.newColumn(c, "flow.fetch_states(%[2]s, %[1]s, true)", c.Name),
		})
	}

	for _, o := range l.Outputs {
		rt.outputs = append(rt.outputs, output{
			name:  o.Name,
			shape: shape{what: fmt.Sprintf("output %q", o.Name), columns: o.Columns, types: types},
			given: make([]bool, len(o.Columns)),
		})
	}

	rt.facts = facts{
		eventTime:   rt.newFact("event_time", pgtype.TimestamptzOID),
		systemTime:  rt.newFact("system_time", pgtype.TimestamptzOID),
		triggerTime: rt.newFact("trigger_time", pgtype.TimestamptzOID),
		watermark:   rt.newFact("watermark", pgtype.TimestamptzOID),
		messageID:   rt.newFact("message_id", pgtype.TextOID),
		isLate:      rt.newFact("is_late", pgtype.BoolOID),
		isBackfill:  rt.newFact("is_backfill", pgtype.BoolOID),
		operation:   rt.newFact("operation", pgtype.TextOID),
	}
	return rt, nil
}

// beginBatch forgets the last batch. The caller has filled in itemStreams, itemKeys and keys.
func (rt *Runtime) beginBatch() {
	for _, c := range rt.columns {
		c.loaded = false
	}
	for i := range rt.streams {
		rt.streams[i].items = 0
		rt.streams[i].earliest = rt.streams[i].earliest[:0]
	}
	rt.itemPlaces = rt.itemPlaces[:0]
	for _, s := range rt.itemStreams {
		rt.itemPlaces = append(rt.itemPlaces, rt.streams[s].items)
		rt.streams[s].items++
	}
	for i := range rt.outputs {
		rt.outputs[i].reset()
	}
	rt.state.reset()
	rt.effects = effects{rt.emitted[:0], rt.parents[:0], rt.timerChanges[:0], rt.deferred[:0], nil}
}

// zeroed returns n zero elements, in the memory of s if that is enough.
func zeroed[T any](s []T, n int) []T {
	s = slices.Grow(s[:0], n)[:n]
	clear(s)
	return s
}
