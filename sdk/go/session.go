package flow

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

// A session speaks the companion protocol on one connection. Once the handlers have shown which
// columns they use, a batch takes one round trip, which applies the one before and fetches this.
type session struct {
	ctx         context.Context // ends when the batch in hand is given up
	conn        *pgx.Conn
	computation *Computation
	log         *slog.Logger

	layout []byte // as the server sent it
	rt     *Runtime
	answer []byte // kept for its memory

	savepoint savepointState
	sqlError  error // the running call's last

	// A timer sets this, as reading the clock would take as long as a simple handler.
	heartbeatIsDue atomic.Bool
	heartbeat      *time.Timer
}

// The server closes a connection that is silent for handler_timeout, which a batch of calls may outlast.
const heartbeatInterval = 100 * time.Millisecond

func (s *session) resetHeartbeat() {
	if s.heartbeat == nil {
		s.heartbeat = time.AfterFunc(heartbeatInterval, func() { s.heartbeatIsDue.Store(true) })
	}
	s.heartbeat.Reset(heartbeatInterval)
	s.heartbeatIsDue.Store(false)
}

func (s *session) endCall(err error) error {
	if s.savepoint == savepointOpen {
		err = s.closeSavepoint(err)
	}
	if !s.heartbeatIsDue.Load() {
		return err
	}
	s.resetHeartbeat()
	step := s.newStep()
	s.addRelease(step)
	step.add("SELECT FROM flow.fetch()")
	if _, lost := step.run(); lost != nil {
		return epochError{errors.Join(err, lost)}
	}
	return err
}

func (s *session) attach(ctx context.Context, pipeline string) error {
	var layout string
	err := s.conn.QueryRow(ctx, "SELECT flow.attach($1, $2, $3)::text",
		pipeline, s.computation.name, s.computation.handlesTimers()).Scan(&layout)
	var refusal *pgconn.PgError
	if errors.As(err, &refusal) && (refusal.Code == undefinedObject || refusal.Code == wrongObjectType) {
		return errorOf(ErrUnknownComputation, "%s", strings.TrimSpace(refusal.Message+". "+refusal.Hint))
	} else if err != nil {
		return err
	}
	return s.useLayout([]byte(layout))
}

func (s *session) useLayout(text []byte) error {
	if bytes.Equal(text, s.layout) {
		return nil
	}
	var l layout
	if err := json.Unmarshal(text, &l); err != nil {
		return errorOf(ErrMismatch, "cannot read the server's layout: %v", err)
	}
	rt, err := newRuntime(s.computation, &l, s)
	if err == nil {
		s.layout, s.rt = text, rt
	}
	return err
}

// close waits for the server to hear of it, so that the partitions are free for others at once.
func (s *session) close() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	_ = s.conn.Close(ctx) // It is closed whatever the error.
	select {
	case <-s.conn.PgConn().CleanupDone():
	case <-ctx.Done():
	}
}

func (s *session) exec(sql string) error { return s.conn.PgConn().Exec(s.ctx, sql).Close() }

func (s *session) awaitWork(ctx context.Context) error {
	return s.conn.PgConn().Exec(ctx, "CALL flow.await_work()").Close()
}

func (s *session) rollBack() error { return s.exec("ROLLBACK") }

func (s *session) runEpoch() error {
	s.savepoint = noSavepoint
	step := s.newStep()
	step.add("BEGIN ISOLATION LEVEL READ COMMITTED")
	for {
		if more, err := s.fetch(step); err != nil {
			return err
		} else if !more {
			return s.exec("COMMIT")
		}
		s.resetHeartbeat()
		if err := s.rt.runBatch(s.ctx); err != nil {
			return err
		}
		if failures := s.rt.failures; len(failures) > 0 {
			s.log.Warn("handler failed", "failures", len(failures), "first", failures[0].err)
		}
		step = s.newStep()
		s.addRelease(step)
		s.addAnswer(step)
	}
}

// fetch ends the step, and returns false if the epoch has no further batch.
func (s *session) fetch(step *step) (bool, error) {
	var wanted []*column
	var sql strings.Builder
	sql.WriteString("SELECT streams, keys, states, layout::text")
	for _, c := range s.rt.columns {
		if c.wanted {
			// Under a new layout the column may be gone.
			sql.WriteString(", CASE WHEN layout IS NULL THEN " + c.call + " END")
			wanted = append(wanted, c)
		}
	}
	step.add(sql.String() + " FROM flow.fetch()")
	row, err := step.run()
	if row == nil {
		return false, err
	}

	streams, keys, states, layout := row[0], row[1], row[2], row[3]
	if layout != nil {
		if err := s.useLayout(layout); err != nil {
			return false, err
		}
		wanted = nil
	}
	rt := s.rt
	rt.itemStreams = appendIndexes(rt.itemStreams[:0], streams)
	rt.itemKeys = appendIndexes(rt.itemKeys[:0], keys)
	rt.keys = rt.keys[:0]
	for at := arrayHeaderSize + 4; at < len(states); at += 5 {
		rt.keys = append(rt.keys, keyStatus{stored: states[at] != 0})
	}
	rt.beginBatch()
	return true, fillColumns(wanted, row[4:])
}

func (s *session) loadWanted() error {
	if err := s.failedSQL(); err != nil {
		return err
	}
	missing := s.rt.missingColumns()
	calls := make([]string, len(missing))
	for i, c := range missing {
		calls[i] = c.call
	}
	step := s.newStep()
	step.add("SELECT " + strings.Join(calls, ", "))
	row, err := step.run()
	if err == nil {
		err = fillColumns(missing, row)
	}
	if err != nil {
		// A column that can never be fetched must not fail the batches that do not use it.
		for _, c := range missing {
			c.wanted = false
		}
		return epochError{err}
	}
	return nil
}

func fillColumns(columns []*column, arrays [][]byte) (err error) {
	for i, c := range columns {
		if c.values, err = splitArray(c.values[:0], arrays[i]); err != nil {
			return err
		}
		c.loaded = true
	}
	return nil
}

// A step is the statements of one round trip. All values in it are binary.
type step struct {
	session *session
	batch   pgconn.Batch
	err     error
}

var allBinary = []int16{pgx.BinaryFormatCode}

func (s *session) newStep() *step { return &step{session: s} }

func (st *step) add(sql string, arguments ...[]byte) {
	if st.err != nil {
		return
	}
	// pgx prepares each text only once.
	var statement *pgconn.StatementDescription
	if statement, st.err = st.session.conn.Prepare(st.session.ctx, sql, sql); st.err == nil {
		st.batch.ExecPrepared(statement.Name, arguments, allBinary, allBinary)
	}
}

// run returns the last statement's row, if it has one.
func (st *step) run() (row [][]byte, err error) {
	if st.err != nil {
		return nil, st.err
	}
	results := st.session.conn.PgConn().ExecBatch(st.session.ctx, &st.batch)
	for results.NextResult() {
		row = nil
		reader := results.ResultReader()
		for reader.NextRow() {
			row = cloneRow(reader.Values())
		}
		_, _ = reader.Close() // Its error is that of the results too.
	}
	if err := results.Close(); err != nil {
		return nil, err
	}
	return row, nil
}

func cloneRow(values [][]byte) [][]byte {
	row := make([][]byte, len(values))
	for i, value := range values {
		row[i] = bytes.Clone(value)
	}
	return row
}
