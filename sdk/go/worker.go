package flow

import (
	"context"
	"errors"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	shortestBackoff = 20 * time.Millisecond
	longestBackoff  = 5 * time.Second

	// The server halves a failing batch, and should get through that with no pause of ours.
	failuresWithoutBackoff = 16
)

// A worker keeps one connection going. Its methods take two contexts: running ends with the request to
// stop, and work when the batch in hand is given up too.
type worker struct {
	config      *pgx.ConnConfig
	pipeline    string
	computation *Computation
	log         *slog.Logger
	failures    int // since the last epoch that committed
}

func (w *worker) run(running, work context.Context) error {
	for {
		err := w.serve(running, work)
		if running.Err() != nil {
			return nil
		}
		if isPermanent(err) {
			return err
		}
		w.log.Warn("connecting again", "error", err)
		pause(running, backoff(w.failures))
		w.failures++
	}
}

// serve returns when its connection is of no more use.
func (w *worker) serve(running, work context.Context) error {
	conn, err := pgx.ConnectConfig(running, w.config)
	if err != nil {
		return err
	}
	s := &session{ctx: work, conn: conn, computation: w.computation, log: w.log}
	defer s.close()
	if err := s.attach(running, w.pipeline); err != nil {
		return err
	}

	w.failures = 0
	for running.Err() == nil {
		if err := s.awaitWork(running); sqlstateOf(err) == queryCanceled {
			continue // to stop, or by a statement_timeout
		} else if err != nil {
			return err
		}

		err := s.runEpoch()
		if err == nil {
			w.failures = 0
			continue
		}
		if errors.Is(err, ErrMismatch) || s.rollBack() != nil {
			return err
		}
		w.log.Warn("epoch rolled back", "error", err)
		if w.failures++; w.failures > failuresWithoutBackoff {
			pause(running, backoff(w.failures-failuresWithoutBackoff))
		}
	}
	return nil
}

func isPermanent(err error) bool {
	// A wrong role, password or database; no extension; no privilege.
	codes := []string{"28000", "28P01", "3D000", "3F000", "42883", "42501"}
	return errors.Is(err, ErrUnknownComputation) || errors.Is(err, ErrMismatch) ||
		slices.Contains(codes, sqlstateOf(err))
}

// backoff is partly random, so that companions do not all return at once.
func backoff(failures int) time.Duration {
	longest := min(shortestBackoff<<min(failures, 16), longestBackoff)
	return longest/2 + rand.N(longest/2)
}

func pause(ctx context.Context, d time.Duration) {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
}
