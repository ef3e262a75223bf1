package flow_test

import (
	"context"
	"log/slog"
	"testing"

	"example.com/flow"
)

type rowWithBatchTimers struct{ flow.RowFunc }

func (rowWithBatchTimers) OnTimers(context.Context, *flow.Runtime, []flow.Timer) error { return nil }

func TestRegistration(t *testing.T) {
	p := flow.NewPipeline("p")
	is(t, p.Run(t.Context(), ""), nil, "no computations")
	check(p.Add(flow.NewRowComputation("c", recorder{})))
	is(t, p.Add(flow.NewRowSourceComputation("c", recorder{})), flow.ErrDuplicateComputation, `"c"`)
	is(t, p.Add(flow.NewRowComputation("d", rowWithBatchTimers{})), flow.ErrMismatch, "OnTimers")
	is(t, p.Add(flow.NewRowComputation("d", nil)), flow.ErrMismatch, "no function")
}

type writerFunc func()

func (f writerFunc) Write(line []byte) (int, error) {
	f()
	return len(line), nil
}

func TestRunConnectsAgainUntilItsContextEnds(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	attempts := 0

	p := flow.NewPipeline("p")
	p.Connections = 1
	p.Logger = slog.New(slog.NewTextHandler(writerFunc(func() {
		if attempts++; attempts == 3 {
			cancel()
		}
	}), nil))
	check(p.Add(flow.NewRowComputation("c", recorder{})))
	check(p.Run(ctx, "host="+t.TempDir()))
	equal(t, attempts, 3)
}
