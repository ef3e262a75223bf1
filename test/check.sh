#!/usr/bin/env bash
# make check [TESTS='sql/a.sql test/pgtap/b.sql test/t/001_c.pl']
#
# Leaves pg_regress's output and all logs in results/; "make accept" copies the output to expected/.
# Tests on real data read it from FLOW_DATA (default ../shared/data), if that exists.
# FLOW_UNDER is one of: sanitizers, assertions, discarded-caches, valgrind.
# FLOW_INSTALL_ONLY stops it, and lint.sh, when the system's packages are installed.
# FLOW_POSTGRES is a major version to test on.  Unless it is the machine's, it comes from conda-forge.

# shellcheck source=test/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"
# shellcheck source=test/lib/servers.sh
source "$top/test/lib/servers.sh"
# shellcheck source=test/lib/kafka.sh
source "$top/test/lib/kafka.sh"
shopt -s nullglob

# With glibc, makes a use of freed memory show.
export MALLOC_PERTURB_=165

regress=() pgtap=() tap=() sdks=()
modules=(examples/c_handler test/handlers)
passed=0 failed=0

sort_tests() {
	local test

	(($#)) || set -- sql/*.sql test/pgtap/*.sql test/t/*.pl
	for test in "${@#./}"; do
		[[ -f $test ]] || die "There is no test $test."
		case $test in
		sql/flow--*) ;;
		sql/*.sql) regress+=("$(basename "$test" .sql)") ;;
		test/pgtap/*.sql) pgtap+=("$test") ;;
		test/t/*.pl | test/long/*.pl | test/kafka/*.pl) tap+=("$test") ;;
		test/sdk/*.pl) tap+=("$test") sdks+=("$(basename "$test" .pl)") ;;
		*) die "$test is not in sql/, test/pgtap/, test/t/, test/long/, test/kafka/ or test/sdk/." ;;
		esac
	done
}

# test/sdk/NAME.pl is set up by need_NAME and install_NAME, from test/lib/NAME.sh.
install_packages() {
	local sdk

	find_postgres
	if ((${#pgtap[@]})) || [[ ${tap[*]} =~ _docs|_examples ]]; then
		need_postgres "postgresql-$pg_version-pgtap" "$("$PG_CONFIG" --sharedir)/extension/pgtap.control"
		need_postgres "postgresql-plpython3-$pg_version" "$("$PG_CONFIG" --sharedir)/extension/plpython3u.control"
		need_postgres "postgresql-$pg_version-hll" "$("$PG_CONFIG" --sharedir)/extension/hll.control"
		need_postgres "postgresql-$pg_version-tdigest" "$("$PG_CONFIG" --sharedir)/extension/tdigest.control"
		need libtap-parser-sourcehandler-pgtap-perl has pg_prove
	fi
	if ((${#tap[@]})); then
		need libipc-run-perl perl -MIPC::Run -e 1
	fi
	if [[ "${regress[*]} ${pgtap[*]} ${tap[*]}" =~ cron|_docs ]]; then
		need_postgres "postgresql-$pg_version-cron" "$("$PG_CONFIG" --sharedir)/extension/pg_cron.control"
	fi
	if [[ "${regress[*]} ${pgtap[*]} ${tap[*]}" =~ connectors|_http|_docs|test/kafka/ ]]; then
		need_connectors
		modules+=(src/connectors/{kafka,http})
	fi
	if [[ ${tap[*]} == *_examples* ]]; then
		need_protobuf
		modules+=(examples/proto_parser)
	fi
	[[ ${tap[*]} != *test/kafka/* ]] || need_kafka
	for sdk in "${sdks[@]}"; do
		# shellcheck source=/dev/null
		source "test/lib/$sdk.sh"
		"need_$sdk"
	done
	install_missing
	[[ -z ${FLOW_INSTALL_ONLY:-} ]] || exit 0
	[[ ${tap[*]} != *test/kafka/* ]] || install_kafka
	for sdk in "${sdks[@]}"; do "install_$sdk"; done
	if [[ ${tap[*]} == */prometheus.pl* ]]; then
		unpack_programs "$sandbox/prometheus" prometheus prometheus-postgres-exporter
		# A package of its own from Debian 13 on.
		has promtool || unpack_programs "$sandbox/promtool" promtool
	fi
}

# The server's user may be unable to read the originals.
copy_inputs() {
	local data=${FLOW_DATA:-../shared/data}

	mkdir -p "$home/flow" "$home/results/log"
	cp -R ./* "$home/flow"
	unset FLOW_DATA
	if [[ -d $data ]]; then
		export FLOW_DATA=$home/data
		cp -RL "$data" "$FLOW_DATA"
	fi
	give_to_server "$home"
}

install_server() {
	local extras=()

	if [[ ${FLOW_POSTGRES:-$pg_version} != "$pg_version" ]]; then
		[[ ${FLOW_UNDER:-sanitizers} == sanitizers ]] || die "FLOW_UNDER=$FLOW_UNDER needs the machine's PostgreSQL."
		[[ ${pgtap[*]} != */python.sql* ]] || extras+=(postgresql-plpython)
		use_conda_postgres "$FLOW_POSTGRES" "${extras[@]}"
	fi
	case ${FLOW_UNDER:-} in
	sanitizers) export COPT="${COPT:-} -fsanitize=address,undefined -fno-omit-frame-pointer" ;;
	assertions | discarded-caches | valgrind) use_asserting_postgres ;;
	?*) die "FLOW_UNDER cannot be $FLOW_UNDER." ;;
	esac
	if [[ ${tap[*]} == */upgrade.pl* ]]; then
		# From one source: pg_upgrade may not know the catalogs of a minor release that came after it.
		export FLOW_OLD_POSTGRES=$sandbox/old FLOW_NEW_POSTGRES=$sandbox/new
		install_conda_postgres 15 "$FLOW_OLD_POSTGRES"
		install_conda_postgres 18 "$FLOW_NEW_POSTGRES"
	fi
	install_flow "${modules[@]}"

	case ${FLOW_UNDER:-} in
	sanitizers) run_postgres_under_sanitizers ;;
	valgrind) run_postgres_under_valgrind ;;
	discarded-caches) discard_caches ;;
	esac
}

show_logs() {
	(($# == 0)) || tail -v -n 30 "$@"
}

run_regress() {
	local test ok

	# pg_regress gives up at a test with no expected output.
	mkdir -p expected
	for test in "${regress[@]}"; do touch "expected/$test.out"; done

	if ! as_server "$PG_REGRESS" --bindir= --dbname=contrib_regression --outputdir="$home" "${regress[@]}" |
		tee "$home/report"; then
		cat "$home/regression.diffs" || true
		show_logs "$home/server.log"
	fi
	ok=$(grep -Ec '^ok |\.\.\. ok ' "$home/report" || true)
	((passed += ok, failed += ${#regress[@]} - ok, 1))
}

# run_harness COMMAND...: runs prove or pg_prove, and counts assertions.  A file that dies
# without a failed assertion is one failure.
run_harness() {
	local status=0 ok not_ok

	as_server "$@" | tee "$home/report" || status=1
	read -r ok not_ok < <(awk -v status=$status '
		/\(Wstat: .*Failed: [0-9]+\)/ { n = $NF + 0; wrong += n; died += status && !n }
		/^Files=/ { sub(/.*Tests=/, ""); total = $0 + 0 }
		END { print total - wrong, wrong + died ? wrong + died : status }' "$home/report")
	((passed += ok, failed += not_ok, 1))
	return $status
}

run_pgtap() {
	sql -c 'CREATE DATABASE pgtap'
	if ! sql -d pgtap -c 'CREATE EXTENSION flow; CREATE EXTENSION pgtap'; then
		((failed += ${#pgtap[@]}))
	elif ! run_harness pg_prove --dbname pgtap "${pgtap[@]}"; then
		show_logs "$home/server.log"
	fi
}

run_tap() {
	local test name

	# PostgreSQL 15 takes its directories from TESTDIR; later versions from the other two.
	export TESTDIR=$home TESTDATADIR=$home/tmp_check TESTLOGDIR=$home/tmp_check/log TMPDIR=$home
	export PERL5LIB=$PWD/test/perl:$pgxs_tests/perl${PERL5LIB:+:$PERL5LIB}
	as_server mkdir -p "$TESTLOGDIR"

	run_harness prove --jobs 2 --timer "${tap[@]}" ||
		for test in "${tap[@]}"; do
			name=$(basename "$test" .pl)
			grep -Eq "$test \.+ ok +[0-9]+ ms" "$home/report" ||
				show_logs "$TESTLOGDIR/$name"_*.log "$TESTLOGDIR"/regress_log*_"$name"
		done
}

keep_results() {
	local log

	rm -rf "$top/results"
	cp -R "$home/results" "$top/results"
	for log in "$home"/*.log "$home"/tmp_check/log/*; do cp "$log" "$top/results/log"; done
}

cd "$top" || exit
sort_tests "$@"
install_packages
copy_inputs
install_server
cd "$home/flow" || exit
pgxs_tests=$(dirname "$(pg_config --pgxs)")/../test
export PG_REGRESS=$pgxs_tests/regress/pg_regress

((${#regress[@]} + ${#pgtap[@]} == 0)) || start_server 'fsync = off' 'max_prepared_transactions = 10' \
	"$(cat "${TEMP_CONFIG:-/dev/null}")"
((${#regress[@]} == 0)) || run_regress
((${#pgtap[@]} == 0)) || run_pgtap
((${#tap[@]} == 0)) || run_tap
keep_results
check_findings || ((++failed))

echo "$passed passed, $failed failed"
((failed == 0))
