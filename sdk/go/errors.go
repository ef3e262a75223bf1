package flow

import (
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Errors to test for with [errors.Is].
var (
	// ErrDuplicateComputation means that a name was registered twice.
	ErrDuplicateComputation = errors.New("duplicate computation")
	// ErrUnknownComputation means that the server has no such pipeline, or no such companion in it.
	ErrUnknownComputation = errors.New("unknown computation")
	// ErrUnknownStream means that the computation has no such input, output or timer stream.
	ErrUnknownStream = errors.New("unknown stream")
	// ErrUnknownColumn means that a field or a name matches no column.
	ErrUnknownColumn = errors.New("unknown column")
	// ErrUnknownParameter means that the computation has no such parameter.
	ErrUnknownParameter = errors.New("unknown parameter")
	// ErrMismatch means that the program does not fit the definition in some other way, as when a field's
	// type cannot hold its column.
	ErrMismatch = errors.New("mismatch")
)

// SQLSTATEs.
const (
	inFailedTransaction = "25P02"
	undefinedColumn     = "42703"
	undefinedObject     = "42704"
	datatypeMismatch    = "42804"
	wrongObjectType     = "42809"
	queryCanceled       = "57014"
)

// The codes that the same mistakes have in a SQL handler, so that the server treats them alike.
var sqlstates = []struct {
	err  error
	code string
}{
	{ErrUnknownStream, undefinedObject},
	{ErrUnknownColumn, undefinedColumn},
	{ErrUnknownParameter, undefinedObject},
	{ErrMismatch, datatypeMismatch},
}

func errorOf(kind error, format string, args ...any) error {
	return fmt.Errorf("%w: %s", kind, fmt.Sprintf(format, args...))
}

// sqlstateOf gives "" for an error of the handler's own.
func sqlstateOf(err error) string {
	var serverError *pgconn.PgError
	if errors.As(err, &serverError) {
		return serverError.Code
	}
	for _, s := range sqlstates {
		if errors.Is(err, s.err) {
			return s.code
		}
	}
	return ""
}

// storableText is the error's text, less what PostgreSQL would refuse.
func storableText(err error) string {
	return strings.ReplaceAll(strings.ToValidUTF8(err.Error(), "\uFFFD"), "\x00", "\uFFFD")
}

type deadLetter struct {
	item   Item
	reason string
}

func (d *deadLetter) Error() string { return d.reason }

// An epochError is no item's fault, and ends the transaction.
type epochError struct{ error }

func (e epochError) Unwrap() error { return e.error }

// An interruption is the panic that ends a handler whose transaction is of no more use.
type interruption struct{ cause error }
