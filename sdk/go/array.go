package flow

import (
	"encoding/binary"
	"errors"
)

// PostgreSQL's binary form of arrays with one dimension. Throughout the package a value is its bytes
// on the wire, which never change, and NULL is nil.

var be = binary.BigEndian

var errBadArray = errors.New("the server sent a malformed array")

const (
	emptyArraySize  = 12
	arrayHeaderSize = 20
	nullLength      = 0xFFFFFFFF
)

// splitArray appends the elements, as parts of data.
func splitArray(values [][]byte, data []byte) ([][]byte, error) {
	if len(data) <= emptyArraySize {
		return values, nil
	}
	if len(data) < arrayHeaderSize || be.Uint32(data) != 1 {
		return nil, errBadArray
	}
	for data = data[arrayHeaderSize:]; len(data) >= 4; {
		length := be.Uint32(data)
		data = data[4:]
		if length == nullLength {
			values = append(values, nil)
			continue
		}
		if int64(length) > int64(len(data)) {
			return nil, errBadArray
		}
		values = append(values, data[:length:length])
		data = data[length:]
	}
	return values, nil
}

// appendIndexes appends the elements of an int[] with no NULL, counted from 0.
func appendIndexes(indexes []int32, data []byte) []int32 {
	for at := arrayHeaderSize; at+8 <= len(data); at += 8 {
		indexes = append(indexes, int32(be.Uint32(data[at+4:]))-1)
	}
	return indexes
}

// appendArray appends an array of n elements, each of which is appended by one of the functions below.
func appendArray(buf []byte, elementType oid, n int, element func(buf []byte, i int) []byte) []byte {
	const dimensions, hasNulls, lowerBound = 1, 1, 1
	for _, word := range [...]uint32{dimensions, hasNulls, uint32(elementType), uint32(n), lowerBound} {
		buf = be.AppendUint32(buf, word)
	}
	for i := range n {
		buf = element(buf, i)
	}
	return buf
}

func appendValue(buf, value []byte) []byte {
	if value == nil {
		return be.AppendUint32(buf, nullLength)
	}
	return append(be.AppendUint32(buf, uint32(len(value))), value...)
}

func appendInt(buf []byte, n int32) []byte {
	return be.AppendUint64(buf, 4<<32|uint64(uint32(n)))
}

func appendBool(buf []byte, b bool) []byte {
	if b {
		return append(buf, 0, 0, 0, 1, 1)
	}
	return append(buf, 0, 0, 0, 1, 0)
}

// appendText takes "" for NULL.
func appendText(buf []byte, s string) []byte {
	if s == "" {
		return appendValue(buf, nil)
	}
	return append(be.AppendUint32(buf, uint32(len(s))), s...)
}

func appendTime(buf []byte, t timestamp) []byte {
	if t == noTime {
		return appendValue(buf, nil)
	}
	return be.AppendUint64(be.AppendUint32(buf, 8), uint64(t))
}

// An arena copies many small values into few allocations. It reuses none, as strings may point there.
type arena struct{ free []byte }

func (a *arena) clone(value []byte) []byte {
	const chunkSize = 16 << 10

	if value == nil {
		return nil
	}
	if len(value) >= len(a.free) {
		a.free = make([]byte, max(chunkSize, len(value)))
	}
	n := copy(a.free, value)
	value, a.free = a.free[:n:n], a.free[n:]
	return value
}
