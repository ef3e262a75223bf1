package flow

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
)

// runBatch calls the handlers, and collects their effects and failures. Its own error ends the epoch.
func (rt *Runtime) runBatch(ctx context.Context) (err error) {
	defer func() {
		if r := recover(); r != nil {
			stop, ok := r.(interruption)
			if !ok {
				panic(r)
			}
			err = stop.cause
		}
	}()

	if rt.computation.row != nil {
		err = rt.runRowFunction(ctx)
	} else {
		err = rt.runBatchFunction(ctx)
	}
	if err == nil {
		rt.loadWrittenColumns()
	}
	return err
}

func (rt *Runtime) runRowFunction(ctx context.Context) error {
	for i := range int32(len(rt.itemKeys)) {
		rt.current = i
		if rt.keys[rt.itemKeys[i]].hasTimer && rt.mustDefer(Item{rt, i}) {
			rt.deferred = append(rt.deferred, i)
		} else if err := rt.attempt(ctx); err != nil {
			if _, err := rt.recordFailure(ctx, err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (rt *Runtime) runBatchFunction(ctx context.Context) error {
	rt.current = wholeBatch
	rt.isSetAside = zeroed(rt.isSetAside, len(rt.itemKeys))
	for len(rt.failures) < len(rt.itemKeys) {
		err := rt.attempt(ctx)
		if err == nil {
			break
		}
		if item, err := rt.recordFailure(ctx, err); err != nil || item == wholeBatch {
			return err
		}
	}
	return nil
}

// recordFailure returns the item at fault, or an error if that is none of them.
func (rt *Runtime) recordFailure(ctx context.Context, err error) (int32, error) {
	if ctx.Err() != nil || errors.As(err, new(epochError)) {
		return 0, err
	}
	f := failure{item: rt.current, err: err}
	var letter *deadLetter
	if errors.As(err, &letter) {
		f.setAside = true
		if f.item == wholeBatch && rt.isInCall(letter.item) {
			f.item = letter.item.index
			rt.isSetAside[f.item] = true
		}
	}
	if f.item == wholeBatch {
		rt.failures = nil
	}
	rt.failures = append(rt.failures, f)
	return f.item, nil
}

// isInCall reports whether the running call was given the item.
func (rt *Runtime) isInCall(it Item) bool {
	if it.rt != rt || rt.current != wholeBatch {
		return it == Item{rt, rt.current}
	}
	return int(it.index) < len(rt.isSetAside) && !rt.isSetAside[it.index]
}

// attempt makes one call, and keeps all its effects or none.
func (rt *Runtime) attempt(ctx context.Context) error {
	emitted, parents, timerChanges := len(rt.emitted), len(rt.parents), len(rt.timerChanges)

	if err := rt.server.endCall(rt.call(ctx)); err != nil {
		rt.dropEmittedFrom(emitted)
		rt.parents = rt.parents[:parents]
		rt.timerChanges = rt.timerChanges[:timerChanges]
		rt.dropStateChanges()
		return err
	}
	rt.keepStateChanges()
	if len(rt.timerChanges) > timerChanges {
		rt.noteTimers(rt.timerChanges[timerChanges:])
	}
	return nil
}

// call includes the encoding of states, which may run the user's code too.
func (rt *Runtime) call(ctx context.Context) (err error) {
	returned := false
	defer func() {
		if returned {
			return
		}
		r := recover()
		if stop, ok := r.(interruption); ok {
			err = stop.cause
		} else {
			err = fmt.Errorf("panic: %v\n%s", r, debug.Stack())
		}
	}()

	if rt.current == wholeBatch {
		err = rt.callBatchHandlers(ctx)
	} else {
		err = rt.callRowHandler(ctx, Item{rt, rt.current})
	}
	if err == nil {
		err = rt.encodeOpenStates()
	}
	returned = true
	return err
}

// Timers that an earlier version of the program has set are not to vanish unnoticed.
var errNoTimerHandler = errorOf(ErrMismatch, "the function handles no timers")

func (rt *Runtime) callRowHandler(ctx context.Context, it Item) error {
	switch c, s := rt.computation, it.stream(); {
	case s.Kind == inputStream:
		return c.row.OnMessage(ctx, rt, Message{it, Row{&s.rows, rt.itemPlaces[it.index]}})
	case s.Kind == visitStream:
		return c.rowVisit.OnVisit(ctx, rt, Visit{it})
	case c.rowTimer != nil:
		return c.rowTimer.OnTimer(ctx, rt, Timer{it})
	}
	return errNoTimerHandler
}

// callBatchHandlers passes on each run of items of one kind, less those that are set aside.
func (rt *Runtime) callBatchHandlers(ctx context.Context) error {
	rt.messages, rt.timers, rt.visits = rt.messages[:0], rt.timers[:0], rt.visits[:0]
	kind := inputStream
	for i := range int32(len(rt.itemKeys)) {
		it := Item{rt, i}
		if !rt.isInCall(it) {
			continue
		}
		s := it.stream()
		if s.Kind != kind {
			if err := rt.callBatchHandler(ctx); err != nil {
				return err
			}
		}
		switch kind = s.Kind; kind {
		case inputStream:
			rt.messages = append(rt.messages, Message{it, Row{&s.rows, rt.itemPlaces[i]}})
		case timerStream:
			rt.timers = append(rt.timers, Timer{it})
		case visitStream:
			rt.visits = append(rt.visits, Visit{it})
		}
	}
	return rt.callBatchHandler(ctx)
}

func (rt *Runtime) callBatchHandler(ctx context.Context) error {
	messages, timers, visits := rt.messages, rt.timers, rt.visits
	rt.messages, rt.timers, rt.visits = messages[:0], timers[:0], visits[:0]

	switch c := rt.computation; {
	case len(messages) > 0:
		return c.batch.OnMessages(ctx, rt, messages)
	case len(visits) > 0:
		return c.batchVisit.OnVisits(ctx, rt, visits)
	case len(timers) == 0:
		return nil
	case c.batchTimer != nil:
		return c.batchTimer.OnTimers(ctx, rt, timers)
	}
	return errNoTimerHandler
}
