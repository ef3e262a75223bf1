package main

import (
	"context"
	"fmt"
	"time"

	"example.com/flow"
)

type number struct {
	N  int
	At time.Time
}

func filter(_ context.Context, rt *flow.Runtime, msgs []flow.Message) error {
	for _, msg := range msgs {
		row := must(flow.Decode[number](msg.Payload))
		check(flow.EmitWith(rt, "even", row, flow.EmitOptions{Parents: []flow.Item{msg.Item},
			Undistributed: row.N%2 == 1, IDSuffix: flow.UserSuffix(fmt.Sprint("n", row.N))}))
		if row.N == 13 {
			return msg.DeadLetter("unlucky")
		}
	}
	return nil
}

type describe struct{}

func report(rt *flow.Runtime, item flow.Item, details ...any) error {
	return rt.Builder("").Set("stream", item.Stream()).Set("n", must(flow.Get[int](item.Key(), "n"))).
		Set("id", item.ID()).Set("detail", fmt.Sprintf("%v", details)).Emit()
}

func (describe) OnMessage(_ context.Context, rt *flow.Runtime, msg flow.Message) error {
	if msg.Stream() == "even" {
		check(msg.AddTimerWith(msg.EventTime(), flow.TimerOptions{Stream: "soon"}))
		return report(rt, msg.Item, msg.EventTime().Unix(), msg.IsLate(), msg.IsBackfill())
	}
	oldName := "none"
	if old, isUpdate := msg.OldRow(); isUpdate {
		oldName = must(flow.Get[string](old, "name"))
	}
	return report(rt, msg.Item, must(flow.Parameter[string](rt, "greeting")), msg.Operation(), oldName,
		must(msg.InputWatermark("even")).Unix(), msg.Watermark().Unix(), time.Since(msg.SystemTime()) < time.Hour)
}

func (describe) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	return report(rt, timer.Item, timer.TriggerTime().Unix())
}

func (describe) OnVisit(_ context.Context, rt *flow.Runtime, visit flow.Visit) error {
	check(report(rt, visit.Item, visit.StateExists()))
	return visit.ClearState()
}
