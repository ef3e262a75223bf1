# shellcheck shell=bash
# The workloads that vary a size: of the crew, the partitions, the state and the input; and no input at all.

run_workers() {
	load count10k "$ROWS"
	for _ in $(seq "$ROUNDS"); do
		measure 'one worker' time_flow count10k plpgsql -v workers=1
		measure 'two workers' time_flow count10k plpgsql
	done
	heading 'workers, events/s' '1 worker'
	report '2 workers, PL/pgSQL' 'two workers' 'one worker' '>= 1.8'
	sql -c 'DROP TABLE events_count10k'
}

run_partitions() {
	load count10k "$ROWS"
	for _ in $(seq "$ROUNDS"); do
		measure '2 partitions' time_flow count10k c -v figure=cpu
		measure '32 partitions' time_flow count10k c -v figure=cpu -v partitions=32
	done
	heading 'partitions, CPU ns/event' 'with 2'
	report '32 partitions, C' '32 partitions' '2 partitions' '<= 1.5'
	sql -c 'DROP TABLE events_count10k'
}

# The two tables are read by turns, so that neither is in shared buffers.
run_rows() {
	load count10k "$ROWS"
	sql -c 'CREATE SCHEMA small' -c 'ALTER TABLE events_count10k SET SCHEMA small' \
		-c 'ALTER TABLE events_count10k_0 SET SCHEMA small' -c 'ALTER TABLE events_count10k_1 SET SCHEMA small'
	load count10k $((ROWS * 10))
	for _ in $(seq "$ROUNDS"); do
		measure 'many rows' time_flow count10k c -v figure=ms
		measure 'few rows' time_flow count10k c -v figure=ms -v events=small.events_count10k
	done
	heading 'rows, ms' ROWS
	report '10 times ROWS, C' 'many rows' 'few rows' '<= 11'
	sql -c 'DROP SCHEMA small CASCADE' -c 'DROP TABLE events_count10k'
}

# measure_month NAME ROWS
measure_month() {
	local figures

	figures=$(sql -At -v rows="$2" -f "${bench:?}/month.sql")
	record "$1 rows" "${figures%|*}"
	record "$1 kB" "${figures#*|}"
}

run_month() {
	measure_month 'long month' $((ROWS * 10))
	measure_month 'short month' 100000
	heading 'month, state for 10 times ROWS' '100,000'
	report 'rows' 'long month rows' 'short month rows' '<= 1'
	report 'kB, with those not yet vacuumed' 'long month kB' 'short month kB'
}

# of_workers FIELD: that line of /proc/PID/status, for each worker.
of_workers() {
	local pid

	for pid in $(sql -At -c "SELECT pid FROM pg_stat_activity WHERE backend_type = 'flow worker'"); do
		awk -v field="$1:" '$1 == field { print $2 }' "/proc/$pid/status" 2>/dev/null || true
	done
}

# fill_keys COUNT: a working pipeline with so many states and timers.  Prints the most private kB of a worker.
fill_keys() {
	local filling

	sql -v keys="$1" -f "${bench:?}/keys.sql"
	sql -c "CALL flow.wait('p', timeout => '1 hour')" &
	filling=$!
	while of_workers RssAnon && kill -0 "$filling" 2>/dev/null; do sleep 0.1; done | sort -n | tail -1
	wait "$filling"
}

drop_keys() {
	sql -o /dev/null -v results=keys.stored -v expected=keys.expected -f "$bench/check.sql" \
		-c 'DROP VIEW keys.stored' -c "SELECT flow.drop_pipeline('p')" -c 'DROP SCHEMA keys CASCADE'
}

# Prints the microseconds from the start of new workers to the result of a first row.
restart() {
	sql -o /dev/null -c "SELECT flow.pause_pipeline('p')" -c "CALL flow.wait('p', 'paused')"
	while [[ -n $(of_workers Pid) ]]; do sleep 0.1; done
	sql -At <<-'EOF'
		INSERT INTO keys.events SELECT key, '2026-01-01Z' FROM generate_series(1, 10) key;
		SELECT clock_timestamp() AS started, flow.start_pipeline('p') \gset
		CALL flow.wait('p');
		SELECT round(extract(epoch FROM statement_timestamp() - :'started') * 1e6);
	EOF
}

run_memory() {
	local keys

	for keys in 1000 $((ROWS * 2)); do
		measure "memory $keys" fill_keys $keys
		sql -c 'VACUUM ANALYZE' -c CHECKPOINT
		for _ in $(seq "$ROUNDS"); do measure "restart $keys" restart; done
		drop_keys
	done
	measure 'memory allowed' sql -At -c "SELECT setting::int + 64 * 1024 FROM pg_settings WHERE name = 'flow.cache_size'"
	heading "$keys keys and timers" against
	report "a worker's kB; cache_size + 64 MB" "memory $keys" 'memory allowed' '<= 1'
	report 'a restart, us; with 1,000 keys' "restart $keys" 'restart 1000' '<= 2'
}

# Prints the next xid, the bytes of WAL, and how often the workers have gone to sleep.
activity() {
	echo "$(sql -At -F' ' -c "SELECT pg_snapshot_xmax(pg_current_snapshot()), pg_current_wal_insert_lsn() - '0/0'")" \
		"$(of_workers voluntary_ctxt_switches | awk '{ total += $1 } END { print total }')"
}

run_idle() {
	local before

	fill_keys 1000 >/dev/null

	# Autovacuum and the background writer have things to write after any activity.
	sql -o /dev/null -c 'ALTER SYSTEM SET autovacuum = off' -c 'SELECT pg_reload_conf()'
	sleep 3
	sql -c 'VACUUM ANALYZE' -c 'VACUUM' -c CHECKPOINT
	sleep 16
	before=$(activity)
	sleep 60
	echo
	awk '{ printf "idle for a minute: %d xids, %d bytes of WAL, %d wake-ups\n", $4 - $1, $5 - $2, $6 - $3 }' \
		<<<"$before $(activity)"
	sql -o /dev/null -c 'ALTER SYSTEM RESET autovacuum' -c 'SELECT pg_reload_conf()'
	drop_keys
}
