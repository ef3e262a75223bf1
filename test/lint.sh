#!/usr/bin/env bash
# make lint    checks all C, shell, Perl, Python, Go and PL/pgSQL, and reports every linter's findings
# make format  rewrites C, Perl, Python and Go in the project's style

# shellcheck source=test/lib/sandbox.sh
source "$(dirname "$0")/lib/sandbox.sh"
# shellcheck source=test/lib/python.sh
source "$top/test/lib/python.sh"
# shellcheck source=test/lib/go.sh
source "$top/test/lib/go.sh"
cd "$top" || exit

mapfile -t c_files < <(find src test examples -name '*.[ch]' ! -name '*.pb-c.*')
mapfile -t perl_files < <(find test examples -name '*.p[lm]')
mapfile -t shell_files < <(find .ci/run test examples -name '*.sh' -o -path .ci/run)

# Each layer may include only itself and those before it.
check_layers() {
	local later='base|data|store|window|core|ops|io|run|' layer forbidden status=0

	for layer in flow.h ${later//|/ }; do
		later=${later#"$layer|"}
		forbidden=$later
		[[ $layer != io ]] || forbidden+='ops|'
		if grep -rsnHE "^#\s*include\s*[\"<]($forbidden\.\.)/" "src/$layer"; then
			echo "src/$layer may not include the above."
			status=1
		fi
	done
	return $status
}

check_perl_format() {
	local file status=0

	for file in "${perl_files[@]}"; do
		perltidy --standard-output --standard-error-output "$file" | diff -u "$file" - || status=1
	done
	return $status
}

check_c() {
	printf '%s\n' "${c_files[@]}" | grep '\.c$' |
		xargs -P "$(getconf _NPROCESSORS_ONLN)" -I {} clang-tidy --quiet {} -- -fno-caret-diagnostics \
			-D_GNU_SOURCE -DUSE_ASSERT_CHECKING -Isrc -isystem "$(pg_config --includedir-server)" \
			-isystem "$(build_directory examples/proto_parser)"
}

# On the functions as installed, as pgspot cannot read the bodies that are not strings.
check_search_paths() {
	local tools=$top/.cache/pgspot

	[[ -x $tools/bin/pgspot ]] || { python3 -m venv "$tools" && quietly "$tools/bin/pip" install pgspot==0.9.4; }
	(cd "$home" && start_server 'fsync = off' && sql -At -c 'CREATE EXTENSION flow' -c "
		SELECT replace(pg_get_functiondef(oid), 'CREATE OR REPLACE ', 'CREATE ') || ';'
		FROM pg_proc WHERE pronamespace = 'flow'::regnamespace AND prosqlbody IS NULL") >"$sandbox/functions.sql"
	# It demands a search_path of each, which makes bare names safe.  Defaults are printed with such names.
	quietly "$tools/bin/pgspot" --no-plpgsql --ignore PS017 "$sandbox/functions.sql"
}

# python_tool NAME ARGUMENT...
python_tool() {
	"$(python_with "$psycopg" ruff==0.17.8 mypy==2.5.0)/bin/python" -m "$@"
}

check_python() {
	local status=0

	python_tool ruff check --quiet --no-cache || status=1
	python_tool ruff format --quiet --no-cache --diff || status=1
	python_tool mypy --config-file sdk/python/pyproject.toml --cache-dir .cache/mypy --no-error-summary \
		sdk/python/src examples/companions/python || status=1
	return $status
}

lint() {
	local status=0

	COPT='-Werror -Wall -Wextra -Wno-unused-parameter -Wno-sign-compare -Wno-missing-field-initializers'
	export COPT+=' -DUSE_ASSERT_CHECKING'
	install_flow src/connectors/{kafka,http} examples/c_handler examples/proto_parser test/handlers test/bench
	cd "$top" || exit

	check_layers || status=1
	clang-format --dry-run -Werror "${c_files[@]}" || status=1
	check_c || status=1
	shellcheck --external-sources "${shell_files[@]}" || status=1
	perlcritic --quiet --noprofile "${perl_files[@]}" || status=1
	check_perl_format || status=1
	check_python || status=1
	lint_go || status=1
	(check_search_paths) || status=1
	((status == 0)) || die 'Lint failed. "make format" mends the layout.'
}

need clang-format has clang-format
need perltidy has perltidy
need_python
need_go
if [[ ${1:-} == format ]]; then
	install_missing
	clang-format -i "${c_files[@]}"
	perltidy --backup-and-modify-in-place --backup-file-extension=/ --standard-error-output "${perl_files[@]}"
	python_tool ruff format --quiet --no-cache
	gofmt -w {sdk,examples/companions,test/sdk,test/bench}/go
else
	need clang-tidy has clang-tidy
	need shellcheck has shellcheck
	need python3-venv python3 -m ensurepip --version
	need libperl-critic-perl has perlcritic
	need_protobuf
	need_connectors
	find_postgres
	install_missing
	[[ -n ${FLOW_INSTALL_ONLY:-} ]] || lint
fi
