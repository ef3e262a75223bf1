// The companion of ../../word_count.sql.
package main

import (
	"context"
	"log"
	"os"
	"strings"

	"example.com/flow"
)

type word struct{ Word string }

type wordCount struct{ Count int64 }

func isSpace(r rune) bool { return strings.ContainsRune(" \t\r\n", r) }

func splitLine(_ context.Context, rt *flow.Runtime, msg flow.Message) error {
	text, err := flow.Get[*string](msg.Payload, "text")
	if err != nil || text == nil {
		return err
	}
	minLength, err := flow.Parameter[int](rt, "min_word_length")
	if err != nil {
		return err
	}
	for w := range strings.FieldsFuncSeq(*text, isSpace) {
		if len(w) < minLength {
			continue
		}
		if err := flow.Emit(rt, "words", word{w}); err != nil {
			return err
		}
	}
	return nil
}

func countWord(_ context.Context, _ *flow.Runtime, msg flow.Message) error {
	state, err := flow.State[wordCount](msg.Item)
	if err != nil {
		return err
	}
	state.Count++
	return nil
}

func main() {
	pipeline := flow.NewPipeline("word_count")
	if err := pipeline.Add(
		flow.NewRowSourceComputation("reader", flow.RowFunc(splitLine)),
		flow.NewRowComputation("counter", flow.RowFunc(countWord)),
	); err != nil {
		log.Fatal(err)
	}
	if err := pipeline.Run(context.Background(), os.Getenv("DATABASE_URL")); err != nil {
		log.Fatal(err)
	}
}
