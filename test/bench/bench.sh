#!/usr/bin/env bash
# make bench: times Apache Flink and flow on one server and the same tables.  See README.md.

# shellcheck source=test/lib/sandbox.sh
source "$(dirname "$0")/../lib/sandbox.sh"
bench=$top/test/bench
# shellcheck source=test/bench/report.sh
source "$bench/report.sh"
# shellcheck source=test/bench/versus.sh
source "$bench/versus.sh"
# shellcheck source=test/bench/companion.sh
source "$bench/companion.sh"
# shellcheck source=test/bench/live.sh
source "$bench/live.sh"
# shellcheck source=test/bench/size.sh
source "$bench/size.sh"
# shellcheck source=test/lib/kafka.sh
source "$top/test/lib/kafka.sh"
# shellcheck source=test/lib/python.sh
source "$top/test/lib/python.sh"
# shellcheck source=test/bench/python.sh
source "$bench/python.sh"
# shellcheck source=test/lib/go.sh
source "$top/test/lib/go.sh"
# shellcheck source=test/bench/go.sh
source "$bench/go.sh"
# shellcheck source=test/bench/connectors.sh
source "$bench/connectors.sh"

all_workloads='count10k count1m window join kafka go http python latency producer live workers partitions memory rows idle features wide bad_rows aggregates changes month'
: "${ROWS:=10000000}" "${ROUNDS:=3}" "${WORKLOADS:=$all_workloads}" "${HANDLERS:=c plpgsql}" "${FLINK:=yes}"
read -ra workloads <<<"${WORKLOADS//,/ }"
read -ra languages <<<"${HANDLERS//,/ }"

# one_of NAME CHOICES VALUE...
one_of() {
	local value

	for value in "${@:3}"; do
		[[ $value =~ ^(${2// /|})$ ]] || die "$1 takes ${2// /, }; not $value."
	done
}

[[ $ROWS =~ ^[1-9][0-9]{0,5}0000$ ]] || die "ROWS takes a multiple of 10000, such as 1000000; not $ROWS."
[[ $ROUNDS =~ ^[1-9][0-9]?$ ]] || die "ROUNDS takes a number, such as 3; not $ROUNDS."
one_of WORKLOADS "$all_workloads" "${workloads[@]}"
one_of HANDLERS 'c plpgsql' "${languages[@]}"
one_of FLINK 'yes no' "$FLINK"
[[ $WORKLOADS =~ count|window|join|kafka|go ]] || FLINK=no

# JDBC needs TCP, which other users of the machine can reach too.
start_server_for_flink() {
	local password

	export PGPORT=$((20000 + RANDOM % 10000)) PGPASSFILE=$home/pgpass
	start_server "$@" "listen_addresses = '127.0.0.1'"
	password=$(sql -At -c 'SELECT gen_random_uuid()')
	sql <<<"ALTER ROLE postgres PASSWORD '$password'"
	(umask 077 && echo "*:*:*:postgres:$password" >"$PGPASSFILE")
}

# run_cases FILE: the pipelines that it lists, each against its baseline.
run_cases() {
	local place name baseline

	sql -v workload=window -v n=$((ROWS / 2)) -f "$bench/load.sql" -f "$bench/cases.sql" -f "$bench/$1.sql"
	sql -At -c 'SELECT place, name, baseline FROM cases.cases ORDER BY place' >"$sandbox/cases"
	for _ in $(seq "$ROUNDS"); do
		while IFS='|' read -r place name baseline; do
			measure "$1 $name" sql -At -v place="$place" -f "$bench/case.sql"
		done <"$sandbox/cases"
	done

	heading "$1, events/s" baseline
	while IFS='|' read -r place name baseline; do
		report "$name" "$1 $name" "$1 $baseline" "${baseline:+of $baseline}"
	done <"$sandbox/cases"
	sql -c 'DROP SCHEMA cases CASCADE' -c 'DROP TABLE events_window'
}

find_postgres
if [[ $WORKLOADS == *features* ]]; then
	need_postgres "postgresql-plpython3-$pg_version" "$("$PG_CONFIG" --sharedir)/extension/plpython3u.control"
fi
if [[ $FLINK == yes ]]; then
	need default-jdk-headless javac --release 17 -version
	need maven has mvn
fi
modules=(test/bench)
if [[ $WORKLOADS =~ kafka|http ]]; then
	need_connectors
	modules+=(src/connectors/{kafka,http})
fi
[[ $WORKLOADS != *kafka* ]] || need_kafka
[[ $WORKLOADS != *python* ]] || need_python
[[ $WORKLOADS != *go* ]] || need_go
install_missing
[[ $WORKLOADS != *kafka* ]] || install_kafka
install_flow "${modules[@]}"

settings=('shared_buffers = 2GB' 'max_wal_size = 8GB' 'checkpoint_timeout = 1h')
if [[ $FLINK == yes ]]; then start_server_for_flink "${settings[@]}"; else start_server "${settings[@]}"; fi
sql -c 'CREATE EXTENSION flow' -c 'ALTER ROLE postgres SET client_min_messages = error'

echo "ROWS=$ROWS; medians of $ROUNDS; $(pg_config --version); $(getconf _NPROCESSORS_ONLN) cores"
for workload in "${workloads[@]}"; do
	case $workload in
	count* | window | join) run_against_flink "$workload" ;;
	features | wide | bad_rows | aggregates | changes) run_cases "$workload" ;;
	*) "run_$workload" ;;
	esac
done
echo
echo 'All results equal those of plain SQL.'
