package flow

import (
	"encoding/json"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"
)

type parameter[T any] struct {
	name  string
	value T
}

// Parameter returns one of the computation's parameters, which are laid over the pipeline's, or
// [ErrUnknownParameter]. It is decoded from JSON once, so do not change a slice or map that it returns.
// A [time.Duration] is read from a text such as "1.5 s" or "1 hour 30 min", with units from us to days.
func Parameter[T any](rt *Runtime, name string) (T, error) {
	for _, candidate := range rt.parsedParameters {
		if p, ok := candidate.(*parameter[T]); ok && p.name == name {
			return p.value, nil
		}
	}

	p := &parameter[T]{name: name}
	raw, ok := rt.parameters[name]
	if !ok {
		return p.value, errorOf(ErrUnknownParameter, "%q", name)
	}
	var target any = &p.value
	if d, ok := target.(*time.Duration); ok {
		target = (*interval)(d)
	}
	if err := json.Unmarshal(raw, target); err != nil {
		return p.value, errorOf(ErrMismatch, "parameter %q: %v", name, err)
	}
	rt.parsedParameters = append(rt.parsedParameters, p)
	return p.value, nil
}

// HasParameter reports whether there is a parameter of that name.
func (rt *Runtime) HasParameter(name string) bool { return rt.parameters[name] != nil }

// ParameterNames returns the parameters' names, sorted.
func (rt *Runtime) ParameterNames() []string { return slices.Sorted(maps.Keys(rt.parameters)) }

// An interval is a duration as SQL writes it.
type interval time.Duration

var intervalPart = regexp.MustCompile(`^\s*(-?[0-9]+(?:\.[0-9]+)?)\s*([a-z]+)\s*`)

var intervalUnits = map[time.Duration][]string{
	time.Microsecond: {"us", "microsecond", "microseconds"},
	time.Millisecond: {"ms", "millisecond", "milliseconds"},
	time.Second:      {"s", "sec", "secs", "second", "seconds"},
	time.Minute:      {"m", "min", "mins", "minute", "minutes"},
	time.Hour:        {"h", "hour", "hours"},
	24 * time.Hour:   {"d", "day", "days"},
}

func (i *interval) UnmarshalText(text []byte) error {
	for rest := strings.ToLower(string(text)); ; {
		part := intervalPart.FindStringSubmatch(rest)
		if part == nil || intervalUnit(part[2]) == 0 {
			return fmt.Errorf("%q is not a duration such as \"10 s\"", text)
		}
		number, _ := strconv.ParseFloat(part[1], 64)
		*i += interval(time.Duration(number * float64(intervalUnit(part[2]))).Round(time.Microsecond))
		if rest = rest[len(part[0]):]; rest == "" {
			return nil
		}
	}
}

func intervalUnit(name string) time.Duration {
	for unit, names := range intervalUnits {
		if slices.Contains(names, name) {
			return unit
		}
	}
	return 0
}
