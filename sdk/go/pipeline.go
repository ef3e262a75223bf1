package flow

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"runtime"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
)

// A Pipeline is the computations that this program runs for one pipeline of the server's.
// Set its fields and add to it before [Pipeline.Run].
type Pipeline struct {
	// Connections is how many each computation gets, each with its own goroutine. 0 means GOMAXPROCS.
	Connections int
	// StopTimeout is how long running handlers have to finish after a stop. Then their context is
	// cancelled, and their batches are left for another companion. 0 means 10 seconds.
	StopTimeout time.Duration
	// Logger hears of lost connections and failed handlers. nil means [slog.Default].
	Logger *slog.Logger

	name         string
	computations []Computation
}

// NewPipeline returns a companion, with no computations yet, for the pipeline of that name.
func NewPipeline(name string) *Pipeline {
	return &Pipeline{name: name}
}

// Add registers the computations or, with an error such as [ErrDuplicateComputation], none of them.
func (p *Pipeline) Add(computations ...Computation) error {
	all := p.computations
	for _, c := range computations {
		if slices.ContainsFunc(all, func(other Computation) bool { return other.name == c.name }) {
			return errorOf(ErrDuplicateComputation, "%q", c.name)
		}
		if err := c.check(); err != nil {
			return err
		}
		all = append(all, c)
	}
	p.computations = all
	return nil
}

// Run serves the computations until ctx ends or the process gets SIGTERM or SIGINT. It then commits
// the running epochs, and returns nil. connString is a URL or keywords as for libpq; what it leaves
// out comes from PGHOST and the like.
//
// Run connects again whenever it has to. It returns an error only where that cannot help, as for a
// wrong password or [ErrUnknownComputation].
func (p *Pipeline) Run(ctx context.Context, connString string) error {
	if len(p.computations) == 0 {
		return fmt.Errorf("pipeline %q has no computations", p.name)
	}
	if p.Connections < 0 || p.StopTimeout < 0 {
		return errors.New("Connections and StopTimeout cannot be negative")
	}
	config, err := pgx.ParseConfig(connString)
	if err != nil {
		return err
	}
	setSessionDefaults(config)

	// Work outlives the request to stop, so that no handler fails for having been interrupted.
	work, abandon := context.WithCancel(context.WithoutCancel(ctx))
	defer abandon()
	running, stop := signal.NotifyContext(ctx, syscall.SIGTERM, os.Interrupt)
	defer stop()
	go func() {
		<-running.Done()
		stop() // A second signal kills.
		pause(work, cmp.Or(p.StopTimeout, 10*time.Second))
		abandon()
	}()

	var workers sync.WaitGroup
	var first sync.Once
	for _, c := range p.computations {
		log := cmp.Or(p.Logger, slog.Default()).With("pipeline", p.name, "computation", c.name)
		for range cmp.Or(p.Connections, runtime.GOMAXPROCS(0)) {
			w := worker{config: config, pipeline: p.name, computation: &c, log: log}
			workers.Go(func() {
				if fatal := w.run(running, work); fatal != nil {
					first.Do(func() { err = fatal })
					stop()
				}
			})
		}
	}
	workers.Wait()
	return err
}

func setSessionDefaults(config *pgx.ConnConfig) {
	settings := config.RuntimeParams
	settings["application_name"] = cmp.Or(settings["application_name"], "flow companion")
	settings["timezone"] = cmp.Or(settings["timezone"], "UTC")

	// What pgx can parse, with no digit lost, whatever the server's defaults are.
	settings["client_encoding"] = "UTF8"
	settings["DateStyle"] = "ISO"
	settings["IntervalStyle"] = "postgres"
	settings["bytea_output"] = "hex"
	settings["extra_float_digits"] = "3"

	config.ConnectTimeout = cmp.Or(config.ConnectTimeout, 30*time.Second)

	// By default a handler's timeout on its own SQL would close the connection.
	config.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
		return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Second}
	}
}
