# shellcheck shell=bash
# Building and checking the Go SDK and the programs that use it.

: "${top:?}" "${sandbox:?}"

# Not a package: Debian's Go is too old.
need_go() {
	has go || die 'Please install Go 1.25 or later.'
}

# build_go PROGRAM DIRECTORY: one that is in no module, with the SDK's dependencies.
build_go() {
	go -C "$top/sdk/go" build -o "$1" "$top/$2"/*.go
}

# Points FLOW_GO at a directory with the examples, and the tests' own companion.
install_go() {
	export FLOW_GO=$sandbox/go
	quietly go -C "$top/examples/companions/go" build -ldflags=-w -o "$FLOW_GO/" ./...
	quietly build_go "$FLOW_GO/companion" test/sdk/go
}

lint_go() {
	local status=0 directory

	! gofmt -l "$top"/{sdk,examples/companions,test/sdk,test/bench}/go | grep . || status=1
	for directory in sdk/go examples/companions/go; do
		go -C "$top/$directory" vet ./... || status=1
	done
	for directory in test/sdk/go test/bench/go; do
		go -C "$top/sdk/go" vet "$top/$directory"/*.go || status=1
	done
	go -C "$top/sdk/go" test ./... || status=1
	check_go_manual || status=1
	return $status
}

# write_go_manual DIRECTORY: a file for each Go block of the manual.  One that is not a whole file gets a head.
write_go_manual() {
	awk -v directory="$1" '
		/^```/ { on = /go$/; file = ""; next }
		on && !file {
			file = directory "/block" NR (/^package/ ? "" : "_test") ".go"
			if (!/^package/) print "package main\n" \
				"import (\"context\"; \"testing\"; \"time\"; \"example.com/flow\")\n" \
				"var _, _, _, _ = context.TODO, testing.Short, time.Now, flow.Insert" >file
		}
		on { print >file }' "$top/docs/go.md"
}

check_go_manual() {
	mkdir -p "$sandbox/go-manual"
	write_go_manual "$sandbox/go-manual"
	go -C "$top/sdk/go" test "$sandbox/go-manual"/*.go
}

# check_go_module SDK_DIRECTORY: a new module builds with it, set up by the manual's commands.
check_go_module() {
	local commands

	mkdir "$sandbox/go-module"
	write_go_manual "$sandbox/go-module"
	commands=$(awk '/^```/ { if (on) exit; on = /sh$/; next } on' "$top/docs/go.md")
	(cd "$sandbox/go-module" && quietly sh -ec "${commands//\/path\/to\/flow\/sdk\/go/$1}" && quietly go test .)
	[[ -x $sandbox/go-module/sessions ]] || die "The commands of docs/go.md built no program."
}
