package flowproto_test

import (
	"bytes"
	"context"
	"testing"

	"google.golang.org/protobuf/types/known/wrapperspb"

	"example.com/flow"
	"example.com/flow/flowproto"
)

func TestState(t *testing.T) {
	type event struct{ Add int64 }
	type state struct{ Total []byte }

	add := func(_ context.Context, _ *flow.Runtime, msg flow.Message) error {
		total, err := flowproto.State[wrapperspb.Int64Value](msg.Item, "total")
		if err != nil {
			return err
		}
		e, err := flow.Decode[event](msg.Payload)
		if total.Value += e.Add; e.Add < 0 {
			return msg.DeadLetter("negative")
		}
		return err
	}
	h, err := flow.NewHarness(flow.NewRowComputation("c", flow.RowFunc(add)),
		flow.Definition{Inputs: map[string]any{"events": event{}}, State: state{}})
	if err != nil {
		t.Fatal(err)
	}

	err = h.Send(flow.Input{Row: event{0}})
	if s, _ := flow.StoredState[state](h); err != nil || s != nil {
		t.Errorf("an unchanged message gave %v, %v", s, err)
	}
	err = h.Send(flow.Input{Row: event{2}}, flow.Input{Row: event{-1}}, flow.Input{Row: event{3}})
	if s, _ := flow.StoredState[state](h); err != nil || !bytes.Equal(s.Total, []byte{0x08, 5}) {
		t.Errorf("got %v, %v", s, err)
	}
}
