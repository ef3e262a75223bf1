// Package flow runs the handlers of a flow pipeline in a Go program, its companion.
//
// Register a function for each computation that was defined with companion => true, and call
// [Pipeline.Run]. A handler reads its message with [Decode], changes its key's state through [State],
// sends rows with [Emit], and sets timers with [Item.SetTimer]. All of that, and its own SQL through
// [Runtime.SQL], commits exactly once. A handler that returns an error or panics leaves no effect.
//
// # Structs
//
// An exported field stands for the column that its tag names, as in `flow:"user_id"`, or else for its
// own name in snake case. `flow:"-"` leaves a field out, and an embedded struct adds its fields. A
// struct need not have all the columns; only those that it has are fetched.
//
// A field can have any type that pgx can scan the column into. A NULL needs a pointer, a slice, a map, a
// [database/sql.Null] or a pgtype. A string holds, as PostgreSQL prints it, any type but booleans,
// integers, floats, bytea, dates and timestamps.
//
// Strings share their memory with the rest of the batch: clone one that is to be kept for long.
package flow
