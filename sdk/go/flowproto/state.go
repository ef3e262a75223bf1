// Package flowproto keeps a key's state as a protocol buffer.
package flowproto

import (
	"database/sql/driver"
	"fmt"

	"google.golang.org/protobuf/proto"

	"example.com/flow"
)

// Message is the pointer type of a generated message M.
type Message[M any] interface {
	*M
	proto.Message
}

// State returns the message in a bytea column of the key's state, which the handler changes in place, as
// with [flow.State]. NULL reads as an empty message, and unknown fields are kept.
func State[M any, P Message[M]](item flow.Item, column string) (P, error) {
	s, err := flow.StateColumn[stored[M, P]](item, column)
	if err != nil {
		return nil, err
	}
	return s.message, nil
}

type stored[M any, P Message[M]] struct{ message P }

func (s *stored[M, P]) Scan(value any) error {
	s.message = new(M)
	switch data := value.(type) {
	case nil:
		return nil
	case []byte:
		return proto.Unmarshal(data, s.message)
	}
	return fmt.Errorf("%w: a protocol buffer needs a bytea column", flow.ErrMismatch)
}

func (s stored[M, P]) Value() (driver.Value, error) {
	// Equal messages must give equal bytes, or an unchanged state would be written.
	return proto.MarshalOptions{Deterministic: true}.MarshalAppend([]byte{}, s.message)
}
