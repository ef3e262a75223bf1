#!/usr/bin/env bash
# make check-packages
#
# Builds the last commit as a clone, as the PGXN archive and as a Debian package.  Each is installed
# in a fresh, private copy of PostgreSQL, where the README's example must print what the README says.
# The Python SDK is installed from a wheel and from a git URL, and must pass its unit tests.
# A new Go module must build with the Go SDK, as its manual says.

# shellcheck source=test/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"
# shellcheck source=test/lib/python.sh
source "$top/test/lib/python.sh"
# shellcheck source=test/lib/go.sh
source "$top/test/lib/go.sh"

jobs=$(getconf _NPROCESSORS_ONLN)

install_packages() {
	local common

	find_postgres
	[[ $pg_bindir == /usr/lib/postgresql/* ]] || die "The Debian package needs Debian's PostgreSQL."
	need git has git
	need unzip has unzip
	need_python
	need_go
	need build-essential dpkg -s build-essential
	need debhelper has dh
	# Any other version would upgrade postgresql-common.
	common=$(dpkg-query --show --showformat='${Version}' postgresql-common)
	apt-cache show "postgresql-server-dev-all=$common" 2>/dev/null | grep ^Package >/dev/null || common=
	need "postgresql-server-dev-all${common:+=$common}" has dh_pgxs_test
	install_missing
}

clone() {
	git clone --quiet "file://$top" "$1"
}

flow_files() {
	find "$sandbox/pg" -type f '(' -name 'flow.*' -o -name 'flow--*' ')' "$@"
}

# run_example README: its SQL up to the first printed result.
run_example() {
	local expected output

	awk '/^```text/ { exit } /^```/ { on = /sql$/; next } on' "$1" >"$home/example.sql"
	expected=$(awk '/^```/ { if (on) exit; on = /text$/; next } on' "$1")
	[[ $expected ]] || die "$1 shows no result."

	cd "$home"
	start_server 'fsync = off'
	output=$(sql -f example.sql | sed 's/ *$//')
	[[ $output == *"$expected"* ]] || die "The example printed:" "$output" "The README says:" "$expected"
	sql -c 'SET client_min_messages = warning' -c 'DROP EXTENSION flow CASCADE' -c 'DROP SCHEMA flow'
	as_server pg_ctl stop -s -D server
	rm -r server
}

# check_source DIRECTORY MAKE_ARGUMENT...: installs from there, runs the example and uninstalls.
check_source() {
	quietly make -j "$jobs" "${@:2}"
	quietly make "${@:2}" install
	run_example "$1/README.md"
	quietly make "${@:2}" uninstall
	[[ -z $(flow_files) ]] || die '"make uninstall" left:' "$(flow_files)"
}

check_clone() {
	clone "$sandbox/clone"
	check_source "$sandbox/clone" -C "$sandbox/clone"
	[[ -z $(git -C "$sandbox/clone" status --porcelain) ]] || die 'The build left files that git does not ignore.'
}

# Out of tree, as the clone is built in it.
check_archive() {
	local source

	mkdir "$sandbox/archive" "$sandbox/objects"
	quietly make -C "$sandbox/archive" -f "$top/Makefile" dist
	source=$(basename "$sandbox"/archive/flow-*.zip .zip)
	unzip -q "$sandbox/archive/$source.zip" -d "$sandbox"
	check_source "$sandbox/$source" -C "$sandbox/objects" -f "$sandbox/$source/Makefile"
}

# The build runs pg_regress on a server of its own, so not as root.
check_deb() {
	local source=$home/debian/flow

	clone "$source"
	give_to_server "$home/debian"
	cd "$source"
	local as_builder=(as_server env -u PG_CONFIG -u USER -u LOGNAME PATH=/usr/bin:/bin
		PG_SUPPORTED_VERSIONS="$pg_version")
	quietly "${as_builder[@]}" pg_buildext updatecontrol
	quietly "${as_builder[@]}" dpkg-buildpackage --build=binary --no-sign
	dpkg-deb --extract "../postgresql-$pg_version-flow_"*.deb "$sandbox/pg"
	run_example "$sandbox/pg/usr/share/doc/postgresql-$pg_version-flow/README.md"
}

# check_pip REQUIREMENT: in a new environment, and so with psycopg's plain Python.
check_pip() {
	local environment=$sandbox/environment

	quietly /usr/bin/python3 -m venv --clear "$environment"
	quietly "$environment/bin/pip" install "$1" "${python_test_tools[@]}"
	compgen -G "$environment/lib/python3*/site-packages/flow_companion/py.typed" >/dev/null ||
		die "$1 lacks py.typed."
	(cd "$sandbox/sdk/sdk/python/tests" && quietly "$environment/bin/python" -I -m pytest)
}

check_python() {
	clone "$sandbox/sdk"
	quietly "$(python_with build==1.6.1)/bin/python" -m build --outdir "$sandbox/dist" "$sandbox/sdk/sdk/python"
	check_pip "$sandbox"/dist/flow_companion-*.whl
	echo 'ok wheel'
	check_pip "git+file://$sandbox/sdk#subdirectory=sdk/python"
	echo 'ok git URL'
}

install_packages
git -C "$top" diff --quiet HEAD || echo 'Changes that are not committed are left out.'
for way in clone archive deb; do
	(
		copy_postgres
		flow_files -delete
		"check_$way"
	)
	rm -r "$sandbox/pg"
	echo "ok $way"
done
check_python
clone "$sandbox/go-clone"
check_go_module "$sandbox/go-clone/sdk/go"
echo 'ok Go module'
