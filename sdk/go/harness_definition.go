package flow

import (
	"encoding/json"
	"maps"
	"reflect"
	"slices"

	"github.com/jackc/pgx/v5/pgtype"
)

// A Definition tells a [Harness] what flow.add_computation tells the server. Each row type is given as
// a value of a struct, whose fields are its columns.
type Definition struct {
	// Inputs and Outputs have each stream's row type under its name.
	Inputs, Outputs map[string]any
	// GroupBy names columns that all inputs have.
	GroupBy []string
	// State is the state's row type, or nil. Its values are the defaults, and a column that has a name
	// from GroupBy is that of the key.
	State any
	// TimerStreams are those beside the default one, which is called "timers".
	TimerStreams []string
	// Parameters are passed through JSON.
	Parameters map[string]any
	// SQL is what [Runtime.SQL] returns. Nothing that it does is taken back.
	SQL Querier
}

func (d *Definition) layout(c *Computation) (*layout, error) {
	l := &layout{IsSource: c.isSource}
	parameters, err := json.Marshal(d.Parameters)
	if err == nil {
		err = json.Unmarshal(parameters, &l.Parameters)
	}
	if err != nil {
		return nil, err
	}
	if l.Streams, err = streamsOf(d.Inputs, inputStream); err != nil {
		return nil, err
	}
	if l.Outputs, err = streamsOf(d.Outputs, ""); err != nil {
		return nil, err
	}

	for _, s := range l.Streams {
		l.Key = nil
		for _, name := range d.GroupBy {
			place := slices.IndexFunc(s.Columns, func(c columnLayout) bool { return c.Name == name })
			if place < 0 {
				return nil, errorOf(ErrUnknownColumn, "input %q has no column %q to group by", s.Name, name)
			}
			l.Key = append(l.Key, s.Columns[place])
		}
	}
	if d.State != nil {
		if l.State, err = columnsOf(d.State); err != nil {
			return nil, err
		}
		for i, c := range l.State {
			l.State[i].IsKey = slices.Contains(d.GroupBy, c.Name)
		}
	}

	if len(d.GroupBy) > 0 || d.State != nil {
		l.Streams = append(l.Streams, streamLayout{Name: "timers", Kind: timerStream, IsDefault: true})
	}
	for _, name := range d.TimerStreams {
		l.Streams = append(l.Streams, streamLayout{Name: name, Kind: timerStream})
	}
	if c.handlesVisits() {
		l.Streams = append(l.Streams, streamLayout{Name: "visits", Kind: visitStream})
	}
	return l, nil
}

func streamsOf(rowTypes map[string]any, kind string) (streams []streamLayout, err error) {
	for _, name := range slices.Sorted(maps.Keys(rowTypes)) {
		s := streamLayout{Name: name, Kind: kind}
		if s.Columns, err = columnsOf(rowTypes[name]); err != nil {
			return nil, err
		}
		streams = append(streams, s)
	}
	return streams, nil
}

func columnsOf(row any) (columns []columnLayout, err error) {
	fields, err := structFields(reflect.TypeOf(row))
	types := pgtype.NewMap()
	for _, f := range fields {
		sqlType, _ := types.TypeForOID(likelyType(types, f.typ))
		columns = append(columns, columnLayout{Name: f.column, Type: sqlType.Name, OID: oid(sqlType.OID)})
	}
	return columns, err
}

// likelyType is a SQL type that holds all values of t.
func likelyType(types *pgtype.Map, t reflect.Type) uint32 {
	switch {
	case t.Kind() == reflect.Pointer:
		return likelyType(types, t.Elem())
	case isSQLNull(t):
		return likelyType(types, t.Field(0).Type)
	case t == reflect.TypeFor[json.RawMessage]():
		return pgtype.JSONBOID
	}
	for _, wire := range []oid{pgtype.Int8OID, pgtype.Float8OID, pgtype.BoolOID, pgtype.TextOID,
		pgtype.ByteaOID, pgtype.TimestamptzOID} {
		if _, ok := scalarCodec(wire, t); ok {
			return uint32(wire)
		}
	}
	if known, ok := types.TypeForValue(reflect.Zero(t).Interface()); ok {
		return known.OID
	}
	if t.Kind() == reflect.Interface || reflect.PointerTo(t).Implements(scannerType) {
		return pgtype.TextOID
	}
	return pgtype.JSONBOID
}
