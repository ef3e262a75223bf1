# shellcheck shell=bash
# Other servers than the machine's own, and tools to run a server under.  They are kept in .cache/.

: "${top:?}" "${sandbox:?}" "${home:?}"

# download_postgres_source DIRECTORY: that of Debian's package, with none of its patches.
download_postgres_source() {
	local apt=(apt-get -qq -o Dir::Etc::SourceList="$1/sources.list" -o Dir::Etc::SourceParts=/dev/null
		-o Dir::State::Lists="$1/lists" -o Dir::Cache="$1/cache" -o APT::Sandbox::User=root)

	mkdir -p "$1/lists/partial" "$1/cache"
	# shellcheck disable=SC2016 # apt expands these
	apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) $(COMPONENT)' 'Created-By: Packages' |
		sort -u >"$1/sources.list"
	(cd "$1" && "${apt[@]}" update && "${apt[@]}" source --download-only "postgresql-${pg_version:?}")
	tar -xf "$1"/postgresql-*.orig.tar.* -C "$1" --strip-components=1
}

# Points PG_CONFIG at a server with assertions, which also tells Valgrind about its memory contexts.
use_asserting_postgres() {
	local prefix=$top/.cache/postgresql-assert-$pg_version source=$sandbox/source package

	if [[ ! -x $prefix/bin/pg_config ]]; then
		for package in bison flex pkg-config liblz4-dev libicu-dev libxml2-dev python3-dev zlib1g-dev valgrind; do
			need "$package" dpkg -s "$package"
		done
		install_missing
		echo "Building PostgreSQL $pg_version with assertions"
		download_postgres_source "$source"
		(
			cd "$source" || exit
			# This one fails for any deferred trigger that catches an error at COMMIT, with flow or without.
			sed -i '/^RollbackAndReleaseCurrentSubTransaction/,/^}/s/== TBLOCK_STARTED)/== TBLOCK_STARTED || s->blockState == TBLOCK_END)/' \
				src/backend/access/transam/xact.c
			quietly ./configure --prefix="$prefix" --enable-cassert --enable-debug --enable-tap-tests \
				--without-readline --with-icu --with-libxml --with-lz4 --with-python \
				PYTHON=/usr/bin/python3 CFLAGS=-O1 CPPFLAGS=-DUSE_VALGRIND
			quietly make -j "$(getconf _NPROCESSORS_ONLN)" install
			quietly make -C contrib/postgres_fdw install
			cp src/tools/valgrind.supp "$prefix"
		)
	fi
	borrow_pgtap "$prefix"
	PG_CONFIG=$prefix/bin/pg_config
	find_postgres
}

# borrow_pgtap PREFIX: it is all SQL.
borrow_pgtap() {
	find "$("$PG_CONFIG" --sharedir)/extension" -name 'pgtap*' \
		-exec cp {} "$("$1/bin/pg_config" --sharedir)/extension" \;
}

# download_conda_postgres VERSION PREFIX [PACKAGE...]: from conda-forge, ready to build extensions.
download_conda_postgres() {
	has micromamba || die "Please install micromamba, which fetches PostgreSQL $1 from conda-forge."
	quietly micromamba create --yes --prefix "$2" --override-channels --channel conda-forge "postgresql=$1" "${@:3}"
	chmod -R a+rX "$2"
	# It was built with another compiler and C library than the machine's.
	sed -i '/define HAVE_XLOCALE_H/d' "$2/include/pg_config.h" "$2/include/server/pg_config.h"
	sed -i 's/^CC = .*/CC = cc/; s/-Wmissing-variable-declarations//' "$2/lib/pgxs/src/Makefile.global"
}

# install_conda_postgres VERSION PREFIX: the same, with flow in it.
install_conda_postgres() {
	download_conda_postgres "$@"
	PG_CONFIG=$2/bin/pg_config build .
}

# use_conda_postgres VERSION [PACKAGE...]: makes that the private installation.
use_conda_postgres() {
	local prefix=$sandbox/pg

	download_conda_postgres "$1" "$prefix" "${@:2}"
	borrow_pgtap "$prefix"
	# conda-forge leaves out the Perl modules for TAP tests, which can drive a server of any version.
	cp -R "$(dirname "$("$PG_CONFIG" --pgxs)")/../test/perl" "$prefix/lib/pgxs/src/test"
	export PG_CONFIG=$prefix/bin/pg_config PATH=$prefix/bin:$PATH
	find_postgres
}

# wrap PROGRAM BEFORE AFTER: puts words around its name whenever it is run.
wrap() {
	mv "$1" "$1.bin"
	printf '#!/bin/sh\nexec %s %s %s "$@"\n' "$2" "$1.bin" "$3" >"$1"
	chmod 755 "$1"
}

# run_postgres_under COMMAND...: for the private installation.
run_postgres_under() {
	local bindir

	bindir=$(pg_config --bindir)
	wrap "$bindir/postgres" "$*" ''
	# Or a restart would run the server itself.
	wrap "$bindir/pg_ctl" '' "-p $bindir/postgres"
}

run_postgres_under_sanitizers() {
	# Starts ASan first.  From within p11-kit's constructor it would deadlock on glibc's locale lock.
	cc -shared -fsanitize=address -Wl,-z,initfirst -x c /dev/null -o "$sandbox/first.so"
	run_postgres_under env "LD_PRELOAD=$(cc -print-file-name=libasan.so):$sandbox/first.so" \
		"ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:log_path=$home/finding" \
		"UBSAN_OPTIONS=print_stacktrace=1:log_path=$home/finding"
}

run_postgres_under_valgrind() {
	install -m 644 "$top/.cache/postgresql-assert-$pg_version/valgrind.supp" "$sandbox"
	run_postgres_under valgrind --quiet --suppressions="$sandbox/valgrind.supp" --leak-check=no \
		--log-file="$home/finding.%p"
}

# In workers, in capture and in flow.run_pipeline().  Definitions and pgTAP would take hours.
discard_caches() {
	export TEMP_CONFIG=$sandbox/discard.conf
	echo 'debug_discard_caches = 1' >"$TEMP_CONFIG"
	export PGOPTIONS='-c debug_discard_caches=0'
	cat >>"$(pg_config --sharedir)"/extension/flow--*.sql <<-'EOF'
		ALTER FUNCTION flow.capture SET debug_discard_caches = 1;
		ALTER FUNCTION flow.run_pipeline SET debug_discard_caches = 1;
		ALTER FUNCTION flow.begin_run SET debug_discard_caches = 0;
	EOF
}

# Fails if a tool has reported anything.
check_findings() {
	! find "$home" -maxdepth 1 -name 'finding.*' -size +0 -exec head -v -n 40 {} + | grep .
}
