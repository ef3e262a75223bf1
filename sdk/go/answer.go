package flow

import (
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

const applySQL = `SELECT flow.apply(cleared => $1, changed => $2,
	outputs => $3, parents => $4, parent_counts => $5, event_times => $6, distribute => $7, id_suffixes => $8,
	timer_items => $9, timer_actions => $10, timer_times => $11, timer_streams => $12, timer_event_times => $13,
	deferred => $14, failed => $15, errors => $16, sqlstates => $17, set_aside => $18)`

// addAnswer adds the statements that apply the batch.
func (s *session) addAnswer(step *step) {
	rt := s.rt
	s.answer = s.answer[:0]

	var cleared, changed []int32
	for key, k := range rt.keys {
		if k.cleared {
			cleared = append(cleared, int32(key))
		}
		if k.changed {
			changed = append(changed, int32(key))
		}
	}
	for place, c := range rt.state.columns {
		if len(rt.state.data[place].written) == 0 || len(changed) == 0 {
			continue
		}
		wire, name := c.wireType()
		step.add("SELECT flow.apply_state($1, $2::"+name+"[])", []byte(c.Name),
			s.array(wire, len(changed), func(buf []byte, i int) []byte {
				return appendValue(buf, rt.stateValue(place, changed[i]))
			}))
	}

	for i := range rt.outputs {
		o := &rt.outputs[i]
		for place, c := range o.columns {
			if !o.given[place] || o.rows == 0 {
				continue
			}
			wire, name := c.wireType()
			step.add("SELECT flow.apply_output($1, $2, $3::"+name+"[])", []byte(o.name), []byte(c.Name),
				s.array(wire, o.rows, func(buf []byte, i int) []byte { return appendValue(buf, o.row(i)[place]) }))
		}
	}

	step.add(applySQL, slices.Concat([][]byte{s.indexes(cleared), s.indexes(changed)},
		s.emittedArrays(), s.timerArrays(), [][]byte{s.indexes(rt.deferred)}, s.failureArrays())...)
}

func (s *session) emittedArrays() [][]byte {
	rows := s.rt.emitted
	var hasCounts, hasTimes, hasUndistributed, hasSuffixes bool
	for i := range rows {
		hasCounts = hasCounts || rows[i].parentCount != 1
		hasTimes = hasTimes || rows[i].eventTime != noTime
		hasUndistributed = hasUndistributed || rows[i].undistributed
		hasSuffixes = hasSuffixes || rows[i].idSuffix != ""
	}
	return [][]byte{
		s.array(pgtype.Int4OID, len(rows),
			func(buf []byte, i int) []byte { return appendInt(buf, rows[i].output+1) }),
		s.indexes(s.rt.parents),
		s.array(pgtype.Int4OID, lengthIf(hasCounts, rows),
			func(buf []byte, i int) []byte { return appendInt(buf, rows[i].parentCount) }),
		s.array(pgtype.TimestamptzOID, lengthIf(hasTimes, rows),
			func(buf []byte, i int) []byte { return appendTime(buf, rows[i].eventTime) }),
		s.array(pgtype.BoolOID, lengthIf(hasUndistributed, rows),
			func(buf []byte, i int) []byte { return appendBool(buf, !rows[i].undistributed) }),
		s.array(pgtype.TextOID, lengthIf(hasSuffixes, rows),
			func(buf []byte, i int) []byte { return appendText(buf, rows[i].idSuffix) }),
	}
}

func (s *session) timerArrays() [][]byte {
	changes := s.rt.timerChanges
	var hasStreams, hasEventTimes bool
	for i := range changes {
		hasStreams = hasStreams || changes[i].streamIsNamed
		hasEventTimes = hasEventTimes || changes[i].eventTime != noTime
	}
	return [][]byte{
		s.array(pgtype.Int4OID, len(changes),
			func(buf []byte, i int) []byte { return appendInt(buf, changes[i].item+1) }),
		s.array(pgtype.TextOID, len(changes),
			func(buf []byte, i int) []byte { return appendText(buf, timerActionNames[changes[i].action]) }),
		s.array(pgtype.TimestamptzOID, len(changes),
			func(buf []byte, i int) []byte { return appendTime(buf, changes[i].at) }),
		s.array(pgtype.TextOID, lengthIf(hasStreams, changes), func(buf []byte, i int) []byte {
			if !changes[i].streamIsNamed {
				return appendValue(buf, nil)
			}
			return appendText(buf, s.rt.streams[changes[i].stream].Name)
		}),
		s.array(pgtype.TimestamptzOID, lengthIf(hasEventTimes, changes),
			func(buf []byte, i int) []byte { return appendTime(buf, changes[i].eventTime) }),
	}
}

func (s *session) failureArrays() [][]byte {
	failures := s.rt.failures
	return [][]byte{
		s.array(pgtype.Int4OID, len(failures),
			func(buf []byte, i int) []byte { return appendInt(buf, failures[i].item+1) }),
		s.array(pgtype.TextOID, len(failures),
			func(buf []byte, i int) []byte { return appendValue(buf, []byte(storableText(failures[i].err))) }),
		s.array(pgtype.TextOID, len(failures),
			func(buf []byte, i int) []byte { return appendText(buf, sqlstateOf(failures[i].err)) }),
		s.array(pgtype.BoolOID, len(failures),
			func(buf []byte, i int) []byte { return appendBool(buf, failures[i].setAside) }),
	}
}

// lengthIf leaves out an array that would hold only defaults.
func lengthIf[T any](needed bool, s []T) int {
	if needed {
		return len(s)
	}
	return 0
}

func (s *session) indexes(indexes []int32) []byte {
	return s.array(pgtype.Int4OID, len(indexes),
		func(buf []byte, i int) []byte { return appendInt(buf, indexes[i]+1) })
}

// array gives NULL for no elements.
func (s *session) array(elementType oid, n int, element func(buf []byte, i int) []byte) []byte {
	if n == 0 {
		return nil
	}
	start := len(s.answer)
	s.answer = appendArray(s.answer, elementType, n, element)
	return s.answer[start:]
}
