# shellcheck shell=bash
# Kafka to keyed state to a table, beside Flink; and the sinks to Kafka and HTTP.

kafka_partitions=4

# create_topic NAME
create_topic() {
	ask_kafka "{\"do\": \"create_topic\", \"topic\": \"$1\", \"partitions\": $kafka_partitions, \"configs\": {}}" \
		>/dev/null
}

fill_topic() {
	local partition

	create_topic events
	for ((partition = 0; partition < kafka_partitions; partition++)); do
		sql -c "COPY (SELECT row_to_json(e) FROM events_kafka e WHERE i / 500 % $kafka_partitions = $partition
		              ORDER BY i) TO STDOUT" | kcat -P -b "${kafka_brokers:?}" -t events -p $partition
	done
	# Or the first to be timed would share the disk with this.
	sync
}

# time_sink CONNECTOR OPTIONS: prints rows per second.
time_sink() {
	sql -At -v connector="$1" -v options="$2" -f "${bench:?}/sink.sql"
}

time_kafka_sink() {
	create_topic sent
	time_sink kafka "{\"brokers\": \"$kafka_brokers\", \"topic\": \"sent\", \"key\": \"key\"}"
	kcat -C -b "$kafka_brokers" -t sent -X isolation.level=read_committed -e -q |
		sql -c 'CREATE TEMP TABLE records (value json)' -c '\copy records FROM pstdin' \
			-c 'CREATE TEMP VIEW sent AS SELECT e.* FROM records, json_populate_record(NULL::events_kafka, value) e' \
			-v results=sent -v expected=events_kafka -f "$bench/check.sql"
	ask_kafka '{"do": "delete_topic", "topic": "sent"}' >/dev/null
}

# time_http_sink ROWS [MORE_OPTIONS]
time_http_sink() {
	local port received

	coproc receiver { perl "$bench/receiver.pl"; }
	read -r port <&"${receiver[0]}"
	time_sink http "{\"url\": \"http://127.0.0.1:$port/\", \"key\": \"key\"${2:+, $2}}"
	echo >&"${receiver[1]}"
	read -r received <&"${receiver[0]}"
	((received == $1)) || die "The receiver got $received rows of $1."
}

run_kafka() {
	sql -c 'CREATE EXTENSION IF NOT EXISTS flow_kafka'
	start_kafka
	load kafka "$ROWS"
	fill_topic
	for _ in $(seq "$ROUNDS"); do
		[[ $FLINK == no ]] || KAFKA_BROKERS=$kafka_brokers measure 'kafka flink' time_flink kafka pg hashmap
		measure kafka time_flow kafka c -v workload=count.sql -v brokers="$kafka_brokers"
	done
	load kafka $((ROWS / 2))
	for _ in $(seq "$ROUNDS"); do
		measure 'kafka sink' time_kafka_sink
	done
	stop_kafka

	heading 'kafka, events/s' peer
	report 'Topic to state, C; heap' kafka 'kafka flink' '>= 2'
	report 'Table to topic' 'kafka sink' ''
	sql -c 'DROP TABLE events_kafka'
}

run_http() {
	sql -c 'CREATE EXTENSION IF NOT EXISTS flow_http'
	load kafka $((ROWS / 100))
	for _ in $(seq "$ROUNDS"); do
		measure 'http single' time_http_sink $((ROWS / 100))
	done
	load kafka $((ROWS / 2))
	for _ in $(seq "$ROUNDS"); do
		measure 'http batches' time_http_sink $((ROWS / 2)) '"batch": 100'
	done

	heading 'http, rows/s' ''
	report 'A request for each row' 'http single' ''
	report 'Batches of 100' 'http batches' ''
	sql -c 'DROP TABLE events_kafka'
}
