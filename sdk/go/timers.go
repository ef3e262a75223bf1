package flow

import (
	"math"
	"time"
)

// TimerOptions are the less common choices for a timer.
type TimerOptions struct {
	// Stream is a timer stream from flow.add_timer_stream. "" means the default one.
	Stream string
	// EventTime is the timer's event time, if not zero.
	EventTime time.Time
}

// AddTimer adds a timer for the item's key. Those at the same time collapse into one.
func (it Item) AddTimer(at time.Time) error { return it.AddTimerWith(at, TimerOptions{}) }

// AddTimerWith is [Item.AddTimer] with options.
func (it Item) AddTimerWith(at time.Time, options TimerOptions) error {
	return it.changeTimers(addTimer, timestampOf(at), options)
}

// SetTimer cancels the key's other timers in the timer stream, and adds this one.
func (it Item) SetTimer(at time.Time) error { return it.SetTimerWith(at, TimerOptions{}) }

// SetTimerWith is [Item.SetTimer] with options.
func (it Item) SetTimerWith(at time.Time, options TimerOptions) error {
	return it.changeTimers(setTimer, timestampOf(at), options)
}

// CancelTimers cancels the key's timers in that timer stream or, with "", in all.
func (it Item) CancelTimers(stream string) error {
	return it.changeTimers(cancelTimers, noTime, TimerOptions{Stream: stream})
}

// CancelTimer is [Item.CancelTimers] for only the timers at that time.
func (it Item) CancelTimer(stream string, at time.Time) error {
	return it.changeTimers(cancelTimers, timestampOf(at), TimerOptions{Stream: stream})
}

type timerAction uint8

const (
	addTimer timerAction = iota
	setTimer
	cancelTimers
)

var timerActionNames = [...]string{"add", "set", "cancel"}

const allStreams = -1

type timerChange struct {
	item, stream  int32
	at, eventTime timestamp
	action        timerAction
	streamIsNamed bool
}

func (it Item) changeTimers(action timerAction, at timestamp, options TimerOptions) error {
	rt := it.rt
	if !rt.computation.handlesTimers() {
		return errNoTimerHandler
	}
	change := timerChange{it.index, allStreams, at, optionalTimestamp(options.EventTime), action,
		options.Stream != ""}
	if action != cancelTimers || change.streamIsNamed {
		var err error
		if change.stream, err = rt.findTimerStream(options.Stream); err != nil {
			return err
		}
	}
	rt.timerChanges = append(rt.timerChanges, change)
	return nil
}

func (rt *Runtime) findTimerStream(name string) (int32, error) {
	for i := range rt.streams {
		if s := &rt.streams[i]; s.Kind == timerStream && (s.Name == name || name == "" && s.IsDefault) {
			return int32(i), nil
		}
	}
	if name == "" {
		return 0, errorOf(ErrUnknownStream, "timers need a computation with group_by or state")
	}
	return 0, errorOf(ErrUnknownStream, "there is no timer stream %q", name)
}

// noteTimers prepares for mustDefer. It overlooks cancelling, since deferring too much does no harm.
func (rt *Runtime) noteTimers(changes []timerChange) {
	for _, change := range changes {
		if change.action == cancelTimers {
			continue
		}
		s, key := &rt.streams[change.stream], rt.itemKeys[change.item]
		for len(s.earliest) < len(rt.keys) {
			s.earliest = append(s.earliest, noTime)
		}
		earliest := s.earliest[key]
		if change.action == setTimer || earliest == noTime {
			earliest = math.MaxInt64
		}
		s.earliest[key] = min(earliest, change.at)
		rt.keys[key].hasTimer = true
	}
}

// mustDefer reports whether a timer that this batch has given the item's key is due before the item.
func (rt *Runtime) mustDefer(it Item) bool {
	key := it.key()
	k := &rt.keys[key]
	for i := 0; i < len(rt.streams) && !k.deferred; i++ {
		if s := &rt.streams[i]; len(s.earliest) > 0 && s.earliest[key] != noTime {
			horizon := it.timestamp(s.horizon)
			k.deferred = horizon != noTime && s.earliest[key] <= horizon
		}
	}
	return k.deferred
}
