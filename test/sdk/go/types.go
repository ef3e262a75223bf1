package main

import (
	"context"
	"database/sql"
	"encoding/json"
	"net/netip"
	"time"

	"github.com/jackc/pgx/v5/pgtype"

	"example.com/flow"
)

type mood string

type original struct {
	ID            int
	Flag          *bool
	Small         sql.NullInt16
	Big           pgtype.Int8
	Single        *float32
	Double        sql.Null[float64]
	Text          *string `flow:"it's \\ 100%"`
	Short, Padded *string
	Blob          []byte
	Day, Wall, At *time.Time
	Amount        pgtype.Numeric
	Span          pgtype.Interval
	UUID          *[16]byte
	Doc           json.RawMessage
	Mood          *mood
	Moods         []*mood
	Grid          pgtype.Array[*int32]
	Words         []*string
	Times         []pgtype.Timestamptz
	Pair          *string
	Positive      *uint8
	During        pgtype.Range[pgtype.Int4]
	Address       *netip.Prefix
}

func copyTyped(_ context.Context, rt *flow.Runtime, msg flow.Message) error {
	state := must(flow.State[original](msg.Item))
	*state = must(flow.Decode[original](msg.Payload))
	return flow.Emit(rt, "", *state)
}

func copyDynamic(_ context.Context, rt *flow.Runtime, msg flow.Message) error {
	builder := rt.Builder("")
	for _, column := range msg.Payload.Columns() {
		state := must(flow.StateColumn[any](msg.Item, column))
		*state = must(flow.Get[any](msg.Payload, column))
		builder.Set(column, *state)
	}
	return builder.Emit()
}
