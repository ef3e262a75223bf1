# shellcheck shell=bash
# Keeping the figures of all rounds, and printing their medians.

shopt -s inherit_errexit

# record NAME VALUE
record() {
	printf '%s\t%s\n' "$1" "$2" >>"${sandbox:?}/figures"
}

# measure NAME COMMAND...: records the number that it prints.
measure() {
	local figure

	figure=$("${@:2}" </dev/null)
	record "$1" "$figure"
}

# percentile SHARE: of the numbers on standard input, if there are any.
percentile() {
	sort -g | awk -v share="$1" '{ value[NR] = $1 } END { if (NR) print value[int(NR * share) + 1] }'
}

median() {
	awk -F'\t' -v name="$1" '$1 == name { print $2 }' "$sandbox/figures" | percentile 0.5
}

# heading TITLE PEER
heading() {
	printf '\n%-36s %10s %10s %8s\n' "$1" flow "$2" ratio
}

# report LABEL NAME PEER_NAME [NOTE]: a note such as ">= 3" is a target for the ratio.
report() {
	awk -v label="$1" -v own="$(median "$2")" -v peer="$(median "$3")" -v note="${4:-}" 'BEGIN {
		if (peer == "") { printf "%-36s %10d\n", label, own; exit }
		split(note, target, " ")
		if (target[1] == ">=") note = note (own / peer >= target[2] ? " met" : " NOT MET")
		if (target[1] == "<=") note = note (own / peer <= target[2] ? " met" : " NOT MET")
		printf "%-36s %10d %10d %7.2fx  %s\n", label, own, peer, own / peer, note
	}'
}

now_us() {
	echo "${EPOCHREALTIME/./}"
}

# rate COUNT COMMAND...: prints the count for each second that it took.
rate() {
	local started

	started=$(now_us)
	"${@:2}"
	echo $(($1 * 1000000 / ($(now_us) - started)))
}

# in_two COMMAND...: runs it twice at once, with a last argument of 0 and of 1.
in_two() {
	local first

	"$@" 0 &
	first=$!
	"$@" 1
	wait "$first"
}
