# shellcheck shell=bash
# Finds PostgreSQL and the tools that a script needs, and installs what is missing.

missing=()
apt_updated=false

die() {
	printf '%s\n' "$@" >&2
	exit 1
}

has() {
	command -v "$1" >/dev/null
}

# quietly COMMAND...: shows the command's output only if it fails.
quietly() {
	local output

	output=$("$@" 2>&1) || die "$output"
}

as_root() {
	if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# need PACKAGE COMMAND...: notes the Debian package as missing unless the command succeeds.
need() {
	"${@:2}" &>/dev/null || missing+=("$1")
}

# need_postgres PACKAGE FILE: the same for a part of PostgreSQL.
need_postgres() {
	[[ -e $2 || $pg_bindir == /usr/lib/postgresql/* ]] ||
		die "$2 is missing. Install what Debian calls $1, or set PG_CONFIG to another installation."
	need "$1" test -e "$2"
}

# What examples/proto_parser is built with.
need_protobuf() {
	need libprotobuf-c-dev cc -E -include protobuf-c/protobuf-c.h -x c /dev/null
	need protobuf-c-compiler has protoc-c
}

# What src/connectors is built with.
need_connectors() {
	need pkg-config has pkg-config
	need librdkafka-dev pkg-config --exists rdkafka
	need libcurl4-openssl-dev pkg-config --exists libcurl
}

# update_apt WHAT: gets apt ready, or tells the user to install WHAT.
update_apt() {
	if $apt_updated; then return; fi
	has apt-get || die "Please install $1."
	((EUID == 0)) || has sudo || die "Please have root install $1."
	as_root apt-get update -qq
	apt_updated=true
}

install_missing() {
	((${#missing[@]})) || return 0
	update_apt "these Debian packages, or their like: ${missing[*]}"

	local install=(apt-get install -qq --no-install-recommends --no-upgrade --no-remove "${missing[@]}")
	local no_cluster=/etc/postgresql-common/createcluster.d/flow.conf plan

	plan=$("${install[@]}" --simulate)
	if grep -Eq '^Inst postgresql-([0-9]+|common) \[' <<<"$plan"; then
		die "Installing ${missing[*]} would upgrade your PostgreSQL server, and may restart it." \
			"When that suits you, run: sudo apt-get install ${missing[*]}"
	fi

	echo "Installing ${missing[*]}"
	(
		trap 'as_root rm -f "$no_cluster"' EXIT
		as_root mkdir -p "${no_cluster%/*}"
		as_root tee "$no_cluster" >/dev/null <<<'create_main_cluster = false'
		# Ubuntu's needrestart would restart servers whose libraries change.
		quietly as_root env DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 "${install[@]}"
	)
	missing=()
}

# unpack_programs DIRECTORY PACKAGE...: puts them on the PATH.  Installing them would start their services.
unpack_programs() {
	local archive

	update_apt "${*:2}"
	mkdir -p "$1"
	(cd "$1" && quietly apt-get -o APT::Sandbox::User=root download "${@:2}")
	for archive in "$1"/*.deb; do dpkg --extract "$archive" "$1"; done
	export PATH=$PATH:$1/usr/bin
}

major_version() {
	"$1" --version | sed -E 's/^PostgreSQL ([0-9]+).*/\1/'
}

install_distribution_postgres() {
	local version

	update_apt "PostgreSQL 15 or later with its server headers, and set PG_CONFIG to its pg_config"
	version=$(apt-cache depends postgresql | sed -En 's/.*Depends: postgresql-([0-9]+).*/\1/p')
	((version >= 15)) ||
		die "flow needs PostgreSQL 15 or later, and this distribution has $version." \
			"Add the PostgreSQL project's packages (https://www.postgresql.org/download/), or set PG_CONFIG."
	missing+=("postgresql-$version" "postgresql-server-dev-$version")
	install_missing
	PG_CONFIG=/usr/lib/postgresql/$version/bin/pg_config
}

# Sets PG_CONFIG, pg_version and pg_bindir, and notes what a build lacks.
find_postgres() {
	if [[ -n ${PG_CONFIG:-} ]]; then
		has "$PG_CONFIG" || die "PG_CONFIG is $PG_CONFIG, which is not a program."
	elif pg_config --version &>/dev/null && (($(major_version pg_config) >= 15)); then
		PG_CONFIG=pg_config
	else
		install_distribution_postgres
	fi

	pg_version=$(major_version "$PG_CONFIG")
	pg_bindir=$("$PG_CONFIG" --bindir)
	((pg_version >= 15)) || die "flow needs PostgreSQL 15 or later, and $PG_CONFIG belongs to $pg_version."

	need build-essential cc -E -include stdio.h -x c /dev/null
	need_postgres "postgresql-$pg_version" "$pg_bindir/initdb"
	need_postgres "postgresql-server-dev-$pg_version" "$("$PG_CONFIG" --includedir-server)/postgres.h"
}
