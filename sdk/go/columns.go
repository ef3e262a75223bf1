package flow

import (
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// A column is one column or fact of a batch. It is fetched when a handler first asks for it, and from
// then on together with each batch.
type column struct {
	call   string // the SQL that gives it
	wanted bool
	loaded bool
	values [][]byte
}

// newColumn takes a call whose %[1]s is the NULL that asks for a type, and whose later verbs are names.
func (rt *Runtime) newColumn(of columnLayout, call string, names ...string) *column {
	_, wire := of.wireType()
	args := []any{"NULL::" + wire}
	for _, name := range names {
		args = append(args, "E'"+strings.NewReplacer(`\`, `\\`, `'`, `''`).Replace(name)+"'")
	}
	c := &column{call: fmt.Sprintf(call, args...)}
	rt.columns = append(rt.columns, c)
	return c
}

func (rt *Runtime) newFact(fact string, typeID oid) *column {
	return rt.newColumn(columnLayout{OID: typeID}, "flow.fetch_items(%[2]s, %[1]s)", fact)
}

func (rt *Runtime) newStreamFact(fact, stream string) *column {
	return rt.newColumn(columnLayout{OID: pgtype.TimestamptzOID},
		"flow.fetch_items(%[2]s, %[1]s, %[3]s)", fact, stream)
}

func (rt *Runtime) value(c *column, index int32) []byte {
	if !c.loaded {
		rt.load(c)
	}
	return c.values[index]
}

// load also fetches whatever else has become wanted. If it cannot, the handler must not go on.
func (rt *Runtime) load(c *column) {
	c.wanted = true
	if err := rt.server.loadWanted(); err != nil {
		panic(interruption{err})
	}
}

// missingColumns are those that are wanted and not loaded.
func (rt *Runtime) missingColumns() []*column {
	var missing []*column
	for _, c := range rt.columns {
		if c.wanted && !c.loaded {
			missing = append(missing, c)
		}
	}
	return missing
}
