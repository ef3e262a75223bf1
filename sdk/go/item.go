package flow

import "time"

// An Item is what a [Message], a [Timer] and a [Visit] have in common. It is valid during the handler's
// call, and on its goroutine.
type Item struct {
	rt    *Runtime
	index int32
}

// A Message is a row of one of the computation's inputs.
type Message struct {
	Item
	// Payload is the row; for a delete, the one that was deleted.
	Payload Row
}

// A Timer is one that has fired.
type Timer struct{ Item }

// A Visit is the periodic call for a key that has a state.
type Visit struct{ Item }

// An Operation is what happened to a row of a source that has changes => true.
type Operation string

// The operations. Without changes => true, all messages are inserts.
const (
	Insert Operation = "insert"
	Update Operation = "update"
	Delete Operation = "delete"
)

type facts struct {
	eventTime, systemTime, triggerTime, watermark *column
	messageID, isLate, isBackfill, operation      *column
}

func (it Item) stream() *stream { return &it.rt.streams[it.rt.itemStreams[it.index]] }

func (it Item) key() int32 { return it.rt.itemKeys[it.index] }

func (it Item) timestamp(fact *column) timestamp {
	if value := it.rt.value(fact, it.index); value != nil {
		return timestamp(be.Uint64(value))
	}
	return noTime
}

func (it Item) time(fact *column) time.Time {
	if t := it.timestamp(fact); t != noTime {
		return t.time()
	}
	return time.Time{}
}

func (it Item) flag(fact *column) bool {
	value := it.rt.value(fact, it.index)
	return value != nil && value[0] != 0
}

// Stream returns the name of the item's input or timer stream, or "visits".
func (it Item) Stream() string { return it.stream().Name }

// Key returns the item's key, which has no columns if the computation has no group_by.
func (it Item) Key() Row { return Row{&it.rt.keyRows, it.key()} }

// ID returns a text that identifies the item, and is the same whenever it is delivered again.
func (it Item) ID() string { return decodeString(it.rt.value(it.rt.facts.messageID, it.index)) }

// EventTime returns the item's event time; a visit's is the wall clock.
func (it Item) EventTime() time.Time { return it.time(it.rt.facts.eventTime) }

// SystemTime returns when the item's source row arrived; for a timer, the arrival time that is reached.
func (it Item) SystemTime() time.Time { return it.time(it.rt.facts.systemTime) }

// IsLate reports whether the item's event time is before the watermark or, for a timer, was when set.
func (it Item) IsLate() bool { return it.flag(it.rt.facts.isLate) }

// IsBackfill reports whether the item comes from a backfill.
func (it Item) IsBackfill() bool { return it.flag(it.rt.facts.isBackfill) }

// Watermark returns the least of the inputs' watermarks at this item. It is [NegativeInfinity] until
// event time moves, and [Infinity] once finite inputs have ended.
func (it Item) Watermark() time.Time { return it.time(it.rt.facts.watermark) }

// InputWatermark returns the watermark of one input at this item, or [ErrUnknownStream].
func (it Item) InputWatermark(input string) (time.Time, error) {
	for i := range it.rt.streams {
		if s := &it.rt.streams[i]; s.Kind == inputStream && s.Name == input {
			return it.time(s.watermark), nil
		}
	}
	return time.Time{}, errorOf(ErrUnknownStream, "there is no input %q", input)
}

// DeadLetter returns an error that, when the handler returns it, moves the item to the dead letters
// whatever the computation's on_error is. The call has no other effect, and a batch function is then
// called again without the item.
func (it Item) DeadLetter(reason string) error { return &deadLetter{it, reason} }

// Operation returns what happened to the row.
func (m Message) Operation() Operation {
	return Operation(decodeString(m.rt.value(m.rt.facts.operation, m.index)))
}

// OldRow returns the row as it was before an update, and false for any other operation.
func (m Message) OldRow() (Row, bool) {
	return Row{&m.stream().oldRows, m.Payload.index}, m.Operation() == Update
}

// TriggerTime returns the time that the timer was set for.
func (t Timer) TriggerTime() time.Time { return t.time(t.rt.facts.triggerTime) }
