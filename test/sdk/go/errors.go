package main

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"example.com/flow"
)

func act(ctx context.Context, rt *flow.Runtime, msg flow.Message) error {
	const note = "INSERT INTO notes VALUES ($1)"

	action, sql := must(flow.Get[string](msg.Payload, "action")), rt.SQL()
	seen := must(flow.StateColumn[[]string](msg.Item, "seen"))
	*seen = append(*seen, action)
	must(sql.Exec(ctx, note, action))

	switch action {
	case "panic":
		panic("on purpose\x00")
	case "ignore error":
		_, _ = sql.Exec(ctx, note, nil)
	case "fetch after error":
		_, _ = sql.Exec(ctx, "SELECT 1 / 0")
		msg.IsLate()
	case "recover":
		must(sql.Exec(ctx, "SAVEPOINT own"))
		_, _ = sql.Exec(ctx, note, nil)
		must(sql.Exec(ctx, "ROLLBACK TO own"))
	case "slow":
		// It outlasts a heartbeat, and its timeout must leave the connection open.
		limited, cancel := context.WithTimeout(ctx, 150*time.Millisecond)
		defer cancel()
		must(sql.Exec(ctx, "SAVEPOINT own"))
		_, _ = sql.Exec(limited, "SELECT pg_sleep(3600)")
		must(sql.Exec(ctx, "ROLLBACK TO own"))
	case "query":
		rows := must(sql.Query(ctx, "SELECT generate_series(1, 2) AS n"))
		for rows.Next() {
			n := must(pgx.RowToStructByName[struct{ N int }](rows)).N
			var twice int
			check(sql.QueryRow(ctx, "SELECT $1::int * 2", n).Scan(&twice))
			must(sql.Exec(ctx, note, fmt.Sprint(twice, msg.IsBackfill())))
		}
		return rows.Err()
	case "no column":
		_, err := flow.Decode[struct{ Missing int }](msg.Payload)
		return err
	case "break constraint":
		*must(flow.StateColumn[*int](msg.Item, "n")) = new(int)
	case "hang":
		must(sql.Exec(ctx, "SELECT pg_advisory_xact_lock(7)"))
		<-ctx.Done()
		return ctx.Err()
	}
	return nil
}
