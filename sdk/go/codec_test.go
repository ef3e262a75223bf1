package flow

import (
	"context"
	"database/sql"
	"math"
	"reflect"
	"testing"
	"time"
	"unsafe"

	"github.com/jackc/pgx/v5/pgtype"
)

func roundTrip(typeID oid, value any) (any, error) {
	t := reflect.TypeOf(value)
	c, err := newCodec(pgtype.NewMap(), &columnLayout{OID: typeID}, t)
	if err != nil {
		return nil, err
	}
	wire, err := c.encode([]byte{}, addressOfCopy(value))
	if err != nil {
		return nil, err
	}
	decoded := reflect.New(t)
	err = c.decode(wire, decoded.UnsafePointer())
	return decoded.Elem().Interface(), err
}

func TestValuesSurvive(t *testing.T) {
	type mood string
	empty := ""
	day := time.Date(1969, 7, 20, 0, 0, 0, 0, time.UTC)
	moment := day.Add(time.Hour + time.Microsecond)

	for typeID, values := range map[oid][]any{
		pgtype.Int2OID:        {int16(math.MinInt16), uint8(255), -1},
		pgtype.Int8OID:        {int64(math.MinInt64), (*int)(nil), sql.NullInt32{}, pgtype.Int8{Int64: 1, Valid: true}},
		pgtype.Float4OID:      {float32(0.1), math.Inf(-1)},
		pgtype.TextOID:        {"", &empty, mood("é"), sql.Null[string]{Valid: true}},
		pgtype.ByteaOID:       {[]byte(nil), []byte{}, []byte{0}},
		pgtype.DateOID:        {day, Infinity, NegativeInfinity},
		pgtype.TimestampOID:   {moment, Infinity, NegativeInfinity},
		pgtype.TimestamptzOID: {moment, time.Time{}, Infinity, sql.NullTime{Time: NegativeInfinity, Valid: true}},
		pgtype.NumericOID:     {"1.10", 0.5, 7},
		pgtype.TextArrayOID:   {[]string(nil), []string{}, []*string{nil, &empty}, [][]string{{"NULL"}, {`"`}}},
		pgtype.JSONBOID:       {map[string]int{"a": 1}, struct{ A []int }{[]int{1}}},
		pgtype.IntervalOID:    {90 * time.Minute},
		pgtype.UUIDOID:        {[16]byte{1}},
	} {
		for _, value := range values {
			if got, err := roundTrip(typeID, value); err != nil || !reflect.DeepEqual(got, value) {
				t.Errorf("%#v as type %d gave %#v, %v", value, typeID, got, err)
			}
		}
	}
}

func TestValuesThatDoNotFit(t *testing.T) {
	for typeID, value := range map[oid]any{
		pgtype.Int2OID: 1 << 15, pgtype.Int4OID: 1.5, pgtype.Int8OID: uint64(1 << 63),
		pgtype.TextOID: "\xff", pgtype.BoolOID: "true", pgtype.TimestamptzOID: 0,
	} {
		if _, err := roundTrip(typeID, value); err == nil {
			t.Errorf("%#v was taken as type %d", value, typeID)
		}
	}
	var target uint64
	if integerCodec[uint64](2).decode([]byte{0xff, 0xff}, unsafe.Pointer(&target)) == nil {
		t.Error("-1 was read into a uint64")
	}
}

func TestColumnNames(t *testing.T) {
	for name, want := range map[string]string{"UserID": "user_id", "URLCount": "url_count", "X2": "x2"} {
		if got := snakeCase(name); got != want {
			t.Errorf("%s gave %s", name, got)
		}
	}
}

func TestMessagesDoNotAllocate(t *testing.T) {
	type row struct {
		Key string
		N   int64
		At  time.Time
	}
	const messages = 1000
	handler := func(_ context.Context, rt *Runtime, msg Message) error {
		r, _ := Decode[row](msg.Payload)
		state, _ := State[row](msg.Item)
		state.N += r.N
		return Emit(rt, "", *state)
	}
	rows := map[string]any{"rows": row{}}
	h, err := NewHarness(NewRowComputation("c", RowFunc(handler)),
		Definition{Inputs: rows, Outputs: rows, GroupBy: []string{"key"}, State: row{}})
	if err != nil {
		t.Fatal(err)
	}
	batch := make([]harnessItem, messages)
	for i := range batch {
		batch[i], _ = h.newMessage(Input{Row: row{Key: "k", N: 1}})
	}
	h.fill(batch)

	allocations := testing.AllocsPerRun(5, func() {
		h.rt.beginBatch()
		if err := h.rt.runBatch(t.Context()); err != nil || len(h.rt.emitted) != messages {
			t.Fatal(err, h.rt.failures)
		}
	})
	if allocations > messages/50 {
		t.Errorf("%v allocations for %d messages", allocations, messages)
	}
}
