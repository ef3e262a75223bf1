# shellcheck shell=bash
# The four workloads beside Flink, and beside the least that PostgreSQL needs for them.

# load WORKLOAD ROWS
load() {
	sql -v workload="$1" -v n="$2" -f "${bench:?}/load.sql"
}

# time_flink WORKLOAD SETUP BACKEND: prints events per second, and fails if the results are wrong.
time_flink() {
	local line

	line=$(TMPDIR=${sandbox:?} "$bench/flink/run.sh" "$@" "$ROWS" \
		"jdbc:postgresql://127.0.0.1:$PGPORT/postgres?user=postgres") || die "Flink failed. $line"
	sql -c "DROP TABLE IF EXISTS results_$1"
	awk '{ print $(NF - 1) }' <<<"$line"
}

# time_flow WORKLOAD LANGUAGE [PSQL_OPTION...]: the same; flow.sql lists the variables.
time_flow() {
	sql -At -v events="events_$1" -v workload="${1%%[0-9]*}.sql" -v language="$2" -v rows="$ROWS" \
		-v workers=2 -v partitions=0 -v filled=false -v figure=rate "${@:3}" -f "$bench/flow.sql"
}

copy_results() {
	sql -c "COPY run.results FROM '${home:?}/results_$1' (FORMAT binary)"
}

# floor WORKLOAD EXPRESSION: evaluates it for each event, and stores the finished results, on two cores.
floor() {
	sql -o /dev/null -c 'SET max_parallel_workers_per_gather = 1' -c 'SET jit = off' \
		-c "SELECT count($2) FROM events_$1 e"
	in_two copy_results
}

measure_floors() {
	local -A work=([c]=ts [plpgsql]='run.call(e, e)')
	local language

	sql -v events="events_$1" -v workload="${1%%[0-9]*}.sql" -v file="$home/results_" -f "$bench/floor.sql"
	for _ in $(seq "$ROUNDS"); do
		for language in "${languages[@]:?}"; do
			sql -c 'TRUNCATE run.results' -c CHECKPOINT
			measure "$1 floor $language" rate "$ROWS" floor "$1" "${work[$language]}"
		done
	done
	sql -c 'DROP SCHEMA run CASCADE'
}

run_against_flink() {
	local -A backend=([c]=hashmap [plpgsql]=rocksdb) label=([c]='C; heap' [plpgsql]='PL/pgSQL; RocksDB')
	local language from_log=false in_one_call=false

	[[ $1 =~ count10k|window && ${languages[*]} == *c* ]] && from_log=true
	[[ $1 == window && ${languages[*]} == *c* ]] && in_one_call=true
	load "$1" "$ROWS"
	for _ in $(seq "$ROUNDS"); do
		for language in "${languages[@]}"; do
			[[ $FLINK == no ]] || measure "$1 flink $language" time_flink "$1" pg "${backend[$language]}"
			measure "$1 $language" time_flow "$1" "$language"
		done
		if $in_one_call; then
			measure add_window time_flow window c -v workload=add_window.sql
		fi
		if $from_log; then
			[[ $FLINK == no ]] || measure "$1 engine" time_flink "$1" engine hashmap
			measure "$1 log" time_flow "$1" c -v filled=true
		fi
	done
	measure_floors "$1"

	heading "$1, events/s" peer
	for language in "${languages[@]}"; do
		[[ $FLINK == no ]] || report "${label[$language]}" "$1 $language" "$1 flink $language" '>= 3'
		report "${label[$language]%;*}; the floor" "$1 $language" "$1 floor $language"
	done
	! $in_one_call || report 'add_window; heap' add_window 'window flink c' '>= 3'
	! $from_log || report 'C from a filled log; heap, no I/O' "$1 log" "$1 engine" '>= 2'
	sql -c "DROP TABLE events_$1"
}
