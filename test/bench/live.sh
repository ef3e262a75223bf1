# shellcheck shell=bash
# The workloads in which clients write to a source while the clock runs.

# write_script NAME TABLE [STATEMENT]: a transaction for pgbench.
write_script() {
	printf '%s\n' '\set key random(1, 1000)' "INSERT INTO live.$2 (key, value) VALUES (:key, 1);" "${3:-}" >"${sandbox:?}/$1"
}

begin_live() {
	sql -f "${bench:?}/live.sql" \
		-c "COPY (SELECT i * 2654435761 % 10000, now(), i % 100 FROM generate_series(1, $ROWS / 100) i) TO '${home:?}/rows'"
	write_script plain plain
	write_script captured captured
	write_script waited captured "CALL flow.wait('p');"
}

end_live() {
	sql -o /dev/null -c "SELECT flow.start_pipeline('p')" -c "CALL flow.wait('p', timeout => '1 hour')" \
		-v results=live.counts -v expected=live.expected -f "$bench/check.sql" \
		-c "SELECT flow.drop_pipeline('p')" -c 'DROP SCHEMA live CASCADE'
}

# Up to 5,000.
transactions() {
	echo $((ROWS < 5000000 ? ROWS / 1000 : 5000))
}

# measure_latency NAME SCRIPT...: one client runs them by turns.  Records percentiles of each, in microseconds.
measure_latency() {
	local name=$1 files=() place

	shift
	for place in $(seq $#); do files+=(-f "$sandbox/${!place}"); done
	quietly pgbench -n -M prepared --random-seed=1 -t "$(transactions)" "${files[@]}" --log --log-prefix="$sandbox/times"
	for place in $(seq $#); do
		awk -v script=$((place - 1)) '$4 == script { print $3 }' "$sandbox"/times.* >"$sandbox/latencies"
		record "$name ${!place}" "$(percentile 0.5 <"$sandbox/latencies")"
		record "$name ${!place} 99" "$(percentile 0.99 <"$sandbox/latencies")"
	done
	rm "$sandbox"/times.*
}

run_latency() {
	local others name

	begin_live
	for _ in $(seq "$ROUNDS"); do
		measure_latency 'at rest' plain
		measure_latency 'at rest' waited
	done
	pgbench -n -M prepared -c 4 --rate 2000 -T 3600 -f "$sandbox/captured" &>/dev/null &
	others=$!
	for _ in $(seq "$ROUNDS"); do measure_latency 'under load' plain waited; done
	kill "$others" || die 'The background load ended early.'
	wait "$others" || true
	until [[ $(sql -At -c "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'pgbench'") == 0 ]]; do :; done

	heading 'latency, us' insert
	for name in 'at rest' 'under load'; do
		report "$name, median" "$name waited" "$name plain" '<= 5'
		report "$name, 99th percentile" "$name waited 99" "$name plain" '<= 40'
	done
	end_live
}

# single_rows SCRIPT CLIENTS: prints transactions per second.
single_rows() {
	pgbench -n -M prepared -c "$2" -t $(($(transactions) * 2 / ($2 > 1 ? 4 : 1))) -f "$sandbox/$1" | awk '$1 == "tps" { print $3 }'
}

# copy_rows TABLE COUNT: so many transactions, each of a hundredth of ROWS.
copy_rows() {
	for _ in $(seq "$2"); do echo "COPY live.$1 (key, at, value) FROM '$home/rows';"; done | sql
}

measure_producers() {
	local table

	for table in plain captured; do
		measure "$1 1 $table" single_rows $table 1
		measure "$1 16 $table" single_rows $table 16
		sql -c CHECKPOINT
		measure "$1 COPY $table" rate $((ROWS / 5)) copy_rows $table 20
	done
}

run_producer() {
	local state

	begin_live
	for _ in $(seq "$ROUNDS"); do
		sql -o /dev/null -c "SELECT flow.pause_pipeline('p')" -c "CALL flow.wait('p', 'paused')"
		measure_producers paused
		sql -o /dev/null -c "SELECT flow.start_pipeline('p')" -c "CALL flow.wait('p', timeout => '1 hour')"
		measure_producers working
	done

	heading 'producers, rows/s' plain
	report 'paused, 1 client' 'paused 1 captured' 'paused 1 plain' '>= 0.85'
	report 'paused, 16 clients' 'paused 16 captured' 'paused 16 plain' '>= 0.85'
	report 'paused, COPY' 'paused COPY captured' 'paused COPY plain' '>= 0.65'
	for state in '1 client' '16 clients' COPY; do
		report "working, $state" "working ${state% *} captured" "working ${state% *} plain"
	done
	end_live
}

write_to_pipeline() {
	measure 'live writers' rate "$ROWS" in_two copy_rows captured 50
	sql -c "CALL flow.wait('p', timeout => '1 hour')"
}

# write_to_queue BATCH BY_ROW
write_to_queue() {
	local consumers

	in_two drain_queue "$@" &
	consumers=$!
	in_two copy_rows queue 5
	wait "$consumers"
}

drain_queue() {
	sql -c "CALL live.drain($((ROWS / 10)), $1, $2)"
}

# measure_queue NAME BATCH BY_ROW
measure_queue() {
	sql -c 'TRUNCATE live.queue, live.drained' -c CHECKPOINT
	measure "$1" rate $((ROWS / 10)) write_to_queue "${@:2}"
	sql -v results=live.drained -v expected=live.expected_drained -f "$bench/check.sql"
}

run_live() {
	begin_live
	copy_rows plain 10
	for _ in $(seq "$ROUNDS"); do
		sql -c CHECKPOINT
		measure 'live pipeline' rate "$ROWS" write_to_pipeline
		measure_queue 'live queue' 1000 true
		measure_queue 'live batches' 50000 false
	done

	heading 'live, rows/s to their results' peer
	report 'the writers that feed it' 'live pipeline' 'live writers' '>= 0.95'
	report 'a SKIP LOCKED queue' 'live pipeline' 'live queue' '>= 10'
	report 'that queue, with GROUP BY' 'live pipeline' 'live batches'
	end_live
}
