// The companion of ../go.pl. Its arguments are a pipeline, and those of its computations to run.
package main

import (
	"context"
	"log"
	"os"
	"time"

	"example.com/flow"
)

var computations = map[string]flow.Computation{
	"sessionize": flow.NewRowComputation("sessionize", sessionize{}),
	"interpret":  flow.NewRowComputation("interpret", interpret{}),
	"typed":      flow.NewRowComputation("typed", flow.RowFunc(copyTyped)),
	"dynamic":    flow.NewRowComputation("dynamic", flow.RowFunc(copyDynamic)),
	"filter":     flow.NewBatchSourceComputation("filter", flow.BatchFunc(filter)),
	"describe":   flow.NewRowComputation("describe", describe{}),
	"act":        flow.NewRowComputation("act", flow.RowFunc(act)),
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func main() {
	pipeline := flow.NewPipeline(os.Args[1])
	pipeline.Connections = 2
	pipeline.StopTimeout = 200 * time.Millisecond
	for _, name := range os.Args[2:] {
		check(pipeline.Add(computations[name]))
	}
	if err := pipeline.Run(context.Background(), ""); err != nil {
		log.Fatal(err)
	}
}
