# shellcheck shell=bash
# The workloads "latency" and "producer": what a client that writes to a source sees.

# transact TABLE [STATEMENT]: inserts single rows, and prints the time of each in microseconds, sorted.
transact() {
	printf '%s\n' '\set key random(1, 1000)' "INSERT INTO live.$1 (key, value) VALUES (:key, 1);" "${2:-}" >"${sandbox:?}/script"
	quietly pgbench -n -M prepared --random-seed=1 -t $((ROWS < 5000 ? ROWS : 5000)) -f "$sandbox/script" \
		--log --log-prefix="$sandbox/times"
	cut -d' ' -f3 "$sandbox"/times.* | sort -n
	rm "$sandbox"/times.*
}

percentiles() {
	awk '{ time[NR] = $1 } END { print time[int(NR * 0.5) + 1], time[int(NR * 0.99) + 1] }'
}

per_second() {
	awk '{ total += $1 } END { printf "%d\n", NR * 1e6 / total }'
}

# copy_into TABLE: prints rows per second.
copy_into() {
	sql -At <<-EOF
		CHECKPOINT;
		SELECT clock_timestamp() AS started \\gset
		COPY live.$1 FROM '${home:?}/rows';
		SELECT round($ROWS / extract(epoch FROM clock_timestamp() - :'started'));
	EOF
}

# compare WHAT PLAIN WITH_FLOW
compare() {
	awk -v what="$1" -v plain="$2" -v flow="$3" \
		'BEGIN { printf "%-20s %10d %10d %8.2fx\n", what, plain, flow, flow / plain }'
}

check_live() {
	sql -o /dev/null -c "SELECT flow.start_pipeline('p')" -c "CALL flow.wait('p', timeout => '1 hour')" \
		-v results=live.counts -v expected=live.expected -f "${bench:?}/check.sql" \
		-c "SELECT flow.drop_pipeline('p')" -c 'DROP SCHEMA live CASCADE'
}

run_latency() {
	local plain waited

	sql -f "$bench/live.sql"
	plain=$(transact plain | percentiles)
	waited=$(transact captured "CALL flow.wait('p');" | percentiles)
	printf '\n%-20s %10s %10s %9s\n' 'latency, us' insert 'and wait' ratio
	compare median "${plain% *}" "${waited% *}"
	compare '99th percentile' "${plain#* }" "${waited#* }"
	check_live
}

run_producer() {
	local plain captured

	sql -f "$bench/live.sql" -c "SELECT flow.pause_pipeline('p')" -c "CALL flow.wait('p', 'paused')" \
		-c "COPY (SELECT i % 1000, now(), i % 100 FROM generate_series(1, $ROWS) i) TO '$home/rows'"
	printf '\n%-20s %10s %10s %9s\n' 'producer, rows/s' plain captured ratio
	plain=$(transact plain | per_second)
	captured=$(transact captured | per_second)
	compare 'single rows' "$plain" "$captured"
	plain=$(copy_into plain)
	captured=$(copy_into captured)
	compare COPY "$plain" "$captured"
	check_live
}
