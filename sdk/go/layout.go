package flow

import (
	"encoding/json"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// A layout is what flow.attach returns.
type layout struct {
	IsSource   bool `json:"is_source"`
	Parameters map[string]json.RawMessage
	Streams    []streamLayout
	Key        []columnLayout
	State      []columnLayout
	Outputs    []streamLayout
}

const (
	inputStream = "input"
	timerStream = "timers"
	visitStream = "visits"
)

type streamLayout struct {
	Name      string
	Kind      string
	Columns   []columnLayout
	IsDefault bool `json:"is_default"`
}

type columnLayout struct {
	Name        string
	Type        string
	OID         oid
	IsKey       bool `json:"is_key"`
	IsGenerated bool `json:"is_generated"`
}

type oid uint32

// UnmarshalJSON also takes a string, which is what to_jsonb makes of an oid.
func (o *oid) UnmarshalJSON(data []byte) error {
	return json.Unmarshal([]byte(strings.Trim(string(data), `"`)), (*uint32)(o))
}

// The types that travel in their binary form. All others travel as text, which every type has.
var binaryTypes = map[oid]string{
	pgtype.BoolOID:        "boolean",
	pgtype.Int2OID:        "smallint",
	pgtype.Int4OID:        "integer",
	pgtype.Int8OID:        "bigint",
	pgtype.Float4OID:      "real",
	pgtype.Float8OID:      "double precision",
	pgtype.ByteaOID:       "bytea",
	pgtype.DateOID:        "date",
	pgtype.TimestampOID:   "timestamp",
	pgtype.TimestamptzOID: "timestamptz",
}

// wireType is the type that the column's values travel as.
func (c *columnLayout) wireType() (oid, string) {
	if name, ok := binaryTypes[c.OID]; ok {
		return c.OID, name
	}
	return pgtype.TextOID, "text"
}
