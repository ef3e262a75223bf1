// The companion of ../../url_downloader.sql.
package main

import (
	"context"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"example.com/flow"
)

type host struct {
	Host    string
	Pending []string
}

type processedURL struct {
	Host, URL string
	Status    *int
	Size      *int64
}

// It takes batches, so that the hosts whose timers are due together are fetched side by side.
type downloader struct{}

func (downloader) OnMessages(_ context.Context, _ *flow.Runtime, msgs []flow.Message) error {
	for _, msg := range msgs {
		url, err := flow.Get[string](msg.Payload, "url")
		if err != nil {
			return msg.DeadLetter(err.Error())
		}
		state, err := flow.State[host](msg.Item)
		if err != nil {
			return err
		}
		if len(state.Pending) == 0 {
			if err := msg.SetTimer(time.Now()); err != nil {
				return err
			}
		}
		state.Pending = append(state.Pending, url)
	}
	return nil
}

func (downloader) OnTimers(ctx context.Context, rt *flow.Runtime, timers []flow.Timer) error {
	pause, err := duration(rt, "pause_seconds")
	if err != nil {
		return err
	}
	timeout, err := duration(rt, "timeout_seconds")
	if err != nil {
		return err
	}

	states, results := make([]*host, len(timers)), make([]processedURL, len(timers))
	for i, timer := range timers {
		if states[i], err = flow.State[host](timer.Item); err != nil {
			return err
		}
		results[i] = processedURL{Host: states[i].Host, URL: states[i].Pending[0]}
	}

	// The goroutines do nothing but fetch: flow's values belong to the handler's own.
	var downloads sync.WaitGroup
	for i := range results {
		downloads.Go(func() { results[i].Status, results[i].Size = fetch(ctx, results[i].URL, timeout) })
	}
	downloads.Wait()

	for i, timer := range timers {
		err := flow.EmitWith(rt, "processed_urls", results[i], flow.EmitOptions{Parents: []flow.Item{timer.Item}})
		if err != nil {
			return err
		}
		if states[i].Pending = states[i].Pending[1:]; len(states[i].Pending) == 0 {
			err = timer.ClearState()
		} else {
			err = timer.SetTimer(time.Now().Add(pause))
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func duration(rt *flow.Runtime, parameter string) (time.Duration, error) {
	seconds, err := flow.Parameter[float64](rt, parameter)
	return time.Duration(seconds * float64(time.Second)), err
}

// fetch returns nils if no whole answer comes.
func fetch(ctx context.Context, url string, timeout time.Duration) (*int, *int64) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()

	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, nil
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return nil, nil
	}
	defer response.Body.Close()
	size, err := io.Copy(io.Discard, response.Body)
	if err != nil {
		return nil, nil
	}
	return &response.StatusCode, &size
}

func main() {
	pipeline := flow.NewPipeline("url_downloader")
	if err := pipeline.Add(flow.NewBatchComputation("downloader", downloader{})); err != nil {
		log.Fatal(err)
	}
	if err := pipeline.Run(context.Background(), os.Getenv("DATABASE_URL")); err != nil {
		log.Fatal(err)
	}
}
