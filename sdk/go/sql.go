package flow

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A Querier runs SQL, with the methods of a [pgx.Tx].
type Querier interface {
	Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error)
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
	QueryRow(ctx context.Context, sql string, args ...any) pgx.Row
}

// SQL returns the epoch's transaction, so that what the handler does there happens exactly once. It is
// taken back if the handler fails, and a statement that fails is the handler's failure too. Query reads
// all its rows at once. The computation's own state table is out of bounds.
func (rt *Runtime) SQL() Querier { return rt.server.sql() }

type savepointState uint8

const (
	noSavepoint   savepointState = iota
	savepointOpen                // by the running call
	savepointDone                // to be released by whatever is sent next
)

const (
	setSavepoint      = "SAVEPOINT flow_call"
	releaseSavepoint  = "RELEASE flow_call"
	rollBackSavepoint = "ROLLBACK TO flow_call"
)

func (s *session) sql() Querier { return handlerSQL{s} }

// openSavepoint ends the handler if the transaction is lost.
func (s *session) openSavepoint() {
	var err error
	switch s.savepoint {
	case noSavepoint:
		err = s.exec(setSavepoint)
	case savepointDone:
		err = s.exec(releaseSavepoint + "; " + setSavepoint)
	}
	if err != nil {
		panic(interruption{epochError{err}})
	}
	s.savepoint = savepointOpen
}

// failedSQL returns the handler's error that has left the transaction unusable, if there is one.
func (s *session) failedSQL() error {
	if s.conn.PgConn().TxStatus() == 'E' {
		return s.sqlError
	}
	return nil
}

func (s *session) addRelease(step *step) {
	if s.savepoint == savepointDone {
		step.add(releaseSavepoint)
		s.savepoint = noSavepoint
	}
}

func (s *session) closeSavepoint(err error) error {
	s.savepoint = savepointDone
	failed := s.failedSQL()
	s.sqlError = nil

	if s.conn.IsClosed() || s.conn.PgConn().TxStatus() == 'I' {
		return epochError{errors.Join(errors.New("the transaction ended in a handler"), err)}
	}
	if err == nil {
		err = failed
	} else if failed != nil && !errors.Is(err, failed) {
		// The server must learn of a deadlock, even if the handler has not wrapped it.
		err = fmt.Errorf("%w; after: %w", err, failed)
	}
	if err != nil {
		if lost := s.exec(rollBackSavepoint); lost != nil {
			return epochError{lost}
		}
	}
	return err
}

type handlerSQL struct{ s *session }

func (h handlerSQL) note(err error) error {
	if err != nil && (h.s.sqlError == nil || sqlstateOf(err) != inFailedTransaction) {
		h.s.sqlError = err
	}
	return err
}

func (h handlerSQL) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	h.s.openSavepoint()
	tag, err := h.s.conn.Exec(ctx, sql, args...)
	return tag, h.note(err)
}

func (h handlerSQL) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	h.s.openSavepoint()
	rows, _ := h.s.conn.Query(ctx, sql, args...) // Its error is that of the rows too.
	read := &readRows{Rows: rows, fields: slices.Clone(rows.FieldDescriptions())}
	for rows.Next() {
		read.left = append(read.left, cloneRow(rows.RawValues()))
	}
	return read, h.note(rows.Err())
}

func (h handlerSQL) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	rows, _ := h.Query(ctx, sql, args...)
	return firstRow{rows}
}

// readRows leave the connection free, for the columns that the handler may ask for between two rows.
type readRows struct {
	pgx.Rows // closed
	fields   []pgconn.FieldDescription
	left     [][][]byte
	current  [][]byte
	err      error
}

func (r *readRows) Close()                                       { r.left = nil }
func (r *readRows) FieldDescriptions() []pgconn.FieldDescription { return r.fields }
func (r *readRows) RawValues() [][]byte                          { return r.current }

func (r *readRows) Err() error {
	if r.err != nil {
		return r.err
	}
	return r.Rows.Err()
}

func (r *readRows) Next() bool {
	if len(r.left) == 0 || r.Err() != nil {
		return false
	}
	r.current, r.left = r.left[0], r.left[1:]
	return true
}

func (r *readRows) Scan(targets ...any) error {
	if len(targets) == 1 {
		if scanner, ok := targets[0].(pgx.RowScanner); ok {
			r.err = scanner.ScanRow(r)
			return r.err
		}
	}
	r.err = pgx.ScanRow(r.TypeMap(), r.fields, r.current, targets...)
	return r.err
}

func (r *readRows) Values() ([]any, error) {
	values, targets := make([]any, len(r.fields)), make([]any, len(r.fields))
	for i := range values {
		targets[i] = &values[i]
	}
	return values, r.Scan(targets...)
}

type firstRow struct{ rows pgx.Rows }

func (f firstRow) Scan(targets ...any) error {
	if f.rows.Next() {
		return f.rows.Scan(targets...)
	}
	if err := f.rows.Err(); err != nil {
		return err
	}
	return pgx.ErrNoRows
}
