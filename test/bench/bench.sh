#!/usr/bin/env bash
# make bench: times Apache Flink and flow on one server and the same tables.  See README.md.

# shellcheck source=test/lib/sandbox.sh
source "$(dirname "$0")/../lib/sandbox.sh"
bench=$top/test/bench
# shellcheck source=test/bench/live.sh
source "$bench/live.sh"

feature_rows=${ROWS:-2000000}
: "${ROWS:=10000000}" "${WORKLOADS:=count10k window join features latency producer}"
: "${HANDLERS:=c plpgsql}" "${FLINK:=yes}"
read -ra workloads <<<"${WORKLOADS//,/ }"
read -ra languages <<<"${HANDLERS//,/ }"

# one_of NAME CHOICES VALUE...
one_of() {
	local value

	for value in "${@:3}"; do
		[[ $value =~ ^($2)$ ]] || die "$1 takes ${2//|/, }; not $value."
	done
}

[[ $ROWS =~ ^[1-9][0-9]*$ ]] || die "ROWS takes a number, such as 1000000; not $ROWS."
one_of WORKLOADS 'count10k|count1m|window|join|features|latency|producer' "${workloads[@]}"
one_of HANDLERS 'c|plpgsql' "${languages[@]}"
one_of FLINK 'yes|no' "$FLINK"
[[ $WORKLOADS =~ count|window|join ]] || FLINK=no

# JDBC needs TCP, which other users of the machine can reach too.
start_server_for_flink() {
	local password

	export PGPORT=$((20000 + RANDOM % 10000)) PGPASSFILE=$home/pgpass
	start_server "$@" "listen_addresses = '127.0.0.1'"
	password=$(sql -At -c 'SELECT gen_random_uuid()')
	sql <<<"ALTER ROLE postgres PASSWORD '$password'"
	(umask 077 && echo "*:*:*:postgres:$password" >"$PGPASSFILE")
}

# These two print events per second, and fail if the results are wrong.
time_flink() {
	local line

	line=$(TMPDIR=$sandbox "$bench/flink/run.sh" "$1" pg hashmap "$ROWS" \
		"jdbc:postgresql://127.0.0.1:$PGPORT/postgres?user=postgres") || die "Flink failed. $line"
	awk '{ print $(NF - 1) }' <<<"$line"
}

time_flow() {
	sql -At -v events="events_$1" -v workload="${1%%[0-9]*}.sql" -v language="$2" -v rows="$ROWS" \
		-f "$bench/flow.sql"
}

# report WORKLOAD ENGINE RATE FLINK_RATE
report() {
	awk '{ printf "%-10s %-14s %10d %s\n", $1, $2 " " $3, $4, $5 ? sprintf("%8.2fx", $4 / $5) : "" }' <<<"$*"
}

run_against_flink() {
	local flink_rate=0 language rate

	printf '\n%-10s %-14s %10s %9s\n' workload engine events/s 'to Flink'
	sql -v workload="$1" -v n="$ROWS" -f "$bench/load.sql"
	if [[ $FLINK == yes ]]; then
		flink_rate=$(time_flink "$1")
		report "$1" 'Flink heap' "$flink_rate" "$flink_rate"
	fi
	for language in "${languages[@]}"; do
		rate=$(time_flow "$1" "$language")
		report "$1" "flow $language" "$rate" "$flink_rate"
	done
	sql -c "DROP TABLE IF EXISTS events_$1, results_$1"
}

run_features() {
	local place

	sql -v workload=window -v n="$feature_rows" -f "$bench/load.sql" -f "$bench/features.sql"
	printf '\n%-20s %10s %8s %s\n' feature events/s ratio "to (of $feature_rows events)"
	for place in $(sql -At -c 'SELECT place FROM features.features ORDER BY place'); do
		sql -At -v place="$place" -v rows="$feature_rows" -f "$bench/feature.sql"
	done
	sql -c 'DROP SCHEMA features CASCADE' -c 'DROP TABLE events_window'
}

find_postgres
if [[ $WORKLOADS == *features* ]]; then
	need_postgres "postgresql-plpython3-$pg_version" "$("$PG_CONFIG" --sharedir)/extension/plpython3u.control"
fi
if [[ $FLINK == yes ]]; then
	need default-jdk-headless javac --release 17 -version
	need maven has mvn
fi
install_missing
install_flow test/bench

settings=('shared_buffers = 2GB' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h')
if [[ $FLINK == yes ]]; then start_server_for_flink "${settings[@]}"; else start_server "${settings[@]}"; fi
sql -c 'CREATE EXTENSION flow' -c 'ALTER ROLE postgres SET client_min_messages = warning'

echo "$ROWS events a workload; $(pg_config --version); $(getconf _NPROCESSORS_ONLN) cores"
for workload in "${workloads[@]}"; do
	case $workload in
	features) run_features ;;
	latency) run_latency ;;
	producer) run_producer ;;
	*) run_against_flink "$workload" ;;
	esac
done
echo 'All results equal those of plain SQL.'
