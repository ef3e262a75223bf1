package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"example.com/flow"
)

// sessionize is for ../sessions.sql.
type sessionize struct{}

type session struct {
	UserID         int64
	Started, Ended *time.Time
	Clicks         int
}

func (sessionize) OnMessage(_ context.Context, _ *flow.Runtime, msg flow.Message) error {
	at := must(flow.Get[time.Time](msg.Payload, "at"))
	s := must(flow.State[session](msg.Item))
	if s.Started == nil {
		s.Started = &at
	}
	s.Ended = &at
	s.Clicks++
	return msg.SetTimer(at.Add(30 * time.Minute))
}

func (sessionize) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	check(flow.Emit(rt, "", *must(flow.State[session](timer.Item))))
	return timer.ClearState()
}

// interpret is for ../script.sql.
type interpret struct{}

type tally struct{ Key, N int }

func tallyAndReport(rt *flow.Runtime, item flow.Item, amount int, id *int, at time.Time) error {
	state := must(flow.State[tally](item))
	state.N += amount
	return flow.Emit(rt, "seen", struct {
		ID *int
		tally
		Existed bool
		At      time.Time
	}{id, *state, item.StateExists(), at})
}

func (interpret) OnMessage(ctx context.Context, rt *flow.Runtime, msg flow.Message) error {
	step := must(flow.Decode[struct {
		ID     int
		Action string
		Due    *time.Time
	}](msg.Payload))
	check(tallyAndReport(rt, msg.Item, 1, &step.ID, msg.EventTime()))

	fails := slices.Contains([]string{"raise", "fail", "bad_sql"}, step.Action)
	if fails || step.Action == "note" {
		must(rt.SQL().Exec(ctx, "INSERT INTO notes VALUES ($1)", step.ID))
	}
	if fails || step.Action == "set_timer" {
		check(msg.SetTimer(*step.Due))
	}
	switch step.Action {
	case "add_timer":
		return msg.AddTimer(*step.Due)
	case "cancel_timers":
		return msg.CancelTimers("")
	case "clear":
		return msg.ClearState()
	case "raise":
		return fmt.Errorf("step %d raised", step.ID)
	case "fail":
		return msg.DeadLetter(fmt.Sprintf("step %d failed", step.ID))
	case "bad_sql":
		_, err := rt.SQL().Exec(ctx, "INSERT INTO notes VALUES (NULL)")
		return err
	}
	return nil
}

func (interpret) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	return tallyAndReport(rt, timer.Item, 100, nil, timer.TriggerTime())
}
