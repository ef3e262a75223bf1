# shellcheck shell=bash
# The Python companion, beside Bytewax.

# time_python WORKLOAD HANDLERS
time_python() {
	time_companion "$1" env PYTHONPATH="${top:?}/sdk/python/src" "$python" "${bench:?}/python/companion.py" "$2"
}

# bytewax_process COUNTS ADDRESSES NUMBER
bytewax_process() {
	COUNTS=$1 PYTHONPATH=$bench/python "$python" -m bytewax.run bytewax_count --addresses "$2" --process-id "$3" \
		--recovery-directory "${sandbox:?}/recovery" --snapshot-interval 1 --backup-interval 0
}

# time_bytewax running|final: prints events per second, and fails if the results are wrong.
time_bytewax() {
	local first second

	first=$(free_port)
	until second=$(free_port) && ((second != first)); do :; done
	mkdir "$sandbox/recovery"
	"$python" -m bytewax.recovery "$sandbox/recovery" 2
	sql -c 'CREATE SCHEMA bytewax' -c CHECKPOINT \
		-c 'CREATE TABLE bytewax.results (key text COLLATE "C" PRIMARY KEY, n bigint) WITH (fillfactor = 45)' \
		-c 'CREATE VIEW bytewax.expected AS SELECT key, count(*) FROM events_count10k GROUP BY key'
	in_two bytewax_process "$1" "127.0.0.1:$first;127.0.0.1:$second" | grep -Ex '[0-9]+ [0-9]+' | tr ' ' '\n' |
		sort -n | awk -v rows="$ROWS" 'NR == 1 { began = $1 } END { printf "%d\n", rows * 1e6 / ($1 - began) }'
	sql -v results=bytewax.results -v expected=bytewax.expected -f "$bench/check.sql" -c 'DROP SCHEMA bytewax CASCADE'
	rm -r "$sandbox/recovery"
}

run_python() {
	local python workload

	python=$(python_with "${psycopg:?}" bytewax==0.21.1)/bin/python
	for workload in count10k window join; do
		load "$workload" "$ROWS"
		for _ in $(seq "$ROUNDS"); do
			measure "python $workload" time_python "$workload" "${workload%10k}"
			[[ $workload == count10k ]] || continue
			measure 'bytewax running' time_bytewax running
			measure 'python by key' time_python count10k count_by_key
			measure 'bytewax final' time_bytewax final
		done
		sql -c "DROP TABLE events_$workload"
	done

	heading 'python, events/s' Bytewax
	report 'count10k; stateful_map' 'python count10k' 'bytewax running' '>= 2'
	report 'count10k in batches; count_final' 'python by key' 'bytewax final'
	report window 'python window' ''
	report join 'python join' ''
}
