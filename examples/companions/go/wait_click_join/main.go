// The companion of ../../wait_click_join.sql.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"example.com/flow"
)

type action struct {
	IsClick    *bool
	ActionTime *time.Time
}

type openHit struct {
	HitID               string
	HitTime             time.Time
	HitPayload          *string
	ShowTime, ClickTime *time.Time
}

type joinedAction struct {
	openHit
	IsClick bool
}

type join struct{}

func (join) OnMessage(_ context.Context, rt *flow.Runtime, msg flow.Message) error {
	seconds, err := flow.Parameter[float64](rt, "wait_seconds")
	if err != nil {
		return err
	}
	hit, err := flow.State[openHit](msg.Item)
	if err != nil {
		return err
	}
	closes := hit.HitTime.Add(time.Duration(seconds * float64(time.Second)))
	if !msg.EventTime().Before(closes) || msg.IsLate() {
		return nil
	}
	if err := remember(hit, msg); err != nil {
		return err
	}
	return msg.AddTimerWith(closes, flow.TimerOptions{EventTime: hit.HitTime})
}

func remember(hit *openHit, msg flow.Message) (err error) {
	if msg.Stream() == "hits" {
		hit.HitPayload, err = flow.Get[*string](msg.Payload, "hit_payload")
		return err
	}
	a, err := flow.Decode[action](msg.Payload)
	if a.IsClick != nil && *a.IsClick {
		hit.ClickTime = a.ActionTime
	} else {
		hit.ShowTime = a.ActionTime
	}
	return err
}

func (join) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	hit, err := flow.State[openHit](timer.Item)
	if err != nil {
		return err
	}
	if hit.HitPayload != nil && hit.ShowTime != nil {
		if err := flow.Emit(rt, "joined_actions", joinedAction{*hit, hit.ClickTime != nil}); err != nil {
			return err
		}
	}
	return timer.ClearState()
}

func main() {
	pipeline := flow.NewPipeline("wait_click_join")
	if err := pipeline.Add(flow.NewRowComputation("join", join{})); err != nil {
		log.Fatal(err)
	}
	if err := pipeline.Run(context.Background(), os.Getenv("DATABASE_URL")); err != nil {
		log.Fatal(err)
	}
}
