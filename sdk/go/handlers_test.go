package flow_test

import (
	"context"
	"errors"
	"reflect"
	"strings"
	"testing"
	"time"

	"example.com/flow"
)

type event struct {
	Key, Do string
	At      time.Time
}

type history struct {
	Key  string
	Seen []string
	Tags map[string]int
	Blob []byte
}

type note struct{ Text string }

var noon = time.Date(2025, 3, 1, 12, 0, 0, 0, time.UTC)

// must ends a test or a handler at an error.
func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func is(t *testing.T, err, kind error, text string) {
	t.Helper()
	if err == nil || kind != nil && !errors.Is(err, kind) || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want %v with %q", err, kind, text)
	}
}

func harness(c flow.Computation) *flow.Harness {
	return must(flow.NewHarness(c, flow.Definition{
		Inputs:       map[string]any{"events": event{}},
		Outputs:      map[string]any{"notes": note{}},
		GroupBy:      []string{"key"},
		State:        history{Tags: map[string]int{"default": 1}, Blob: []byte{0}},
		TimerStreams: []string{"other"},
		Parameters:   map[string]any{"limit": 3, "wait": "1 hour 1.5 s"},
	}))
}

func rowHarness(f func(*flow.Runtime, flow.Message) error) *flow.Harness {
	return harness(flow.NewRowComputation("c", flow.RowFunc(
		func(_ context.Context, rt *flow.Runtime, msg flow.Message) error { return f(rt, msg) })))
}

// send takes events as "key do", all at noon.
func send(h *flow.Harness, events ...string) error {
	var inputs []flow.Input
	for _, e := range events {
		key, do, _ := strings.Cut(e, " ")
		inputs = append(inputs, flow.Input{Row: event{key, do, noon}, EventTime: noon})
	}
	return h.Send(inputs...)
}

func notes(h *flow.Harness) (texts []string) {
	for _, e := range must(flow.Emitted[note](h, "notes")) {
		texts = append(texts, e.Row.Text)
	}
	return texts
}

// A recorder has all kinds of effect, and then does as its message says.
type recorder struct{}

func (recorder) OnMessage(_ context.Context, rt *flow.Runtime, msg flow.Message) error {
	e := must(flow.Decode[event](msg.Payload))
	state := must(flow.State[history](msg.Item))
	state.Seen = append(state.Seen, e.Do)
	state.Tags[e.Do]++
	state.Blob[0]++
	check(flow.Emit(rt, "", note{e.Key + " " + e.Do}))

	switch e.Do {
	case "add":
		return msg.AddTimer(e.At)
	case "set":
		return msg.SetTimer(e.At.Add(time.Minute))
	case "other":
		return msg.AddTimerWith(e.At.Add(time.Hour), flow.TimerOptions{Stream: "other"})
	case "cancel":
		return msg.CancelTimer("", e.At)
	case "cancel other":
		return msg.CancelTimers("other")
	case "clear":
		return msg.ClearState()
	case "restart":
		check(msg.ClearState())
		must(flow.State[history](msg.Item)).Seen = []string{"restarted"}
	case "rekey":
		state.Key = "z"
	case "fail", "panic", "dead":
		check(msg.AddTimer(e.At))
		check(msg.ClearState())
		if e.Do == "panic" {
			panic("on purpose")
		} else if e.Do == "dead" {
			return msg.DeadLetter("no good")
		}
		return errors.New("failed on purpose")
	}
	return nil
}

func (recorder) OnTimer(_ context.Context, rt *flow.Runtime, timer flow.Timer) error {
	key := must(flow.Get[string](timer.Key(), "key"))
	return flow.Emit(rt, "", note{key + " " + timer.Stream() + timer.TriggerTime().Format(" 15:04")})
}

func (recorder) OnVisit(_ context.Context, rt *flow.Runtime, visit flow.Visit) error {
	return flow.Emit(rt, "", note{must(flow.State[history](visit.Item)).Key + " " + visit.Stream()})
}

func recorderHarness() *flow.Harness { return harness(flow.NewRowComputation("c", recorder{})) }

func TestFailedCallsLeaveNoEffect(t *testing.T) {
	h := recorderHarness()
	err := send(h, "a one", "a fail", "b panic", "a dead", "a rekey", "a two")
	for _, text := range []string{"failed on purpose", "panic: on purpose", `column "key"`} {
		is(t, err, nil, text)
	}
	equal(t, must(flow.StoredState[history](h, "a")),
		&history{"a", []string{"one", "two"}, map[string]int{"default": 1, "one": 1, "two": 1}, []byte{2}})
	equal(t, must(flow.StoredState[history](h, "b")), (*history)(nil))
	equal(t, notes(h), []string{"a one", "a two"})
	equal(t, len(must(h.Timers("a"))), 0)
	equal(t, h.DeadLetters(), []string{"no good"})
}

func TestClearedStateStartsFromDefaults(t *testing.T) {
	h := recorderHarness()
	check(send(h, "a one", "b one", "c one"))
	check(send(h, "a two", "a clear", "a three", "b restart", "c clear"))
	equal(t, must(flow.StoredState[history](h, "a")),
		&history{"a", []string{"three"}, map[string]int{"default": 1, "three": 1}, []byte{1}})
	equal(t, must(flow.StoredState[history](h, "b")),
		&history{"b", []string{"restarted"}, map[string]int{"default": 1}, []byte{0}})
	equal(t, must(flow.StoredState[history](h, "c")), (*history)(nil))
}

func TestUnchangedStateIsNotWritten(t *testing.T) {
	var existed []bool
	h := rowHarness(func(_ *flow.Runtime, msg flow.Message) error {
		existed = append(existed, msg.StateExists())
		// This loses the JSON object's member, which must survive.
		must(flow.StateColumn[struct{ Other int }](msg.Item, "tags"))
		if must(flow.Get[string](msg.Payload, "do")) == "write" {
			*must(flow.RawState(msg.Item, "blob")) = []byte{}
		}
		return nil
	})
	check(send(h, "a read", "b write", "b read", "a read"))
	equal(t, existed, []bool{false, false, true, false})
	equal(t, must(flow.StoredState[history](h, "a")), (*history)(nil))
	equal(t, must(flow.StoredState[history](h, "b")), &history{"b", nil, map[string]int{"default": 1}, []byte{}})
}

func TestTimersAndVisits(t *testing.T) {
	h := recorderHarness()
	check(send(h, "a add", "a add", "b add", "b other", "b set", "c add", "c other", "c cancel", "c cancel other"))
	equal(t, must(h.Timers("b")), []time.Time{noon.Add(time.Minute), noon.Add(time.Hour)})
	check(h.AdvanceWatermark(flow.Infinity))
	check(h.Visit())
	equal(t, notes(h)[9:],
		[]string{"a timers 12:00", "b timers 12:01", "b other 13:00", "a visits", "b visits", "c visits"})
}

func TestDueTimerComesBeforeTheKeysNextMessage(t *testing.T) {
	h := recorderHarness()
	check(h.AdvanceWatermark(noon))
	check(send(h, "a add", "b set", "a next", "b next"))
	equal(t, notes(h), []string{"a add", "b set", "b next", "a timers 12:00", "a next"})
}

func TestBatchFunction(t *testing.T) {
	h := harness(flow.NewBatchComputation("c", flow.BatchFunc(
		func(_ context.Context, rt *flow.Runtime, msgs []flow.Message) error {
			var all []string
			for _, msg := range msgs {
				do := must(flow.Get[string](msg.Payload, "do"))
				state := must(flow.State[history](msg.Item))
				state.Seen, all = append(state.Seen, do), append(all, do)
				if do == "dead" {
					return msg.DeadLetter("no good")
				} else if do == "fail" {
					return errors.New("failed on purpose")
				}
			}
			return flow.Emit(rt, "", note{strings.Join(all, " ")})
		})))
	check(send(h, "a one", "a dead", "b two", "a three"))
	equal(t, must(flow.Emitted[note](h, "")),
		[]flow.EmittedRow[note]{{Row: note{"one two three"}, EventTime: noon, Parents: []string{"1", "3", "4"}}})
	is(t, send(h, "a four", "a fail", "a five"), nil, "failed on purpose")
	equal(t, must(flow.StoredState[history](h, "a")).Seen, []string{"one", "three", "four", "five"})
	equal(t, h.DeadLetters(), []string{"no good"})
}

func TestEmitOptionsAndBuilder(t *testing.T) {
	h := rowHarness(func(rt *flow.Runtime, msg flow.Message) error {
		hashed := flow.EmitOptions{IDSuffix: flow.PayloadHashSuffix()}
		check(flow.EmitWith(rt, "notes", note{"x"}, hashed))
		check(rt.Builder("notes").SetStruct(note{"x"}).EmitWith(hashed))
		check(rt.Builder("notes").Set("text", must(flow.Get[any](msg.Payload, "do"))).EmitWith(hashed))
		return flow.EmitWith(rt, "notes", note{"y"}, flow.EmitOptions{EventTime: flow.Infinity,
			Parents: []flow.Item{msg.Item}, Undistributed: true, IDSuffix: flow.UserSuffix("mine")})
	})
	check(send(h, "a one"))
	rows := must(flow.Emitted[note](h, ""))
	equal(t, notes(h), []string{"x", "x", "one", "y"})
	equal(t, []bool{rows[0].IDSuffix == rows[1].IDSuffix, rows[0].IDSuffix == rows[2].IDSuffix}, []bool{true, false})
	equal(t, rows[3], flow.EmittedRow[note]{note{"y"}, flow.Infinity, []string{"1"}, true, "mine"})
}

func TestFactsAndParameters(t *testing.T) {
	var got []any
	h := rowHarness(func(rt *flow.Runtime, msg flow.Message) error {
		old, isUpdate := msg.OldRow()
		got = []any{msg.Stream(), msg.Payload.Columns(), msg.EventTime(), msg.IsLate(), msg.IsBackfill(),
			msg.Watermark(), must(msg.InputWatermark("events")), isUpdate, must(flow.Get[string](old, "do")),
			must(flow.Parameter[int](rt, "limit")), must(flow.Parameter[time.Duration](rt, "wait")),
			rt.HasParameter("none"), rt.ParameterNames()}
		return nil
	})
	later := noon.Add(time.Hour)
	check(h.AdvanceWatermark(later))
	check(h.Send(flow.Input{Row: event{Do: "new"}, OldRow: event{Do: "old"}, Operation: flow.Update, EventTime: noon}))
	equal(t, got, []any{"events", []string{"key", "do", "at"}, noon, true, false, later, later, true, "old",
		3, time.Hour + 1500*time.Millisecond, false, []string{"limit", "wait"}})
}

func errorOf[T any](_ T, err error) error { return err }

func TestMistakesAreNamed(t *testing.T) {
	check(send(rowHarness(func(rt *flow.Runtime, msg flow.Message) error {
		is(t, errorOf(flow.Decode[struct{ UserID int }](msg.Payload)), flow.ErrUnknownColumn,
			`input "events" has no column "user_id"`)
		is(t, errorOf(flow.Decode[struct{ Key int }](msg.Payload)), flow.ErrMismatch, `int cannot hold column "key"`)
		is(t, errorOf(flow.Decode[int](msg.Payload)), flow.ErrMismatch, "must be a struct")
		is(t, errorOf(flow.StateColumn[string](msg.Item, "seen")), nil, `column "seen": it is NULL`)
		is(t, errorOf(flow.Parameter[int](rt, "none")), flow.ErrUnknownParameter, "none")
		is(t, errorOf(flow.Parameter[int](rt, "wait")), flow.ErrMismatch, "wait")
		is(t, errorOf(msg.InputWatermark("none")), flow.ErrUnknownStream, "none")
		is(t, flow.Emit(rt, "none", note{}), flow.ErrUnknownStream, "none")
		is(t, flow.Emit(rt, "", note{"\x00"}), nil, "zero byte")
		is(t, flow.EmitWith(rt, "", note{}, flow.EmitOptions{IDSuffix: flow.UserSuffix("")}), nil, "suffix")
		is(t, flow.EmitWith(rt, "", note{}, flow.EmitOptions{Parents: []flow.Item{{}}}), nil, "parent")
		is(t, rt.Builder("").Set("none", 1).Set("text", "x").Emit(), flow.ErrUnknownColumn, "none")
		is(t, rt.Builder("").Set("text", 1).Emit(), flow.ErrMismatch, "text")
		is(t, msg.AddTimer(noon), flow.ErrMismatch, "no timers")
		return nil
	}), "a one"))
}
