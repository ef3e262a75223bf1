package flow

import "context"

// A RowFunction handles messages one at a time. It may also be a [RowTimerFunction] and a
// [RowVisitFunction]. One value serves all connections, so it must be safe for concurrent use.
type RowFunction interface {
	OnMessage(ctx context.Context, rt *Runtime, msg Message) error
}

// A RowTimerFunction handles the timers of a [RowFunction].
type RowTimerFunction interface {
	OnTimer(ctx context.Context, rt *Runtime, timer Timer) error
}

// A RowVisitFunction handles the visits of a [RowFunction].
type RowVisitFunction interface {
	OnVisit(ctx context.Context, rt *Runtime, visit Visit) error
}

// A BatchFunction handles many messages, of any keys, in one call. It may also be a
// [BatchTimerFunction] and a [BatchVisitFunction]. After an error the server splits the batch until it
// has found the item at fault. One value serves all connections, so it must be safe for concurrent use.
type BatchFunction interface {
	OnMessages(ctx context.Context, rt *Runtime, msgs []Message) error
}

// A BatchTimerFunction handles the timers of a [BatchFunction].
type BatchTimerFunction interface {
	OnTimers(ctx context.Context, rt *Runtime, timers []Timer) error
}

// A BatchVisitFunction handles the visits of a [BatchFunction].
type BatchVisitFunction interface {
	OnVisits(ctx context.Context, rt *Runtime, visits []Visit) error
}

// RowFunc makes a plain function a [RowFunction].
type RowFunc func(ctx context.Context, rt *Runtime, msg Message) error

// OnMessage calls f.
func (f RowFunc) OnMessage(ctx context.Context, rt *Runtime, msg Message) error {
	return f(ctx, rt, msg)
}

// BatchFunc makes a plain function a [BatchFunction].
type BatchFunc func(ctx context.Context, rt *Runtime, msgs []Message) error

// OnMessages calls f.
func (f BatchFunc) OnMessages(ctx context.Context, rt *Runtime, msgs []Message) error {
	return f(ctx, rt, msgs)
}

// A Computation is a function under the name that it has in the pipeline's definition.
type Computation struct {
	name     string
	isSource bool

	row      RowFunction
	rowTimer RowTimerFunction
	rowVisit RowVisitFunction

	batch      BatchFunction
	batchTimer BatchTimerFunction
	batchVisit BatchVisitFunction
}

// NewRowComputation serves what flow.add_computation defined under that name.
func NewRowComputation(name string, f RowFunction) Computation {
	return Computation{name: name, row: f}.withOptionalHandlers(f)
}

// NewBatchComputation is [NewRowComputation] for a [BatchFunction].
func NewBatchComputation(name string, f BatchFunction) Computation {
	return Computation{name: name, batch: f}.withOptionalHandlers(f)
}

// NewRowSourceComputation is the handler of what flow.add_source defined under that name.
func NewRowSourceComputation(name string, f RowFunction) Computation {
	return Computation{name: name, isSource: true, row: f}.withOptionalHandlers(f)
}

// NewBatchSourceComputation is [NewRowSourceComputation] for a [BatchFunction].
func NewBatchSourceComputation(name string, f BatchFunction) Computation {
	return Computation{name: name, isSource: true, batch: f}.withOptionalHandlers(f)
}

func (c Computation) withOptionalHandlers(f any) Computation {
	c.rowTimer, _ = f.(RowTimerFunction)
	c.rowVisit, _ = f.(RowVisitFunction)
	c.batchTimer, _ = f.(BatchTimerFunction)
	c.batchVisit, _ = f.(BatchVisitFunction)
	return c
}

func (c *Computation) handlesTimers() bool {
	return c.row != nil && c.rowTimer != nil || c.batch != nil && c.batchTimer != nil
}

func (c *Computation) handlesVisits() bool {
	return c.row != nil && c.rowVisit != nil || c.batch != nil && c.batchVisit != nil
}

// check refuses handlers that would never be called.
func (c *Computation) check() error {
	switch {
	case c.row == nil && c.batch == nil:
		return errorOf(ErrMismatch, "%q has no function", c.name)
	case !c.handlesTimers() && (c.rowTimer != nil || c.batchTimer != nil):
		return errorOf(ErrMismatch, "%q: OnTimer goes with OnMessage, and OnTimers with OnMessages", c.name)
	case !c.handlesVisits() && (c.rowVisit != nil || c.batchVisit != nil):
		return errorOf(ErrMismatch, "%q: OnVisit goes with OnMessage, and OnVisits with OnMessages", c.name)
	}
	return nil
}

func (c *Computation) checkAgainst(l *layout) error {
	switch {
	case l.IsSource && !c.isSource:
		return errorOf(ErrMismatch, "%q is a source, and is not registered as one", c.name)
	case !l.IsSource && c.isSource:
		return errorOf(ErrMismatch, "%q is registered as a source, and is not one", c.name)
	}
	for _, s := range l.Streams {
		if s.Kind == visitStream && !c.handlesVisits() {
			return errorOf(ErrMismatch, "%q has visit_every, and its function handles no visits", c.name)
		}
	}
	return nil
}
