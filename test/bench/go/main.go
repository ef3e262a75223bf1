// The Go handlers of count10k, window and join. The argument is the computation's name.
package main

import (
	"context"
	"database/sql"
	"log"
	"os"
	"time"

	"example.com/flow"
)

func count(_ context.Context, _ *flow.Runtime, msg flow.Message) error {
	state, err := flow.State[struct{ N int64 }](msg.Item)
	if err != nil {
		return err
	}
	state.N++
	return nil
}

type window struct{}

type totals struct{ N, Total int64 }

type windowResult struct {
	Key         int64
	WindowStart time.Time
	totals
}

func (window) OnMessage(_ context.Context, _ *flow.Runtime, msg flow.Message) error {
	value, err := flow.Get[int64](msg.Payload, "value")
	if err != nil {
		return err
	}
	state, err := flow.State[totals](msg.Item)
	if err != nil {
		return err
	}
	state.N++
	state.Total += value
	if state.N > 1 {
		return nil
	}
	start, err := flow.Get[time.Time](msg.Key(), "window_start")
	if err != nil {
		return err
	}
	return msg.AddTimer(start.Add(10 * time.Second))
}

func (window) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	return emitAndClear[windowResult](rt, timer)
}

type join struct{}

type hit struct {
	Ts     sql.Null[time.Time]
	Clicks int64
}

func (join) OnMessage(_ context.Context, _ *flow.Runtime, msg flow.Message) error {
	event, err := flow.Decode[struct {
		Ts    time.Time
		Click bool
	}](msg.Payload)
	if err != nil {
		return err
	}
	state, err := flow.State[hit](msg.Item)
	if err != nil {
		return err
	}
	if event.Click {
		state.Clicks++
		return nil
	}
	state.Ts = sql.Null[time.Time]{V: event.Ts, Valid: true}
	return msg.AddTimer(event.Ts.Add(5 * time.Second))
}

func (join) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	return emitAndClear[struct{ ID, Clicks int64 }](rt, timer)
}

func emitAndClear[Result any](rt *flow.Runtime, timer flow.Timer) error {
	state, err := flow.State[Result](timer.Item)
	if err != nil {
		return err
	}
	if err := flow.Emit(rt, "results", *state); err != nil {
		return err
	}
	return timer.ClearState()
}

func main() {
	functions := map[string]flow.RowFunction{"count": flow.RowFunc(count), "window": window{}, "join": join{}}
	pipeline := flow.NewPipeline("p")
	pipeline.Connections = 2
	if err := pipeline.Add(flow.NewRowComputation(os.Args[1], functions[os.Args[1]])); err != nil {
		log.Fatal(err)
	}
	if err := pipeline.Run(context.Background(), ""); err != nil {
		log.Fatal(err)
	}
}
