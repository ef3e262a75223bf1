# shellcheck shell=bash
# Handlers in Go, beside Flink on RocksDB.

run_go() {
	local workload

	quietly build_go "${sandbox:?}/go-bench" test/bench/go
	for workload in count10k window join; do
		load "$workload" "$ROWS"
		for _ in $(seq "$ROUNDS"); do
			[[ $FLINK == no ]] || measure "go $workload flink" time_flink "$workload" pg rocksdb
			measure "go $workload" time_companion "$workload" "$sandbox/go-bench" "${workload%%[0-9]*}"
		done
		sql -c "DROP TABLE events_$workload"
	done

	heading 'Go, events/s' RocksDB
	report count10k 'go count10k' 'go count10k flink' '>= 2'
	report window 'go window' 'go window flink'
	report join 'go join' 'go join flink'
}
