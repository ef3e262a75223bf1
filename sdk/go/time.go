package flow

import (
	"math"
	"time"
)

// PostgreSQL's 'infinity' and '-infinity', for times, dates and watermarks. They are later and earlier
// than any other time that it can store, and any time beyond them is stored as they are.
var (
	Infinity         = timestamp(math.MaxInt64).time()
	NegativeInfinity = timestamp(math.MinInt64).time()
)

// A timestamp is in microseconds since 2000, as on the wire.
type timestamp int64

const (
	// noTime is outside PostgreSQL's range, and stands for NULL.
	noTime timestamp = math.MinInt64 + 1

	unixSecondsAt2000 = 946_684_800
	secondsPerDay     = 86_400
)

func (t timestamp) time() time.Time {
	return time.Unix(int64(t)/1e6+unixSecondsAt2000, int64(t)%1e6*1e3).UTC()
}

func timestampOf(t time.Time) timestamp {
	switch {
	case !t.Before(Infinity):
		return math.MaxInt64
	case !t.After(NegativeInfinity):
		return math.MinInt64
	}
	return timestamp((t.Unix()-unixSecondsAt2000)*1e6 + int64(t.Nanosecond()/1e3))
}

func optionalTimestamp(t time.Time) timestamp {
	if t.IsZero() {
		return noTime
	}
	return timestampOf(t)
}

// wallClock is the time in UTC that reads as t does in its own zone.
func wallClock(t time.Time) time.Time {
	if !t.Before(Infinity) || !t.After(NegativeInfinity) {
		return t
	}
	_, offset := t.Zone()
	return t.Add(time.Duration(offset) * time.Second).UTC()
}

func timeOfDate(days int32) time.Time {
	switch days {
	case math.MaxInt32:
		return Infinity
	case math.MinInt32:
		return NegativeInfinity
	}
	return time.Unix(int64(days)*secondsPerDay+unixSecondsAt2000, 0).UTC()
}

func dateOf(t time.Time) int32 {
	switch {
	case !t.Before(Infinity):
		return math.MaxInt32
	case !t.After(NegativeInfinity):
		return math.MinInt32
	}
	midnight := wallClock(t).Truncate(24 * time.Hour)
	return int32((midnight.Unix() - unixSecondsAt2000) / secondsPerDay)
}
