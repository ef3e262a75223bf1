# shellcheck shell=bash
# Python environments with pinned packages.  They are kept in .cache/.

: "${top:?}" "${sandbox:?}"

# The server's user may be unable to run any other Python than the system's.
need_python() {
	need python3-venv /usr/bin/python3 -m ensurepip --version
}

# python_with REQUIREMENT...: prints the directory of an environment that has them.
python_with() {
	local directory

	directory=$top/.cache/python-$({ /usr/bin/python3 --version && echo "$*"; } | cksum | cut -d' ' -f1)
	if [[ ! -e $directory/complete ]]; then
		quietly /usr/bin/python3 -m venv --clear "$directory"
		quietly "$directory/bin/pip" install "$@"
		touch "$directory/complete"
	fi
	echo "$directory"
}

psycopg='psycopg[binary]==3.3.11'
python_test_tools=(pytest==9.2.0 protobuf==7.37.1)

# Points FLOW_PYTHON at a Python that the server's user can run, with a copy of the SDK.
install_python() {
	local environment

	environment=$(python_with "$psycopg" "${python_test_tools[@]}")
	cp -R "$environment" "$sandbox/python"
	cp -R "$top/sdk/python/src/flow_companion" "$sandbox"/python/lib/python3*/site-packages
	chmod -R a+rX "$sandbox/python"
	export FLOW_PYTHON=$sandbox/python/bin/python
}
