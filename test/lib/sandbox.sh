# shellcheck shell=bash
# A private copy of PostgreSQL with flow in it, and a throw-away server.
#
#   $top      the checkout
#   $sandbox  a temporary directory, removed on exit; it holds the installation and $home
#   $home     what the server's user may write: data, socket and logs

set -euo pipefail
umask 022

# The user's settings could point at their own server or directories, or change the output.
for name in $(compgen -e | grep -E '^(PG[A-Z]|PSQL|LC_)'); do unset "$name"; done
unset LANGUAGE DESTDIR MAKEFLAGS MAKELEVEL CDPATH
export LANG=C.UTF-8 PSQLRC=/dev/null

top=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
# shellcheck source=test/lib/packages.sh
source "$top/test/lib/packages.sh"

# PostgreSQL refuses to run as root.
as_server() {
	if ((EUID == 0)); then
		HOME=$home setpriv --reuid=nobody --regid="$(id -g nobody)" --clear-groups "$@"
	else
		HOME=$home "$@"
	fi
}

give_to_server() {
	chmod -R u+w "$1"
	((EUID != 0)) || chown -R nobody "$1"
}

remove_sandbox() {
	trap '' INT TERM HUP
	# TAP tests start servers of their own.
	find "$home" -name postmaster.pid 2>/dev/null | while read -r file; do
		as_server pg_ctl stop -D "${file%/*}" -m immediate &>/dev/null || true
	done || true
	rm -rf "$sandbox"
}

sandbox=$(mktemp -d "${TMPDIR:-/tmp}/flow.XXXXXX")
home=$sandbox/home
trap remove_sandbox EXIT
chmod 711 "$sandbox"
mkdir -m 700 "$home"
give_to_server "$home"
as_server test -w "$home" || die "The server's user cannot reach $sandbox. Set TMPDIR=/tmp."

# PostgreSQL finds its files relative to its programs, so a copy stands alone.
copy_postgres() {
	local part dir

	for part in bindir pkglibdir sharedir includedir-server; do
		dir=$("$PG_CONFIG" "--$part")
		mkdir -p "$sandbox/pg$dir"
		cp -R "$dir/." "$sandbox/pg$dir"
	done
	chmod -R a+rX "$sandbox/pg"
	export PG_CONFIG=$sandbox/pg$pg_bindir/pg_config PATH=$sandbox/pg$pg_bindir:$PATH
	[[ $(pg_config --pkglibdir) == */${sandbox##*/}/* ]] ||
		die "The PostgreSQL in $pg_bindir cannot be relocated. Set PG_CONFIG to another one."
}

# build_directory DIRECTORY: where its objects and generated files go.
build_directory() {
	local settings

	settings=$("$PG_CONFIG" && echo "${COPT:-}")
	echo "$top/.cache/build-$(cksum <<<"${settings//${sandbox##*/}/}" | cut -d' ' -f1)/flow${1//\//-}"
}

# build DIRECTORY [MAKE_ARGUMENT...]: builds out of tree, and installs.
build() {
	local objects source=../../../$1

	objects=$(build_directory "$1")
	mkdir -p "$objects"
	# VPATH would also find the objects of a plain "make", perhaps for another PostgreSQL.
	make -sk -j "$(getconf _NPROCESSORS_ONLN)" -C "$objects" -f "$source/Makefile" "${@:2}" \
		VPATH= srcdir="$source" --eval="vpath %.c $source" --eval="vpath %.control $source" \
		PG_CONFIG="$PG_CONFIG" with_llvm=no install
}

# install_flow [MODULE_DIRECTORY...]: puts the private installation first on PATH.
install_flow() {
	local module

	[[ -d $sandbox/pg ]] || copy_postgres
	build . CONNECTORS=
	for module; do
		# An example's Makefile does not know that it depends on flow.h.
		if [[ $module == src/* ]]; then
			build "$module"
		elif [[ -d $top/$module ]]; then
			build "$module" --always-make
		fi
	done
	# The server's user may be unable to enter the checkout.
	cd "$home"
}

# start_server [SETTING...]: starts a server, and points psql at it.
start_server() {
	export PGHOST=$home PGUSER=postgres PGDATABASE=postgres PGCLIENTENCODING=UTF8
	quietly as_server initdb -D "$home/server" -U postgres --no-sync --locale=C --encoding=UTF8 \
		--auth-local=trust --auth-host=scram-sha-256
	printf '%s\n' "listen_addresses = ''" "unix_socket_directories = '$home'" "timezone = UTC" \
		"shared_preload_libraries = flow" "$@" >>"$home/server/postgresql.conf"
	as_server pg_ctl start -s -D "$home/server" -l "$home/server.log" || die "$(<"$home/server.log")"
}

sql() {
	psql -X -q -v ON_ERROR_STOP=1 -P pager=off "$@"
}
